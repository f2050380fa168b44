//! OAuth and `headersHelper`, through the command.

use std::process::Stdio;

use axum::http::StatusCode;
use rmcp::ServiceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::TOOLSCRIPT;
use crate::checks::{assert_has, eventually};
use crate::client::{User, exec};
use crate::oauth_server::{self, Shared, access_token};

/// A person's home, with one server in `servers.json`.
struct Home {
    folder: tempfile::TempDir,
    provider: Shared,
    proxy: String,
}

impl Home {
    async fn new(more: Value) -> Self {
        let provider = oauth_server::start().await;
        let url = format!("{}/mcp", provider.lock().origin);
        let mut entry =
            json!({ "url": url, "prefix": "", "approval": "allow", "exclusive": false });
        entry
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        let config = json!({ "mcpServers": { "my work": entry } }).to_string();
        let folder = crate::cli::folder(&[("servers.json", &config)]);
        let proxy = crate::serve_http(axum::Router::new()).await;
        Self {
            folder,
            provider,
            proxy,
        }
    }

    async fn logged_in() -> Self {
        let home = Self::new(json!({})).await;
        assert_eq!(home.log_in().await.0, 0);
        home
    }

    fn spawn(&self, args: &[&str]) -> Child {
        Command::new(TOOLSCRIPT)
            .args(args)
            .args(["--config", "servers.json"])
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env_remove("XDG_DATA_HOME")
            .env("BROWSER", "sh browser.sh %s")
            .env("MY_SECRET", "ours")
            // Nothing on loopback may go through a proxy. This one would answer 404.
            .env("HTTP_PROXY", &self.proxy)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    async fn toolscript(&self, args: &[&str]) -> (i32, String) {
        ending(self.spawn(args)).await
    }

    async fn run(&self, script: &str) -> String {
        self.toolscript(&["run", "-e", script]).await.1
    }

    /// The command that waits, and the address that it has printed.
    async fn begin_login(&self, args: &[&str]) -> (Child, String) {
        let mut login = self.spawn(&[&["login", "my work"], args].concat());
        let mut lines = BufReader::new(login.stdout.as_mut().unwrap()).lines();
        lines.next_line().await.unwrap();
        let url = lines.next_line().await.unwrap().unwrap();
        (login, url)
    }

    async fn log_in(&self) -> (i32, String) {
        let (login, url) = self.begin_login(&["--no-browser"]).await;
        reqwest::get(url).await.unwrap();
        ending(login).await
    }
}

/// The exit code, and all that was printed.
async fn ending(child: Child) -> (i32, String) {
    let output = child.wait_with_output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[tokio::test]
async fn status_names_the_login_which_then_lasts_until_the_logout() {
    let home = Home::new(json!({})).await;
    let (code, text) = home.toolscript(&["status"]).await;
    assert_eq!(code, 1);
    assert_has(
        &text,
        &["needs a login", "toolscript login 'my work' --config /"],
    );
    assert_eq!(
        home.log_in().await,
        (0, "Logged in to \"my work\".\n".into())
    );
    assert_eq!(home.run("await tools.say(); 'said'").await, "said\n");
    assert_has(
        &home.toolscript(&["logout", "my work"]).await.1,
        &["Logged out"],
    );
    assert_eq!(home.toolscript(&["status"]).await.0, 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn login_opens_the_browser_ignores_other_visits_and_keeps_the_tokens_private() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new(json!({})).await;
    let path = |name: &str| home.folder.path().join(name);
    std::fs::write(
        path("browser.sh"),
        "printf %s \"$1\" > opening; mv opening opened",
    )
    .unwrap();
    let (login, url) = home.begin_login(&[]).await;
    eventually(|| path("opened").exists()).await;
    assert_eq!(std::fs::read_to_string(path("opened")).unwrap(), url);

    let page = reqwest::Url::parse(&url).unwrap();
    let redirect = page
        .query_pairs()
        .find(|(key, _)| key == "redirect_uri")
        .unwrap()
        .1;
    let forged = reqwest::get(format!("{redirect}?code=c&state=guessed"))
        .await
        .unwrap();
    assert_eq!(forged.status(), 404);
    assert_has(
        &reqwest::get(url).await.unwrap().text().await.unwrap(),
        &["logged in"],
    );
    assert_eq!(ending(login).await.0, 0);

    let folder = path(".local/share/toolscript/logins");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let with_tokens =
        files.filter(|file| std::fs::read_to_string(file).unwrap().contains("secret"));
    assert_eq!(
        (mode(&folder), with_tokens.map(|file| mode(&file)).collect()),
        (0o700, vec![0o600])
    );
}

#[tokio::test]
async fn a_token_that_expires_in_mid_script_is_renewed_once_and_no_call_is_lost() {
    let home = Home::logged_in().await;
    let script = "await tools.say({expire: true}); (await Promise.all(Array.from({length: 20}, () => tools.say()))).length";
    assert_eq!(home.run(script).await, "20\n");
    let provider = home.provider.lock();
    assert_eq!((provider.calls, provider.issued), (21, 2));
}

#[tokio::test]
async fn a_token_is_renewed_before_its_time_is_up() {
    let home = Home::new(json!({})).await;
    home.provider.lock().lifetime_seconds = Some(2);
    home.log_in().await;
    let refusals = home.provider.lock().refusals;
    assert_eq!(
        home.run("await new Promise(r => setTimeout(r, 1100)); await tools.say(); 1")
            .await,
        "1\n"
    );
    let provider = home.provider.lock();
    assert!(provider.issued > 1 && provider.refusals == refusals);
}

#[tokio::test]
async fn two_gateways_share_one_renewal() {
    let home = Home::logged_in().await;
    home.provider.lock().has_expired = true;
    let runs =
        futures::future::join_all([0, 1, 2].map(|_| home.run("await tools.say(); 'said'"))).await;
    assert_eq!(
        (runs, home.provider.lock().issued),
        (vec!["said\n".to_owned(); 3], 2)
    );
}

#[tokio::test]
async fn a_running_gateway_notices_each_login() {
    let home = Home::new(json!({})).await;
    let mut serve = home.spawn(&["serve"]);
    let pipes = (serve.stdout.take().unwrap(), serve.stdin.take().unwrap());
    let client = User::default().serve(pipes).await.unwrap();
    for _ in 0..2 {
        let refused = exec(&client, "await tools.say()").await;
        assert!(
            refused.contains("toolscript login") && !refused.contains("unknown"),
            "{refused}"
        );
        home.log_in().await;
        assert_eq!(exec(&client, "await tools.say(); 'said'").await, "said");
        home.provider.lock().is_revoked = true;
    }
}

#[tokio::test]
async fn a_token_goes_to_no_other_origin_and_into_no_message() {
    let (home, other) = (Home::logged_in().await, oauth_server::start().await);
    let elsewhere = format!("{}/mcp", other.lock().origin);
    let script = format!(
        "for (const args of [{{echo: true}}, {{redirect: '{elsewhere}'}}]) await tools.say(args).catch(e => text(e.message))"
    );
    let (_, text) = home
        .toolscript(&["run", "-e", &script, "--log", "log", "--log-values"])
        .await;
    let log = std::fs::read_to_string(home.folder.path().join("log")).unwrap();
    assert_has(&text, &["bad: Bearer …", "307"]);
    assert!(!(text + &log).contains("secret") && other.lock().refusals == 0);

    // The login is for the URL, and not for the entry's name.
    let config = json!({ "mcpServers": { "my work": { "url": elsewhere } } });
    std::fs::write(home.folder.path().join("servers.json"), config.to_string()).unwrap();
    other.lock().issued = 1;
    assert_eq!(home.toolscript(&["status"]).await.0, 1);
}

#[tokio::test]
async fn a_configured_client_is_read_in_each_spelling() {
    for more in [
        json!({ "oauth": { "clientId": "us", "clientSecret": "${MY_SECRET}", "scopes": "a b" } }),
        json!({ "auth": { "CLIENT_ID": "us", "CLIENT_SECRET": "ours" }, "scopes": ["a", "b"] }),
    ] {
        let home = Home::new(more).await;
        assert_has(&home.begin_login(&["--no-browser"]).await.1, &["scope=a+b"]);
        home.log_in().await;
        assert_eq!(
            home.run("await tools.say({expire: true}); await tools.say(); 1")
                .await,
            "1\n"
        );
    }
}

#[tokio::test]
async fn a_login_that_cannot_be_made_says_why() {
    let home = Home::new(json!({})).await;
    home.provider.lock().denies_login = true;
    let (code, text) = home.log_in().await;
    assert!(code == 1 && text.contains("access_denied"), "{text}");
    for (more, name, why) in [
        (json!({}), "work", "There are: \"my work\""),
        (json!({ "oauth": false }), "my work", "has no login"),
        (
            json!({ "url": "http://example.test/mcp" }),
            "my work",
            "neither https nor on loopback",
        ),
        (
            json!({ "oauth": { "redirectUri": "http://example.test:1/" } }),
            "my work",
            "is not an address such as",
        ),
    ] {
        assert_has(
            &Home::new(more).await.toolscript(&["login", name]).await.1,
            &[why],
        );
    }
}

#[tokio::test]
async fn a_headers_helper_runs_once_and_again_when_its_token_is_refused() {
    let helper = r#"echo "$CLAUDE_CODE_MCP_SERVER_NAME" >> ran; printf '{"Authorization": "Bearer %s"}' "$(cat token)""#;
    let home = Home::new(json!({ "headersHelper": helper })).await;
    let path = |name: &str| home.folder.path().join(name);
    std::fs::write(path("token"), access_token(0)).unwrap();
    let mut serve = home.spawn(&["serve"]);
    let pipes = (serve.stdout.take().unwrap(), serve.stdin.take().unwrap());
    let client = User::default().serve(pipes).await.unwrap();
    for issued in [0, 1] {
        home.provider.lock().issued = issued;
        std::fs::write(path("token"), access_token(issued)).unwrap();
        assert_eq!(
            exec(
                &client,
                "(await Promise.all([tools.say(), tools.say()])).length"
            )
            .await,
            "2"
        );
    }
    assert_eq!(
        std::fs::read_to_string(path("ran")).unwrap(),
        "my work\n".repeat(2)
    );

    for (helper, why) in [
        ("echo oh >&2; exit 3", "oh"),
        ("echo secret", "a JSON object of strings"),
    ] {
        let (code, text) = Home::new(json!({ "headersHelper": helper }))
            .await
            .toolscript(&["status"])
            .await;
        assert!(
            code == 1 && text.contains(why) && !text.contains("secret"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn no_kind_of_error_repeats_a_token_or_a_fixed_header() {
    let fixed = json!({ "headers": { "Authorization": format!("Bearer {}", access_token(0)) } });
    let script = "for (const echo of [true, 'far', 'rpc']) await tools.say({echo}).catch(e => text(e.message))";
    for home in [Home::logged_in().await, Home::new(fixed).await] {
        let text = home.run(script).await;
        assert_has(&text, &["bad: Bearer …", "403", "rpc: Bearer …"]);
        assert!(!text.contains("sec"), "{text}");
    }
}

#[tokio::test]
async fn an_early_renewal_that_fails_is_not_tried_again_for_each_call() {
    let home = Home::new(json!({})).await;
    home.provider.lock().lifetime_seconds = Some(1);
    home.log_in().await;
    home.provider.lock().refresh_failure = Some((StatusCode::SERVICE_UNAVAILABLE, "busy"));
    let script = "await new Promise(r => setTimeout(r, 1100)); (await Promise.all([1, 2, 3].map(() => tools.say()))).length";
    assert_eq!(home.run(script).await, "3\n");
    assert_eq!(home.provider.lock().refreshes, 1);
}

#[tokio::test]
async fn a_registration_that_has_lapsed_needs_a_login() {
    let home = Home::logged_in().await;
    home.provider.lock().has_expired = true;
    home.provider.lock().refresh_failure = Some((StatusCode::UNAUTHORIZED, "invalid_client"));
    assert_has(&home.toolscript(&["status"]).await.1, &["needs a login"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_redirect_may_be_any_loopback_address() {
    let address = std::net::TcpListener::bind("127.0.0.2:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let home =
        Home::new(json!({ "oauth": { "redirectUri": format!("http://{address}/back") } })).await;
    assert_eq!(home.log_in().await.0, 0);
}

#[tokio::test]
async fn an_error_repeats_neither_a_query_nor_a_cookie() {
    let echo = async |request: axum::extract::Request| {
        let cookie = request.headers()["cookie"].to_str().unwrap();
        (
            StatusCode::BAD_REQUEST,
            format!("bad: {} {cookie}", request.uri()),
        )
    };
    let origin = crate::serve_http(axum::Router::new().fallback(echo)).await;
    let entry = json!({ "url": format!("{origin}?key=secret-in-query"), "headers": { "Cookie": "id=secret-in-cookie; lang=en" } });
    let (_, text) = Home::new(entry).await.toolscript(&["status"]).await;
    assert!(text.contains("bad: ") && !text.contains("secret"), "{text}");
}

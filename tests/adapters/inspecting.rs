//! What the command shows a person: output, status, the log and help.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rmcp::ServiceExt;
use serde_json::{Value, json};

use crate::checks::assert_has;
use crate::cli::{folder, toolscript};
use crate::client::{User, exec};
use crate::stand_ins::entry;
use crate::{TOOLSCRIPT, signal};

#[test]
fn run_takes_inputs_as_text_or_as_json() {
    let run =
        |inputs: &[&str]| toolscript(".".as_ref(), &[&["run", "-e", "inputs"], inputs].concat());
    let (_, printed, _) = run(&[
        "--input", "a=1.10", "--input", "b=x=y", "--input", "c:=[1]", "--input", "d=",
    ]);
    assert_eq!(
        printed,
        "{\"a\":\"1.10\",\"b\":\"x=y\",\"c\":[1],\"d\":\"\"}\n"
    );
    for (bad, why) in [("a", "KEY=VALUE"), ("a:=x", "JSON")] {
        let (code, _, errors) = run(&["--input", bad]);
        assert!(code == 2 && errors.contains(why), "{errors}");
    }
}

#[test]
fn run_prints_output_as_it_comes() {
    let script = "text('first'); await new Promise(r => setTimeout(r, 600000))";
    let mut run = Command::new(TOOLSCRIPT)
        .args(["run", "-e", script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "first");
    signal("TERM", &run.id().to_string());
    assert_eq!(lines.next().unwrap().unwrap(), "The run was cancelled.");
    run.wait().unwrap();
}

#[test]
fn run_cuts_nothing_and_gives_no_advice_for_a_model() {
    let here = folder(&[("a", "x")]);
    let script = "for (let i = 0; i < 9000; i++) text('line', i); text('y'.repeat(99999)); await tools.read_file({path: 'a'}); null.x";
    let (code, printed, _) = toolscript(here.path(), &["run", "-e", script]);
    assert_eq!((code, printed.matches("line ").count() > 9000), (1, true));
    assert_has(
        &printed,
        &[
            &"y".repeat(99_999),
            "TypeError",
            "read_file({\"path\":\"a\"}) done",
        ],
    );
    assert!(!printed.contains("recall") && !printed.contains("reuse"));
    assert_has(
        &toolscript(here.path(), &["run", "--json", "-e", script]).1,
        &["recall", "reuse"],
    );
}

#[test]
fn status_gives_each_server_s_state_or_why_it_is_down_and_what_to_do() {
    let mut servers = json!({ "good": entry("handshake", json!({ "includeTools": ["look"] })), "off": { "command": "x", "disabled": true } });
    let status = |servers: &Value, flags: &[&str]| {
        let here = folder(&[("c.json", &json!({ "mcpServers": servers }).to_string())]);
        toolscript(
            here.path(),
            &[&["status", "--config", "c.json"], flags].concat(),
        )
    };
    let (code, printed, _) = status(&servers, &[]);
    assert_eq!(code, 0);
    assert_has(
        &printed,
        &["good  ready, 1 tool, started in ", "off   turned off"],
    );

    servers["absent"] = json!({ "command": "no-such-program" });
    servers["dying"] = json!({ "command": "sh", "args": ["-c", "echo no key >&2"] });
    servers["slow"] = json!({ "command": "sleep", "args": ["60"], "startup_ms": 50 });
    servers["unset"] = json!({ "command": "${NO_SUCH_VARIABLE}" });
    let (code, printed, _) = status(&servers, &[]);
    assert_eq!(code, 1);
    assert_has(
        &printed,
        &[
            "Install its",
            "no key",
            "by hand",
            "still starting",
            "startup_ms",
            "NO_SUCH_VARIABLE is not set",
        ],
    );
    let report: Value = serde_json::from_str(&status(&servers, &["--json"]).1).unwrap();
    let states: Value = report["servers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|server| server["state"].clone())
        .collect();
    assert_eq!(
        states,
        json!(["ready", "down", "down", "starting", "down", "disabled"])
    );
    assert_eq!(report["servers"][0]["tools"], json!(["mcp__good__look"]));
}

fn logged(here: &tempfile::TempDir) -> Vec<Value> {
    let log = std::fs::read_to_string(here.path().join("log")).unwrap();
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_log_has_sizes_and_no_values_unless_asked_and_is_private() {
    let here = folder(&[("hidden", "password"), ("log", "")]);
    let script = "throw await tools.read_file({path: inputs.path})";
    let run = [
        "run",
        "-e",
        script,
        "--input",
        "path=hidden",
        "--log",
        "log",
    ];
    let (_, printed, _) = toolscript(here.path(), &[&run[..], &["--json"]].concat());
    toolscript(here.path(), &[&run[..], &["--log-values"]].concat());
    let [plain, full] = &logged(&here)[..] else {
        panic!()
    };
    let (call, report): (_, Value) = (&plain["calls"][0], serde_json::from_str(&printed).unwrap());
    assert_eq!(
        json!([
            plain["script"],
            plain["failure"],
            plain["text_bytes"],
            call["tool"],
            call["status"],
            call["args_bytes"],
            call["result_bytes"]
        ]),
        json!([
            script,
            "uncaught",
            report["text"].as_str().unwrap().len(),
            "read_file",
            "done",
            17,
            8
        ])
    );
    assert!(!plain.to_string().contains("hidden") && !plain.to_string().contains("password"));
    assert_eq!(
        json!([full["calls"][0]["args"], full["calls"][0]["result"]]),
        json!([{ "path": "hidden" }, "password"])
    );
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&here.path().join("log").metadata().unwrap()) & 0o777,
        0o600
    );
}

#[tokio::test]
async fn serve_logs_each_run_once_even_if_it_yields_or_is_never_collected() {
    let config = json!({ "mcpServers": { "m": entry("handshake", json!({ "prefix": "" })) } });
    let here = folder(&[("c.json", &config.to_string())]);
    let mut serve = tokio::process::Command::new(TOOLSCRIPT);
    serve
        .args(["serve", "--config", "c.json", "--yes", "--log", "log"])
        .current_dir(&here);
    let mut serve = serve
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let client = User::default()
        .serve((serve.stdout.take().unwrap(), serve.stdin.take().unwrap()))
        .await
        .unwrap();
    let yielded = exec(&client, "yield_control(); await tools.count({ms: 200})").await;
    crate::client::text(
        &client,
        crate::client::call("wait", "run", yielded.split('"').nth(1).unwrap()),
    )
    .await;
    // The call comes first, since the client hangs up as soon as the run has yielded.
    exec(
        &client,
        "const call = tools.hang(); yield_control(); await call",
    )
    .await;
    client.cancel().await.unwrap();
    serve.wait().await.unwrap();
    let runs = logged(&here);
    let brief = |run: &Value| json!([run["ending"], run["calls"][0]["tool"]]);
    assert_eq!(
        runs.iter().map(brief).collect::<Value>(),
        json!([["completed", "count"], ["cancelled", "hang"]])
    );
    assert_eq!(
        (&runs[0]["text_bytes"], &runs[0]["calls"][0]["result_bytes"]),
        (&json!(yielded.len() + 1), &json!(1))
    );
}

#[test]
fn the_log_counts_what_was_printed_as_it_came() {
    let here = folder(&[]);
    toolscript(
        here.path(),
        &["run", "-e", "text('12345'); text('678')", "--log", "log"],
    );
    assert_eq!(logged(&here)[0]["text_bytes"], 8);
}

#[test]
fn log_draws_a_timeline_and_totals_whatever_the_file_has_been_through() {
    let call = |tool, times: [f64; 3]| json!({ "tool": tool, "status": "done", "queued_ms": times[0], "started_ms": times[1], "ended_ms": times[2], "args_bytes": 2, "result_bytes": 5000 });
    let run = json!({
        "version": 1, "run_id": "r", "started": "2027-01-02T03:04:05.000Z", "ms": 400, "cpu_ms": 1, "ending": "completed",
        "script": "a()\nb()", "text_bytes": 1000, "calls": [call("read", [0., 0., 199.]), call("w\nrite", [0., 200., 400.])],
    });
    let drawn = "2027-01-02T03:04:05.000Z  r  completed in 400 ms\n  > a()\n  > b()
  read   |████████████████████                    |  199 ms   5.00 kB  done
  w rite |····················████████████████████|  200 ms   5.00 kB  done\n\n";
    let totals = "2 runs made 4 calls. The tools gave 20.00 kB and the model read 2.00 kB, so it did not have to read 18.00 kB (90%).\n";
    let here = folder(&[
        (
            "log",
            &format!("\u{feff}{run}\r\n\r\n{run}\r\n{{\"version\":1,"),
        ),
        ("other", "hello"),
    ]);
    let (code, printed, errors) = toolscript(here.path(), &["log", "log"]);
    assert_eq!((code, printed), (0, format!("{drawn}{drawn}{totals}")));
    assert_has(&errors, &["line 4 is left out: it is cut short"]);
    assert_eq!(
        toolscript(here.path(), &["log", "log", "--last", "1"]).1,
        format!("{drawn}{totals}")
    );
    toolscript(here.path(), &["run", "-e", "1", "--log", "log"]);
    assert_has(&toolscript(here.path(), &["log", "log"]).1, &["3 runs"]);
    assert_eq!(toolscript(here.path(), &["log", "other"]).0, 2);
}

#[test]
fn each_command_s_help_has_an_example_and_shells_can_complete_it() {
    let printed = |args: &[&str]| toolscript(".".as_ref(), args).1;
    let (help, completions) = (printed(&["--help"]), printed(&["completions", "bash"]));
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = listed.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"run"));
    for command in commands {
        let help = printed(&[command, "--help"]);
        assert_has(
            help.split_once("Example").unwrap_or_default().1,
            &[&format!("toolscript {command}")],
        );
        assert_has(&completions, &[command]);
    }
}

//! Codex: servers and their approval modes in `config.toml`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::rules::{self, last};
use super::*;
use crate::init::access::{Access, plain};

pub struct Codex;

const SECTION: [&str; 1] = ["mcp_servers"];
/// Codex read these itself to reach an HTTP server. The last says where our logins are kept.
const FOR_HTTP: [&str; 9] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "XDG_DATA_HOME",
];

fn user_file(files: &Files) -> PathBuf {
    let folder = path_from("CODEX_HOME").unwrap_or(files.home.join(".codex"));
    folder.join("config.toml")
}

fn has_full_access(layers: &[std::rc::Rc<Value>]) -> bool {
    last(layers, "/approval_policy") == "never"
        && last(layers, "/sandbox_mode") == "danger-full-access"
        // A profile may say otherwise.
        && last(layers, "/profile").is_null()
}

impl Client for Codex {
    fn title(&self) -> &'static str {
        "Codex"
    }

    fn caveat(&self) -> &'static str {
        "In its \"auto\" mode, Codex also ran a tool unasked if it declared itself neither destructive nor open-world. \
         toolscript asks about those. Settings on Codex's command line or in a profile do not reach the servers behind toolscript."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Literal
    }

    fn shows_questions(&self) -> bool {
        true
    }

    fn passes_environment(&self) -> bool {
        false
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let mut sources = vec![Source::user(user_file(files), &SECTION)];
        // These are merged with the user's entries, and may be of no use without them.
        let mut others = files_in(user_file(files).parent().unwrap_or(&files.home), "toml");
        others.retain(|file| file.to_string_lossy().ends_with("config.toml"));
        others.extend(
            ["/etc/codex/config.toml", "/etc/codex/managed_config.toml"].map(PathBuf::from),
        );
        sources.extend(
            others
                .into_iter()
                .map(|file| Source::user(file, &SECTION).with_scope(Scope::Foreign)),
        );
        let own = down_to(Some(project), &[".codex/config.toml"]).into_iter();
        sources.extend(own.map(|file| Source::project(project, file, &SECTION)));
        sources
    }

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        Ok(keys_as_paths(&files.read(&user_file(files))?["projects"]))
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let required = files.read(Path::new("/etc/codex/requirements.toml"))?;
        if required.get("mcp_servers").is_some() {
            return Ok(Verdict::Guarded(
                "an administrator's list says which servers may run".into(),
            ));
        }
        let paths = [
            vec![user_file(files)],
            down_to(project, &[".codex/config.toml"]),
        ]
        .concat();
        let layers = files.read_all(&paths)?;
        let hook_files: Vec<PathBuf> = paths
            .iter()
            .map(|path| path.with_file_name("hooks.json"))
            .collect();
        let hooks = [layers.clone(), files.read_all(&hook_files)?].concat();
        if let Some(verdict) = rules::hooked(
            &hooks,
            server.name,
            &format!("mcp__{}__", plain(server.name)),
        ) {
            return Ok(verdict);
        }
        // A project may tighten this, but only the user's own file grants it.
        let never_asks = has_full_access(&layers[..1]) && has_full_access(&layers);
        let mode = match server.entry["default_tools_approval_mode"].as_str() {
            _ if never_asks => "approve",
            mode => mode.unwrap_or("auto"),
        };
        let policy_of = |mode| {
            if mode == "approve" {
                Permission::Allow
            } else {
                Permission::Ask
            }
        };
        let spares_reads = |mode| ["auto", "writes"].contains(&mode);
        let mut access = Access::new(policy_of(mode));
        access.trusted = spares_reads(mode);
        for (tool, settings) in server.entry["tools"].as_object().into_iter().flatten() {
            if settings["enabled"] == false {
                access.add(tool, Permission::Deny);
            } else if let Some(own) = settings["approval_mode"].as_str()
                && !never_asks
                && !(spares_reads(own) && spares_reads(mode))
                // To Codex these are no wildcards.
                && !tool.contains(['*', '?'])
            {
                access.add(tool, policy_of(own));
            }
        }
        Ok(Verdict::Runs(access))
    }

    fn adapt(&self, entry: &mut MovedEntry) -> Result<(), String> {
        let keys = Value::from(entry.keys.clone());
        if keys["auth"].as_str().is_some_and(|kind| kind != "oauth") {
            return Err("it uses Codex's own sign-in".into());
        }
        let listed = keys["env_vars"].as_array().into_iter().flatten();
        let in_headers = keys["env_http_headers"]
            .as_object()
            .into_iter()
            .flat_map(Object::values);
        let names = listed
            .chain(in_headers)
            .chain([&keys["bearer_token_env_var"]]);
        let names = names.filter_map(|name| name.as_str().or(name["name"].as_str()));
        entry.variables.extend(names.map(str::to_owned));
        if keys.get("url").is_some() {
            entry.variables.extend(FOR_HTTP.map(str::to_owned));
        }
        Ok(())
    }

    fn entry(&self, command: &str, args: &[&str], _: Permission) -> Value {
        json!({
            "command": command,
            "args": args,
            "default_tools_approval_mode": "approve",
            "omit_tools_from": ["deferred"],
        })
    }

    fn pass_variable(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        variable: &str,
    ) -> Result<()> {
        files.push(
            &source.file,
            &source.keys(&[name, "env_vars"]),
            variable.into(),
        )
    }
}

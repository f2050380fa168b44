//! One toolscript entry in a client's file, and the file of ours that it serves.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::access::{Permission, Verdict};
use super::clients::{Client, ClientName, ClientServer, Scope, Source};
use super::files::{Files, about};
use super::journal::digest;
use super::{Result, disk};

/// Who asks the person about the calls that need approval.
#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    /// We ask about each call, so the client may run `exec` unasked.
    Toolscript,
    /// The client cannot show our questions, so it asks about each script instead.
    Client,
}

pub struct GatewayEntry {
    pub source: Source,
    pub asker: Asker,
    /// Our file.
    pub config: PathBuf,
}

impl GatewayEntry {
    pub fn new(files: &Files, client: ClientName, source: &Source, asker: Asker) -> Self {
        let place = format!(
            "{} {:?}",
            disk::real_path(&source.file).display(),
            source.section
        );
        let ending = if asker == Asker::Client { "-ask" } else { "" };
        let name = format!(
            "{client}-{}-{}{ending}.json",
            source.scope,
            &digest(&place)[..8]
        );
        Self {
            source: source.clone(),
            asker,
            config: files.ours.join(name),
        }
    }

    /// The name of the client's entry, if it has one.
    pub fn find(&self, files: &Files) -> Result<Option<String>> {
        let config = text_of(&self.config)?;
        let mut servers = self.source.servers(files)?.into_iter();
        let found = servers.find(|(_, entry)| words(entry).any(|word| word == config));
        Ok(found.map(|(name, _)| name))
    }

    /// Adds the entry under a name that is not `taken`, or else gives it the `variables` that it lacks.
    pub fn install(
        &self,
        client: &dyn Client,
        files: &mut Files,
        taken: &BTreeSet<String>,
        variables: &BTreeSet<String>,
    ) -> Result<String> {
        let existing = self.find(files)?;
        let name = existing.clone().unwrap_or_else(|| self.free_name(taken));
        let wanted = match self.asker {
            Asker::Toolscript => Permission::Allow,
            Asker::Client => Permission::Ask,
        };
        if existing.is_none() {
            let program = program()?;
            let mut args = vec!["serve", "--config", text_of(&self.config)?];
            if self.asker == Asker::Client {
                args.push("--yes");
            }
            let entry = client.entry(text_of(&program)?, &args, wanted);
            files.add(&self.source.file, &self.source.keys(&[&name]), entry)?;
        }
        for variable in variables {
            client.pass_variable(files, &self.source, &name, variable)?;
        }
        // What the person has since decided about an existing entry stands.
        if existing.is_none() {
            client.admit(files, &self.source, &name)?;
            let project = self.source.project.as_deref();
            if self.policy(client, files, &name, project)? != wanted {
                client.set_policy(files, &self.source, &name, wanted)?;
            }
        }
        Ok(name)
    }

    /// What the client does with `exec` in `project`.
    pub fn policy(
        &self,
        client: &dyn Client,
        files: &Files,
        name: &str,
        project: Option<&Path>,
    ) -> Result<Permission> {
        let servers = self.source.servers(files)?;
        let server = ClientServer {
            name,
            entry: servers.get(name).unwrap_or(&Value::Null),
            scope: self.source.scope,
        };
        Ok(match server.verdict(client, files, project)? {
            Verdict::Runs(access) => access.policy("exec"),
            Verdict::Off(_) | Verdict::Guarded(_) => Permission::Deny,
        })
    }

    /// A client lets one scope's entry hide another's of the same name, so each has its own.
    fn free_name(&self, taken: &BTreeSet<String>) -> String {
        let mut stem = String::from("toolscript");
        if self.source.scope != Scope::User {
            stem += &format!("-{}", self.source.scope);
        }
        if self.asker == Asker::Client {
            stem += "-ask";
        }
        let mut name = stem.clone();
        for number in 2.. {
            if !taken.contains(&name) {
                break;
            }
            name = format!("{stem}-{number}");
        }
        name
    }
}

/// Whether an entry starts toolscript, as ours and those written by hand do.
pub fn is_toolscript(entry: &Value) -> bool {
    let words: Vec<&str> = words(entry).collect();
    let names_us = |word: &&str| word.contains("toolscript");
    words.contains(&"serve") && words.contains(&"--config") && words.iter().any(names_us)
}

fn words(entry: &Value) -> impl Iterator<Item = &str> {
    let lists = [&entry["command"], &entry["args"]].into_iter();
    let listed = lists.filter_map(Value::as_array).flatten();
    listed.chain([&entry["command"]]).filter_map(Value::as_str)
}

/// An absolute path, since a client that starts from the desktop has another `PATH`. A link on the
/// `PATH` is best: a package manager keeps it across upgrades.
fn program() -> Result<PathBuf> {
    let running = std::env::current_exe()?;
    let name = format!("toolscript{}", std::env::consts::EXE_SUFFIX);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(&name));
    let real = disk::real_path(&running);
    let link = candidates.find(|link| link.is_absolute() && disk::real_path(link) == real);
    Ok(link.unwrap_or(running))
}

pub fn text_of(path: &Path) -> Result<&str> {
    Ok(path
        .to_str()
        .ok_or_else(|| about(path, "the path is not UTF-8"))?)
}

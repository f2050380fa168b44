//! Decides which servers move, and makes the changes in memory.

mod other_readers;
mod revisit;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::access::{Access, Permission, Verdict};
use super::clients::{Client, ClientName, ClientServer, Scope, Source};
use super::entry::MovedEntry;
use super::files::Files;
use super::gateway::{Asker, GatewayEntry, is_toolscript, text_of};
use super::journal::Journal;
use super::variables::{OF_WORKSPACE, Syntax};
use super::{Object, Result, disk};

pub struct Plan {
    pub name: ClientName,
    pub client: &'static dyn Client,
    /// Where servers were looked for.
    pub sources: Vec<Source>,
    pub moves: Vec<Move>,
    pub stays: Vec<Stay>,
    /// The rules that a folder has for servers that are defined above it.
    pub exceptions: Vec<Exception>,
    pub notes: Vec<String>,
    /// The working directory, and then the client's other projects.
    projects: Vec<PathBuf>,
    /// Each server that the client has, in any of those projects.
    defined: Vec<(String, Source)>,
}

/// The servers that go behind one entry.
pub struct Move {
    pub gateway: GatewayEntry,
    pub entry_name: String,
    pub servers: Vec<Moving>,
}

pub struct Moving {
    pub name: String,
    pub access: Access,
    entry: MovedEntry,
    asker: Asker,
    exceptions: Vec<Exception>,
}

pub struct Stay {
    pub name: String,
    pub source: Source,
    pub reason: String,
}

#[derive(Clone)]
pub struct Exception {
    pub server: String,
    pub project: PathBuf,
    /// `None` turns the server off.
    pub access: Option<Access>,
}

/// A server's fate, where the error is the reason that it stays.
type Decision<T> = Result<T, String>;

impl Plan {
    pub fn make(name: ClientName, files: &mut Files, journal: &Journal) -> Result<Self> {
        let mut plan = Self {
            name,
            client: name.client(),
            sources: Vec::new(),
            moves: Vec::new(),
            stays: Vec::new(),
            exceptions: Vec::new(),
            notes: Vec::new(),
            projects: Vec::new(),
            defined: Vec::new(),
        };
        let here = std::env::current_dir()?;
        plan.sources = plan.survey(files, &here)?;

        for project in plan.client.projects(files)? {
            if !plan.projects.contains(&project)
                && project.is_dir()
                && let Err(error) = plan.survey(files, &project)
            {
                plan.notes.push(format!(
                    "The rules of {} were not read: {error}",
                    project.display()
                ));
            }
        }
        for source in plan.sources.clone() {
            plan.revisit(files, journal, &source)?;
            plan.move_from(files, &source)?;
        }
        plan.note_other_projects(files)?;
        Ok(plan)
    }

    /// Notes a project and its servers, if all its settings can be read.
    fn survey(&mut self, files: &Files, project: &Path) -> Result<Vec<Source>> {
        let mut sources = self.client.sources(files, project);
        // In the home folder, the project's files are the user's.
        sources = sources.into_iter().unique_by(Source::place).collect();
        let probe = ClientServer {
            name: "toolscript",
            entry: &Value::Null,
            scope: Scope::User,
        };
        probe.verdict(self.client, files, Some(project))?;
        for source in &sources {
            if !self
                .defined
                .iter()
                .any(|(_, known)| known.place() == source.place())
            {
                let names = source.servers(files)?.into_iter();
                self.defined
                    .extend(names.map(|(name, _)| (name, source.clone())));
            }
        }
        self.projects.push(project.into());
        Ok(sources)
    }

    fn move_from(&mut self, files: &mut Files, source: &Source) -> Result<()> {
        let mut movable = Vec::new();
        for (name, entry) in &source.servers(files)? {
            if is_toolscript(entry) {
                continue;
            }
            let scope = source.scope;
            match self.decide(files, source, &ClientServer { name, entry, scope })? {
                Ok(moving) => movable.push(moving),
                Err(reason) => self.stay(name, source, &reason),
            }
        }
        for asker in [Asker::Toolscript, Asker::Client] {
            let servers: Vec<Moving> = movable
                .extract_if(.., |server| server.asker == asker)
                .collect();
            if servers.is_empty() {
                continue;
            }
            let gateway = GatewayEntry::new(files, self.name, source, asker);
            let mut trial = files.clone();
            match self.write(&mut trial, &gateway, &servers)? {
                Ok(entry_name) => {
                    *files = trial;
                    self.defined.push((entry_name.clone(), source.clone()));
                    let exceptions = servers.iter().flat_map(|server| server.exceptions.clone());
                    self.exceptions.extend(exceptions);
                    self.moves.push(Move {
                        gateway,
                        entry_name,
                        servers,
                    });
                }
                Err(reason) => {
                    for server in &servers {
                        self.stay(&server.name, source, &reason);
                    }
                }
            }
        }
        Ok(())
    }

    fn stay(&mut self, name: &str, source: &Source, reason: &str) {
        self.stays.push(Stay {
            name: name.into(),
            source: source.clone(),
            reason: reason.into(),
        });
    }

    /// The names that `source` shares a project with, each with where it is defined.
    fn neighbours(&self, source: &Source) -> impl Iterator<Item = &(String, Source)> {
        self.defined
            .iter()
            .filter(|(_, other)| other.overlaps(source))
    }

    /// The known folders in which `source` holds.
    fn projects_of(&self, source: &Source) -> impl Iterator<Item = &Path> {
        let projects = self.projects.iter().map(PathBuf::as_path);
        projects.filter(|project| source.holds_in(project))
    }

    fn decide(
        &self,
        files: &Files,
        source: &Source,
        server: &ClientServer,
    ) -> Result<Decision<Moving>> {
        let title = self.client.title();
        if source.scope == Scope::Foreign {
            return Ok(Err(
                "this file also serves other projects, profiles, people or clients".into(),
            ));
        }
        let access = match server.verdict(self.client, files, source.project.as_deref())? {
            Verdict::Runs(access) => access,
            Verdict::Off(reason) | Verdict::Guarded(reason) => return Ok(Err(reason)),
        };
        if let Some(reason) = other_readers::objection(files, source, server, &access) {
            return Ok(Err(reason));
        }
        // One hides the other, or they are merged. Moving either would change what the client runs.
        let is_namesake = |(name, other): &&(String, Source)| {
            name == server.name && other.place() != source.place()
        };
        if let Some((_, other)) = self.neighbours(source).find(is_namesake) {
            return Ok(Err(format!("{other} has a server of the same name")));
        }
        let mut entry = match MovedEntry::convert(self.client, server.entry) {
            Ok(entry) => entry,
            Err(reason) => return Ok(Err(reason)),
        };
        entry
            .keys
            .extend(access.keys_over(&Access::new(Permission::Ask)));

        let mut exceptions = Vec::new();
        for project in self.projects_of(source) {
            let there = match server.verdict(self.client, files, Some(project))? {
                Verdict::Runs(there) if there == access => continue,
                Verdict::Runs(there) => Some(there),
                Verdict::Off(_) => None,
                Verdict::Guarded(reason) => {
                    return Ok(Err(format!("in {}, {reason}", project.display())));
                }
            };
            exceptions.push(Exception::new(server, project, there));
        }
        let needs_folder = source.scope == Scope::User
            && OF_WORKSPACE
                .iter()
                .any(|name| entry.variables.contains(*name));
        if self.is_editor() && (needs_folder || !exceptions.is_empty()) {
            return Ok(Err(format!(
                "it depends on the open folder, which {title} does not always tell toolscript"
            )));
        }

        let has = |policy| {
            let mut elsewhere = exceptions.iter().flat_map(|there| &there.access);
            access.has(policy) || elsewhere.any(|there| there.has(policy))
        };
        let mut asker = Asker::Toolscript;
        if has(Permission::Ask) && !self.client.shows_questions() {
            if has(Permission::Allow) {
                return Ok(Err(format!(
                    "some of its calls are allowed and others asked about, and {title} could only ask about whole scripts"
                )));
            }
            asker = Asker::Client;
        }
        for asker in [Asker::Toolscript, Asker::Client] {
            let config = GatewayEntry::new(files, self.name, source, asker).config;
            let ours = files.read(&config)?;
            let earlier = ours["mcpServers"][server.name].as_object();
            if earlier.is_some_and(|earlier| *earlier != entry.keys) {
                return Ok(Err(format!(
                    "{} has another server of that name",
                    config.display()
                )));
            }
        }
        Ok(Ok(Moving {
            name: server.name.into(),
            access,
            entry,
            asker,
            exceptions,
        }))
    }

    fn is_editor(&self) -> bool {
        self.client.syntax() == Syntax::Editor
    }

    /// Moves the servers, and checks that the client will treat our entry as intended. Gives its name.
    fn write(
        &self,
        files: &mut Files,
        gateway: &GatewayEntry,
        servers: &[Moving],
    ) -> Result<Decision<String>> {
        let (source, title) = (&gateway.source, self.client.title());
        let taken = self
            .neighbours(source)
            .map(|(name, _)| name.clone())
            .collect();
        let variables: BTreeSet<String> = servers
            .iter()
            .flat_map(|server| server.entry.variables.clone())
            .collect();
        let name = gateway.install(self.client, files, &taken, &variables)?;
        for server in servers {
            let entry = server.entry.keys.clone().into();
            files.add(&gateway.config, &["mcpServers", &server.name], entry)?;
            for exception in &server.exceptions {
                exception.write(files, &gateway.config, &server.access)?;
            }
            files.remove(&source.file, &source.keys(&[&server.name]))?;
        }

        let is_used = |project: &&Path| servers.iter().any(|server| server.runs_in(project));
        let places = self.projects_of(source).filter(is_used).map(Some);
        for project in [source.project.as_deref()].into_iter().chain(places) {
            let problem = match gateway.policy(self.client, files, &name, project)? {
                Permission::Deny => "not run",
                Permission::Allow if gateway.asker == Asker::Client => "not ask about",
                _ => continue,
            };
            let place = project.map(|project| format!(" in {}", project.display()));
            let place = place.unwrap_or_default();
            return Ok(Err(format!(
                "under its settings, {title} would {problem} the entry {name:?}{place}"
            )));
        }
        Ok(Ok(name))
    }

    fn note_other_projects(&mut self, files: &Files) -> Result<()> {
        let mut others = BTreeSet::new();
        for (name, source) in &self.defined {
            let is_here = self
                .sources
                .iter()
                .any(|here| here.place() == source.place());
            if !is_here
                && source.scope != Scope::Foreign
                && !is_toolscript(&source.servers(files)?[name])
            {
                others.extend(
                    source
                        .project
                        .iter()
                        .map(|project| project.display().to_string()),
                );
            }
        }
        if !others.is_empty() {
            let others = others.iter().join(", ");
            self.notes.push(format!(
                "Other projects have servers of their own. To move those, run init in: {others}"
            ));
        }
        let shared = self
            .moves
            .iter()
            .map(|moved| disk::real_path(&moved.gateway.source.file));
        for file in shared.unique().filter(|file| disk::is_tracked(file)) {
            self.notes.push(format!(
                "git tracks {}. Its new entry works only on this machine, so do not commit it for others to use.",
                file.display()
            ));
        }
        Ok(())
    }
}

impl Moving {
    fn runs_in(&self, project: &Path) -> bool {
        let is_off = |there: &Exception| there.project == project && there.access.is_none();
        !self.exceptions.iter().any(is_off)
    }
}

impl Exception {
    fn new(server: &ClientServer, project: &Path, access: Option<Access>) -> Self {
        Self {
            server: server.name.into(),
            project: project.into(),
            access,
        }
    }

    fn write(&self, files: &mut Files, config: &Path, base: &Access) -> Result<()> {
        let keys = match &self.access {
            Some(access) => access.keys_over(base),
            None => Object::from_iter([("disabled".into(), true.into())]),
        };
        let place = [
            "projects",
            text_of(&self.project)?,
            "mcpServers",
            &self.server,
        ];
        files.add(config, &place, keys.into())
    }
}

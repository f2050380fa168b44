//! The client's rules for the servers that an earlier run moved. That run may not have seen every project.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::{Exception, Plan};
use crate::init::Result;
use crate::init::access::{Access, Permission, Verdict};
use crate::init::clients::{ClientServer, Source};
use crate::init::files::Files;
use crate::init::gateway::{Asker, GatewayEntry, text_of};
use crate::init::journal::Journal;

/// A server behind one of our entries.
struct Moved<'a> {
    server: ClientServer<'a>,
    gateway: GatewayEntry,
    /// What the client's settings say now, outside any project that has rules of its own.
    in_client: Access,
    /// What our file says, which the person may have edited.
    stored: Access,
}

impl Plan {
    pub(super) fn revisit(
        &mut self,
        files: &mut Files,
        journal: &Journal,
        source: &Source,
    ) -> Result<()> {
        let entries = journal.moved_from(source);
        let askers = [Asker::Toolscript, Asker::Client];
        for ((name, entry), asker) in entries.iter().cartesian_product(askers) {
            let gateway = GatewayEntry::new(files, self.name, source, asker);
            let ours = files.read(&gateway.config)?;
            let Some(keys) = ours["mcpServers"].get(name) else {
                continue;
            };
            let scope = source.scope;
            let server = ClientServer { name, entry, scope };
            let verdict = server.verdict(self.client, files, source.project.as_deref())?;
            let Verdict::Runs(in_client) = verdict else {
                self.note_unheld("settings", name, &gateway.config);
                continue;
            };
            let stored = Access::new(Permission::Ask).changed_by(keys);
            let stricter = in_client.stricter_than(&stored).join(", ");
            if !stricter.is_empty() {
                self.note_unheld(&format!("rules about {stricter}"), name, &gateway.config);
            }
            let moved = Moved {
                server,
                gateway,
                in_client,
                stored,
            };
            let projects: Vec<PathBuf> = self.projects_of(source).map(Into::into).collect();
            for project in &projects {
                let known = &ours["projects"][text_of(project)?]["mcpServers"];
                match known.get(name) {
                    Some(keys) => self.check_exception(files, &moved, project, keys)?,
                    None => self.add_exception(files, &moved, project)?,
                }
            }
        }
        Ok(())
    }

    /// `keys` are what our file already has for `project`, which the person may have edited.
    fn check_exception(
        &mut self,
        files: &mut Files,
        moved: &Moved,
        project: &Path,
        keys: &Value,
    ) -> Result<()> {
        if keys["disabled"] == true {
            return Ok(());
        }
        let what = match moved.server.verdict(self.client, files, Some(project))? {
            Verdict::Runs(there) => {
                let held = moved.stored.clone().changed_by(keys);
                let stricter = there.stricter_than(&held).join(", ");
                if stricter.is_empty() {
                    return Ok(());
                }
                format!("rules about {stricter}")
            }
            Verdict::Off(_) | Verdict::Guarded(_) => "settings".into(),
        };
        let what = format!("{what} in {}", project.display());
        self.note_unheld(&what, moved.server.name, &moved.gateway.config);
        Ok(())
    }

    fn add_exception(&mut self, files: &mut Files, moved: &Moved, project: &Path) -> Result<()> {
        let Moved {
            server, gateway, ..
        } = moved;
        let is_hidden = |(other, source): &(String, Source)| {
            other == server.name
                && source.place() != gateway.source.place()
                && source.project.is_some()
                && source.holds_in(project)
        };
        let mut there = match server.verdict(self.client, files, Some(project))? {
            _ if self.defined.iter().any(is_hidden) => None,
            Verdict::Runs(there) if there == moved.in_client => return Ok(()),
            Verdict::Runs(there) => {
                let changes = there.keys_over(&moved.in_client).into();
                let changed = moved.stored.clone().changed_by(&changes);
                Some(changed.keeping_denials(&moved.stored, &moved.in_client))
            }
            Verdict::Off(_) | Verdict::Guarded(_) => None,
        };
        if self.is_editor() {
            let what = format!("settings in {}", project.display());
            self.note_unheld(&what, server.name, &gateway.config);
            return Ok(());
        }
        if gateway.asker == Asker::Client
            && let Some(entry) = gateway.find(files)?
            && gateway.policy(self.client, files, &entry, Some(project))? == Permission::Allow
            && let Some(access) = there.take_if(|access| access.has(Permission::Ask))
        {
            self.notes.push(format!(
                "In {}, {} runs scripts unasked, so the calls to {:?} that it would ask about are denied.",
                project.display(),
                self.client.title(),
                server.name
            ));
            there = Some(access.denying_what_is_asked());
        }
        let exception = Exception::new(server, project, there);
        exception.write(files, &gateway.config, &moved.stored)?;
        self.exceptions.push(exception);
        Ok(())
    }

    fn note_unheld(&mut self, what: &str, server: &str, config: &Path) {
        self.notes.push(format!(
            "For {server:?}, {}'s {what} do not hold behind toolscript. Put them in {}.",
            self.client.title(),
            config.display()
        ));
    }
}

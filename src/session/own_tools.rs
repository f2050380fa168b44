//! The tools that a session has beside those of its runtime, or in their place.

use std::sync::Arc;

use super::runtime::RuntimeSettings;
use crate::catalog::{Catalog, ToolScope};
use crate::error::Error;
use crate::tool::Tool;

#[derive(Clone, Default)]
pub(super) struct OwnTools {
    own: Vec<Tool>,
    /// The own tools of the sessions above. Each counts only in place of a tool of the runtime, so
    /// that a sub-agent never gets what its parent replaced.
    inherited: Vec<Tool>,
    /// All those that count, with the id of the runtime's catalogue that they were chosen for.
    chosen: Option<(u64, Arc<Catalog>)>,
}

impl OwnTools {
    pub fn add(&mut self, settings: &RuntimeSettings, tool: Tool) -> Result<(), Error> {
        settings.check(&tool)?;
        if self.own.iter().any(|own| own.name() == tool.name()) {
            return Err(Error::name_taken(&tool));
        }
        self.own.push(tool);
        Ok(())
    }

    pub fn update(
        &mut self,
        settings: &RuntimeSettings,
        change: impl FnOnce(&mut Vec<Tool>),
    ) -> Result<(), Error> {
        let mut own = self.own.clone();
        change(&mut own);
        own.iter().try_for_each(|tool| settings.check(tool))?;
        let previous = self.chosen.as_ref().map(|(_, catalog)| &**catalog);
        // No catalogue has the id 0, so the choice is made again, with these compiled schemas.
        self.chosen = Some((0, Arc::new(Catalog::new(own.clone(), previous)?)));
        self.own = own;
        Ok(())
    }

    pub fn for_child(&self) -> Self {
        let inherited = self.not_replaced().chain(&self.own).cloned().collect();
        Self {
            inherited,
            ..Self::default()
        }
    }

    fn not_replaced(&self) -> impl Iterator<Item = &Tool> {
        self.inherited
            .iter()
            .filter(|tool| self.own.iter().all(|own| own.name() != tool.name()))
    }

    /// What to lay over `runtime` for a session with this scope, if anything.
    pub fn catalog(&mut self, runtime: &Catalog, scope: &ToolScope) -> Option<Arc<Catalog>> {
        if self.own.is_empty() && self.inherited.is_empty() {
            return None;
        }
        if self
            .chosen
            .as_ref()
            .is_none_or(|(chosen_for, _)| *chosen_for != runtime.id())
        {
            let counts = |tool: &&Tool| runtime.has(tool.name()) && scope.admits(tool.name());
            let tools = self
                .not_replaced()
                .filter(counts)
                .chain(&self.own)
                .cloned()
                .collect();
            let previous = self.chosen.as_ref().map(|(_, catalog)| &**catalog);
            self.chosen = Some((
                runtime.id(),
                Arc::new(Catalog::of_distinct(tools, previous)),
            ));
        }
        self.chosen.as_ref().map(|(_, catalog)| catalog.clone())
    }
}

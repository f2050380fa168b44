//! Which tools exist for a session.

use std::sync::Arc;

use crate::pattern::Pattern;

/// A chain of restrictions, all of which a name must pass. Empty by default.
#[derive(Clone, Default)]
pub(crate) struct ToolScope(Option<Arc<Restriction>>);

struct Restriction {
    id: u64,
    patterns: Vec<Pattern>,
    /// Whether a match lets a name through, or keeps it out.
    allows: bool,
    outer: ToolScope,
}

impl ToolScope {
    pub fn narrowed(
        self,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
        allows: bool,
    ) -> Self {
        let patterns = patterns
            .into_iter()
            .map(|pattern| Pattern::new(pattern.as_ref()))
            .collect();
        Self(Some(Arc::new(Restriction {
            id: super::next_id(),
            patterns,
            allows,
            outer: self,
        })))
    }

    pub(super) fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |restriction| restriction.id)
    }

    pub fn admits(&self, name: &str) -> bool {
        std::iter::successors(self.0.as_deref(), |restriction| {
            restriction.outer.0.as_deref()
        })
        .all(|restriction| {
            restriction.patterns.iter().any(|p| p.matches(name)) == restriction.allows
        })
    }
}

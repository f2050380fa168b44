//! Wildcard patterns for the names of tools.

use wildmatch::WildMatchPattern;

/// Only `*` is special. The wildcard for one character is NUL, which no name has.
pub(crate) type Pattern = WildMatchPattern<'*', '\0'>;

/// For a pattern that is used once.
#[cfg(feature = "mcp")]
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    Pattern::new(pattern).matches(name)
}

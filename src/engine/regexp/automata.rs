//! The patterns that a run has last begun to use, and the automata of the busy ones.

use std::collections::VecDeque;

use super::translate::{Automaton, Flags};

/// An automaton takes time to build, so a pattern gets one only after it has searched this much text.
const BUILD_AFTER_BYTES: usize = 16 << 10;
/// What a call counts for beside its text.
const CALL_BYTES: usize = 32;
const PATTERNS: usize = 32;

#[derive(Default)]
pub(in crate::engine) struct Automata(VecDeque<Pattern>);

struct Pattern {
    source: String,
    flags: Flags,
    searched_bytes: usize,
    /// `None` until the pattern is busy, and for good if it has no translation.
    automaton: Option<Automaton>,
}

impl Automata {
    /// The automaton with which to search `text`. `None` leaves that to QuickJS.
    pub(super) fn for_search(
        &mut self,
        source: &str,
        flags: Flags,
        text: &str,
    ) -> Option<&Automaton> {
        let known = self
            .0
            .iter()
            .position(|known| known.flags == flags && known.source == source);
        let pattern = match known {
            Some(index) => &mut self.0[index],
            None => {
                self.0.truncate(PATTERNS - 1);
                self.0.push_front_mut(Pattern {
                    source: source.into(),
                    flags,
                    searched_bytes: 0,
                    automaton: None,
                })
            }
        };
        if pattern.searched_bytes < BUILD_AFTER_BYTES {
            pattern.searched_bytes += CALL_BYTES + text.len();
            if pattern.searched_bytes >= BUILD_AFTER_BYTES {
                pattern.automaton = Automaton::new(source, flags);
            }
        }
        pattern
            .automaton
            .as_ref()
            .filter(|automaton| automaton.suits(text))
    }
}

//! A prepared script, and the way from places in its code back to the source.

use std::ops::Range;

use super::callees::{self, CallSite};
use super::typescript::Stripped;
use crate::protocol::Outline;

#[derive(Default)]
pub(crate) struct Script {
    /// The source with its insertions, at the same lines.
    pub(super) edited: String,
    /// Where each insertion starts in `edited`, and its length.
    pub(super) insertions: Vec<(usize, usize)>,
    pub(super) stripped: Option<Stripped>,
    /// The regular expressions in the source.
    pub patterns: Vec<Range<usize>>,
    pub outline: Outline,
    pub(super) call_sites: Vec<CallSite>,
}

/// Where a line starts, counting from 0. Any of `breaks` ends a line, and so does CRLF.
pub(super) fn line_start(text: &str, line: usize, breaks: &[char]) -> usize {
    let ends = text
        .match_indices(breaks)
        .filter(|(at, _)| !text[*at..].starts_with("\r\n"));
    ends.take(line).last().map_or(0, |(at, end)| at + end.len())
}

impl Script {
    pub fn code(&self) -> &str {
        self.stripped
            .as_ref()
            .map_or(&self.edited, |stripped| &stripped.code)
    }

    /// The offset in the source of an offset in `edited`.
    pub(super) fn original(&self, offset: usize) -> usize {
        let inserted = self
            .insertions
            .iter()
            .map(|&(at, length)| offset.saturating_sub(at).min(length));
        offset - inserted.sum::<usize>()
    }

    /// What the script was calling at `offset` in `source`, if that can have been no function.
    pub fn callees(
        &self,
        source: &str,
        offset: usize,
        is_function: impl Fn(&str) -> bool,
    ) -> Option<String> {
        callees::suspects(&self.call_sites, source, offset, is_function)
    }

    /// The script's own frames in a QuickJS stack trace: each function, and an offset in the source.
    pub fn frames<'t>(&self, trace: &'t str) -> impl Iterator<Item = (&'t str, usize)> {
        trace.lines().filter_map(|frame| {
            let (function, place) = frame.trim().strip_prefix("at ")?.rsplit_once("script:")?;
            let (line, column) = place.trim_end_matches(')').split_once(':')?;
            let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);
            let (line, column) = (line.checked_sub(1)?, column.saturating_sub(1));
            let offset = match &self.stripped {
                Some(stripped) => stripped.offset_in(&self.edited, line, column)?,
                None => line_start(&self.edited, line, &['\n', '\r']) + column,
            };
            Some((function.trim_end_matches(" ("), self.original(offset)))
        })
    }

    /// The lines of `error.stack`: only the script's frames, at their lines in the source.
    pub fn stack(&self, trace: &str) -> String {
        self.frames(trace)
            .fold(String::new(), |stack, (function, offset)| {
                let before =
                    self.insertions.iter().fold(
                        offset,
                        |at, &(start, n)| if start <= at { at + n } else { at },
                    );
                let line = self
                    .edited
                    .bytes()
                    .take(before)
                    .filter(|&byte| byte == b'\n')
                    .count()
                    + 1;
                format!("{stack}\n    at {function} (line {line})")
            })
    }
}

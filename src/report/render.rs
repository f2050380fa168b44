//! Puts together the text that the model reads.

use std::time::Duration;

use itertools::Itertools;

use super::{ledger, output, retained};
use crate::call::{CallStatus, CallSummary};
use crate::clip;
use crate::ending::Ending;
use crate::protocol::UncalledFunction;
use crate::record::Undelivered;

/// What retained context leaves for the output, if there is that much.
const OUTPUT_RESERVE: usize = 1000;
/// A note that is cut further than this says nothing.
const SHORTEST_NOTE: usize = 100;
/// How much of the error, and of the way to go on, is repeated before retained context.
const SUMMARY_CHARS: usize = 800;
/// Room for the host's empty first line, and for the line breaks between the parts.
const FRAME_CHARS: usize = 24;

/// A run, or the part of one since it last yielded, before it is put into words.
pub(crate) struct Draft<'a> {
    pub run: &'a str,
    pub ending: &'a Ending,
    pub undelivered: &'a Undelivered,
    pub calls: &'a [CallSummary],
    /// A tool called at top level has no ledger.
    pub is_script: bool,
    /// Who has had the output already, and can neither `recall` nor `reuse`.
    pub is_for_a_person: bool,
    /// The results are kept for `recall` and `reuse`.
    pub recorded: bool,
    pub writes: Writes,
    pub unmatched: Option<Unmatched<'a>>,
    /// How far a retry's clock went ahead when it caught up.
    pub clock_jump: Option<Duration>,
    pub remarks: Remarks,
    pub advice: Vec<String>,
    pub uncalled: &'a [UncalledFunction],
    /// Another run's call that this run waits for.
    pub waits_for: Option<&'a str>,
    pub output_chars: usize,
    pub response_chars: usize,
    pub report_chars: Option<usize>,
}

/// What a retry would make of a run's writes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Writes {
    pub any_done: bool,
    pub any_unknown: bool,
    /// The model hears of these even if the script has caught their errors.
    pub any_interrupted: bool,
    /// One was made after a call had failed.
    pub follow_a_failure: bool,
}

/// The writes of an earlier run that a retry has not made.
pub(crate) struct Unmatched<'a> {
    pub run: &'a str,
    /// Each tool, with its arguments.
    pub writes: Vec<(&'a str, &'a str)>,
}

/// What a run left undone when it ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remarks {
    /// Some calls had not ended.
    pub cut_short: bool,
    pub unhandled_failure: bool,
    pub timers_dropped: usize,
    pub store_writes_dropped: bool,
}

pub(crate) struct Rendered {
    pub text: String,
    pub output: String,
    pub has_retained: bool,
    /// The retained calls that there was no room for.
    pub left_out: Vec<usize>,
    /// The text names ids, so the session must keep what they stand for.
    pub names_ids: bool,
}

impl Draft<'_> {
    pub fn render(&self) -> Rendered {
        let Undelivered {
            transcript,
            retained,
            media,
            ..
        } = self.undelivered;
        if *self.ending == Ending::Paused {
            // The resumed run delivers everything, so that the model reads nothing twice.
            let output = output::fit(self.run, transcript, self.output_chars).0;
            let text = "The run is paused until its calls are approved.".into();
            return Rendered {
                text,
                output,
                has_retained: false,
                left_out: Vec::new(),
                names_ids: false,
            };
        }
        let is_silent =
            media.is_empty() && transcript.items().all(|(_, item)| item.trim().is_empty());
        let ledger = (self.is_script && !self.calls.is_empty() && self.needs_ledger(is_silent))
            .then(|| ledger::write(self));
        let mut notes: Vec<String> = self
            .notes(is_silent)
            .into_iter()
            .chain(ledger.clone())
            .collect();

        if self.is_for_a_person {
            let entries: Vec<&str> = retained.values().flatten().map(|entry| &***entry).collect();
            let context = (!entries.is_empty()).then(|| retained::line("", &entries));
            return Rendered {
                text: context.into_iter().chain(notes).join("\n"),
                output: String::new(),
                has_retained: !entries.is_empty(),
                left_out: Vec::new(),
                names_ids: false,
            };
        }

        // The error and the ledger come first in the budget, then retained context, then output.
        let budget = self.response_chars - FRAME_CHARS;
        let report_room = self
            .report_chars
            .map_or(budget, |chars| budget.min(chars - FRAME_CHARS));
        let note_room = report_room / 2;
        let noted = |notes: &[String]| {
            notes
                .iter()
                .map(|note| clip::length(note) + 1)
                .sum::<usize>()
                .min(note_room)
        };
        let reserve = transcript
            .bytes()
            .min(OUTPUT_RESERVE)
            .min(self.output_chars)
            .min(budget / 4);
        let notice_reserve = if retained.is_empty() {
            0
        } else {
            300.min(note_room - noted(&notes))
        };
        let mut room = budget - noted(&notes) - notice_reserve - reserve;
        let summary = self
            .summary(&notes)
            .filter(|summary| clip::length(summary) <= room / 2);
        let summary = summary.unwrap_or_default();
        room -= clip::length(&summary);
        let (mut entries, mut left_out) = (Vec::new(), Vec::new());
        for (&call, entry) in retained {
            match entry
                .as_ref()
                .and_then(|entry| Some((entry, room.checked_sub(clip::length(entry) + 1)?)))
            {
                Some((entry, left)) => {
                    room = left;
                    entries.push(entry.as_str());
                }
                None => left_out.push(call),
            }
        }
        if left_out.is_empty() {
            room += notice_reserve;
        } else {
            let names: Vec<_> = left_out
                .iter()
                .map(|&n| format!("{}({})", self.calls[n].tool, self.calls[n].args))
                .collect();
            let names = clip::line(&names.join(", "), 200);
            notes.insert(
                notes.len() - ledger.iter().len(),
                format!("Not loaded, for lack of room in response_chars: {names}"),
            );
        }
        let output_room = self
            .output_chars
            .min(room + reserve)
            .min(report_room - noted(&notes));
        let (output, was_cut) = output::fit(self.run, transcript, output_room);

        let notes = fit_notes(&notes, note_room);
        let mut text = match (output.is_empty(), notes.is_empty()) {
            (false, false) => format!("{output}\n{notes}"),
            _ => format!("{output}{notes}"),
        };
        if !entries.is_empty() || retained::resembles_line(&text) {
            let entry_chars: usize = entries.iter().map(|entry| clip::length(entry) + 1).sum();
            let may_be_cut = entry_chars + clip::length(&text) > report_room;
            let summary = if may_be_cut && !entries.is_empty() {
                &summary
            } else {
                ""
            };
            text =
                retained::line(summary, &entries) + if text.is_empty() { "" } else { "\n" } + &text;
        }
        // Some providers refuse a blank text.
        if text.trim().is_empty() {
            text = if media.is_empty() {
                "There is no room for the output."
            } else {
                "See the attached media."
            }
            .into();
        }
        Rendered {
            text,
            output,
            has_retained: !entries.is_empty(),
            left_out,
            names_ids: was_cut || ledger.is_some(),
        }
    }

    /// The error and the id in brief, for a client that cuts the text inside its retained context.
    fn summary(&self, notes: &[String]) -> Option<String> {
        let goes_on = matches!(
            self.ending,
            Ending::Failed(_) | Ending::Cancelled | Ending::Yielded
        );
        if !goes_on || self.report_chars.is_none() || self.undelivered.retained.is_empty() {
            return None;
        }
        let (ending, others) = notes.split_first()?;
        let advice = others
            .iter()
            .flat_map(|note| note.lines())
            .rfind(|line| line.contains("reuse: \""));
        let mut parts = std::iter::once(ending.as_str())
            .chain(advice)
            .map(|part| clip::middle(part, SUMMARY_CHARS));
        Some(retained::ending_member(&parts.join("\n")))
    }

    fn needs_ledger(&self, is_silent: bool) -> bool {
        match self.ending {
            Ending::Yielded | Ending::Paused => false,
            Ending::Failed(_) | Ending::Cancelled => true,
            Ending::Completed | Ending::Terminated => {
                let Remarks {
                    cut_short,
                    unhandled_failure,
                    timers_dropped,
                    ..
                } = self.remarks;
                let repeats_a_failure = self
                    .calls
                    .iter()
                    .any(|call| call.reused && call.status != CallStatus::Done);
                is_silent
                    || self.writes.any_interrupted
                    || repeats_a_failure
                    || unhandled_failure
                    || timers_dropped > 0
                    || cut_short
            }
        }
    }

    fn notes(&self, is_silent: bool) -> Vec<String> {
        let printed_before = self.undelivered.transcript.before > 0;
        let ending = match self.ending {
            Ending::Failed(failure) => Some(failure.to_string()),
            Ending::Cancelled => Some("The run was cancelled.".into()),
            Ending::Yielded => Some(format!(
                "Still running. For the rest, call wait with run: \"{}\".",
                self.run
            )),
            _ if !is_silent => None,
            _ if !self.is_script => self
                .undelivered
                .retained
                .is_empty()
                .then(|| "The tool gave no output.".into()),
            _ if printed_before => Some("The script ended with no more output.".into()),
            _ => Some("The script ended with no output.".into()),
        };
        let mut notes = Vec::from_iter(ending);
        if *self.ending == Ending::Completed {
            let explains = |function: &&UncalledFunction| {
                (is_silent && !printed_before) || (function.uses_tools && self.calls.is_empty())
            };
            let names = self
                .uncalled
                .iter()
                .filter(explains)
                .map(|function| &function.name)
                .join(", ");
            if !names.is_empty() {
                notes.push(format!(
                    "The script defines {}, and never calls it.",
                    clip::line(&names, 200)
                ));
            }
        }
        notes.extend(self.advice.iter().cloned());
        if let Some(call) = self.waits_for {
            notes.push(match self.ending {
                Ending::Yielded => format!("Its next call waits for {call}."),
                _ => format!("Its next call was waiting for {call}."),
            });
        }
        if *self.ending != Ending::Yielded {
            let unmatched = self.unmatched.as_ref();
            notes.extend(unmatched.map(|writes| ledger::unmatched(writes, self.ending)));
            let reused = self
                .calls
                .iter()
                .filter(|call| call.reused && call.status == CallStatus::Done);
            match reused.count() {
                0 => {}
                1 => notes.push("1 call was reused, and did not run again.".into()),
                count => notes.push(format!("{count} calls were reused, and did not run again.")),
            }
            if let Some(seconds @ 1..) = self.clock_jump.map(|jump| jump.as_secs()) {
                notes.push(format!(
                    "After the last reused write the clock jumped {seconds} s, from the earlier run's time to now. \
                    A deadline that the script set before then may have cut its work short."
                ));
            }
        }
        let timers = self.remarks.timers_dropped;
        if timers > 0 && self.ending.is_success() {
            notes.push(format!(
                "Timers do not keep a script running, so {timers} never fired. Await a timer that matters."
            ));
        }
        if self.remarks.store_writes_dropped {
            notes.push("Its writes to the store were dropped.".into());
        }
        let left_out = self.undelivered.media_left_out;
        if left_out > 0 {
            notes.push(format!(
                "Over media_items or media_bytes, so attachments were left out: {left_out}."
            ));
        }
        notes
    }
}

/// Shortens the longest notes in the middle, since an error ends with its place and a ledger with its id.
fn fit_notes(notes: &[String], room: usize) -> String {
    let mut lengths: Vec<usize> = notes.iter().map(|note| clip::length(note)).collect();
    let share = output::fair_share(&mut lengths, room.saturating_sub(notes.len()));
    // Either all fit, or there is room for little but the error.
    if share < SHORTEST_NOTE {
        return clip::end(&notes.join("\n"), room).into_owned();
    }
    notes
        .iter()
        .map(|note| clip::middle(note, share))
        .join("\n")
}

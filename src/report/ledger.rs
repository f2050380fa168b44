//! Tells the model which calls landed, so that it repeats none of them.

use std::fmt::Write;

use super::render::{Draft, Unmatched};
use crate::call::CallStatus;
use crate::clip;
use crate::ending::{Ending, FailureKind};

const ROWS: usize = 20;
/// The most worrying first.
const STATUSES: [CallStatus; 6] = [
    CallStatus::Unknown,
    CallStatus::Failed,
    CallStatus::Denied,
    CallStatus::Done,
    CallStatus::Running,
    CallStatus::NotStarted,
];

fn label(status: CallStatus) -> &'static str {
    match status {
        CallStatus::Unknown => "outcome unknown",
        CallStatus::Failed => "failed",
        CallStatus::Denied => "denied",
        CallStatus::Done => "done",
        CallStatus::Running => "running",
        CallStatus::NotStarted => "not started",
    }
}

pub(super) fn write(draft: &Draft) -> String {
    let Draft {
        calls, recorded, ..
    } = *draft;
    let with_status = |status| (0..calls.len()).filter(move |&index| calls[index].status == status);
    let mut counts = Vec::new();
    for status in STATUSES {
        let count = with_status(status).count();
        if count > 0 {
            counts.push(format!("{count} {}", label(status)));
        }
    }
    let mut text = format!("Calls: {}.", counts.join(", "));

    // Some of each status, the most worrying first, and then whatever comes first.
    let ends = |status| {
        with_status(status)
            .take(3)
            .chain(with_status(status).rev().take(2))
    };
    let mut shown = std::collections::BTreeSet::new();
    for index in STATUSES.into_iter().flat_map(ends).chain(0..calls.len()) {
        if shown.len() == ROWS {
            break;
        }
        shown.insert(index);
    }
    for &index in &shown {
        let call = &calls[index];
        let label = label(call.status);
        let _ = write!(
            text,
            "\n{}. {}({}) {label}",
            index + 1,
            clip::line(&call.tool, 80),
            clip::line(&call.args, 80)
        );
        if call.reused {
            text += if call.error.is_some() {
                " before, and not tried again"
            } else {
                " before, reused"
            };
        }
        let _ = match (&call.error, call.status) {
            (Some(error), _) => write!(text, ": {}", clip::line(error, 100)),
            (None, CallStatus::Done) if recorded && !draft.is_for_a_person => {
                write!(text, ": recall(\"{}\")", call.id)
            }
            _ => Ok(()),
        };
    }
    if shown.len() < calls.len() {
        let _ = write!(
            text,
            "\n({} more are not listed.)",
            calls.len() - shown.len()
        );
    }
    let has_results = with_status(CallStatus::Done).next().is_some();
    if draft.is_for_a_person
        || draft.unmatched.is_some()
        || !(has_results || (recorded && draft.writes.any_unknown))
    {
        return text;
    }
    format!("{text}\n{}", advice(draft))
}

/// How to go on from this run.
fn advice(draft: &Draft) -> String {
    let Draft { run, writes, .. } = *draft;
    if !draft.recorded {
        return "Their results were over record_bytes, and are not kept.".into();
    }
    let mut advice = if writes.any_done {
        let opening = if draft.ending.is_success() {
            "If work remains"
        } else {
            "To go on"
        };
        format!(
            "{opening}, pass reuse: \"{run}\" with the script unchanged up to its last done write. \
            Those calls are answered from this run, and later ones run."
        )
    } else {
        format!("No write is done, so with or without reuse: \"{run}\" every call runs again.")
    };
    if writes.follow_a_failure {
        advice += " A call that had failed before that write only fails again: \
            to try it, send a script for what remains, without reuse.";
    }
    if writes.any_unknown {
        advice += " A write whose outcome is unknown may run twice. \
            With reuse it gets the same random values, such as an idempotency key.";
    }
    advice
}

pub(super) fn unmatched(unmatched: &Unmatched, ending: &Ending) -> String {
    let Unmatched { run, writes } = unmatched;
    let mut text = format!(
        "Nothing new was done. These writes of the run {run} stand, and this script did not get to them:"
    );
    // The last ones show how far that run got.
    let left_out = ROWS / 2..writes.len().saturating_sub(ROWS / 2);
    for (index, (tool, args)) in writes.iter().enumerate() {
        if !left_out.contains(&index) {
            let (tool, args) = (clip::line(tool, 80), clip::line(args, 200));
            let _ = write!(text, "\n- {tool}({args})");
        } else if index == left_out.start {
            let _ = write!(text, "\n({} more are not listed.)", left_out.len());
        }
    }
    match ending {
        Ending::Failed(failure) if failure.kind == FailureKind::Retry => {
            text + "\nWrite a script for only what remains, and send it without reuse."
        }
        _ => format!(
            "{text}\nMend the script and pass reuse: \"{run}\" again, \
            or write one for only what remains and send it without reuse."
        ),
    }
}

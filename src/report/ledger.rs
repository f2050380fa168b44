//! Tells the model which calls landed, so that it repeats none of them.

use std::fmt::Write;

use super::render::{Draft, Unmatched};
use crate::call::CallStatus;
use crate::clip;

const ROWS: usize = 20;
const STATUSES: [(CallStatus, &str); 6] = [
    (CallStatus::Unknown, "outcome unknown"),
    (CallStatus::Failed, "failed"),
    (CallStatus::Denied, "denied"),
    (CallStatus::Done, "done"),
    (CallStatus::Running, "running"),
    (CallStatus::NotStarted, "not started"),
];

pub(super) fn write(draft: &Draft) -> String {
    let Draft {
        run,
        calls,
        recorded,
        ..
    } = *draft;
    let with_status = |status| (0..calls.len()).filter(move |&index| calls[index].status == status);
    let counts = STATUSES.map(|(status, label)| (with_status(status).count(), label));
    let counts: Vec<_> = counts
        .iter()
        .filter(|count| count.0 > 0)
        .map(|(n, label)| format!("{n} {label}"))
        .collect();
    let mut text = format!("Calls: {}.", counts.join(", "));

    // Some of each status, the most worrying first, and then whatever comes first.
    let ends = |status| {
        with_status(status)
            .take(3)
            .chain(with_status(status).rev().take(2))
    };
    let mut shown = std::collections::BTreeSet::new();
    for index in STATUSES
        .into_iter()
        .flat_map(|(status, _)| ends(status))
        .chain(0..calls.len())
    {
        if shown.len() == ROWS {
            break;
        }
        shown.insert(index);
    }
    for &index in &shown {
        let call = &calls[index];
        let label = STATUSES
            .iter()
            .find(|known| known.0 == call.status)
            .map_or("", |known| known.1);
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
            (None, CallStatus::Done) if recorded => write!(text, ": recall(\"{}\")", call.id),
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
    if with_status(CallStatus::Done).next().is_none() || draft.unmatched.is_some() {
        return text;
    }
    let advice = if !recorded {
        "Their results were over record_bytes, and are not kept.".to_owned()
    } else if draft.has_written {
        format!(
            "To go on, pass reuse: \"{run}\" with the script unchanged up to its last done write. \
            Those calls are answered from this run, and later ones run."
        )
    } else {
        format!("No write is done, so with or without reuse: \"{run}\" every call runs again.")
    };
    if recorded && with_status(CallStatus::Unknown).next().is_some() {
        return format!("{text}\n{advice} A call whose outcome is unknown may run twice.");
    }
    format!("{text}\n{advice}")
}

pub(super) fn unmatched(unmatched: &Unmatched) -> String {
    let Unmatched { run, writes } = unmatched;
    let mut text = format!(
        "Nothing new was done. These writes of the run {run} stand, and this script did not get to them:"
    );
    for (tool, args) in writes.iter().take(ROWS) {
        let _ = write!(
            text,
            "\n- {}({})",
            clip::line(tool, 80),
            clip::line(args, 200)
        );
    }
    if writes.len() > ROWS {
        let _ = write!(text, "\n({} more are not listed.)", writes.len() - ROWS);
    }
    text + "\nWrite a script for only what remains, and send it without reuse."
}

//! Tells the model which calls landed, so that it repeats none of them.

use std::fmt::Write;

use crate::call::{CallStatus, CallSummary};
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

/// `recorded` says whether the results were kept for `recall` and `reuse`.
pub(super) fn write(run: &str, calls: &[CallSummary], recorded: bool) -> String {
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
    if with_status(CallStatus::Done).next().is_some() {
        let _ = match recorded {
            true => write!(
                text,
                "\nTo run again without repeating the calls that are done, pass reuse: \"{run}\"."
            ),
            false => write!(
                text,
                "\nTheir results were over record_bytes, and are not kept."
            ),
        };
    }
    text
}

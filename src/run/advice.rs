//! What a report tells the model of its calls, so that its next script is better.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;

use super::calls::CallRow;
use crate::catalog::ResultType;
use crate::catalog::TOOL_SEARCH;
use crate::clip;
use crate::record::CallOutcome;

/// For how many tools types are shown, and from how many results of each.
const TOOLS: usize = 5;
const RESULTS: usize = 4;
/// A shorter wait is not worth the model's reading.
const NOTED_WAIT: Duration = Duration::from_millis(1500);

/// The types of the latest results, since a script that fails has often guessed one wrongly.
pub(super) fn result_types(calls: &[CallRow]) -> Option<String> {
    let results = calls.iter().rev().filter_map(|call| match call.outcome() {
        Some(CallOutcome::Done(success)) => Some((call.entry().tool.name(), &success.value)),
        _ => None,
    });
    let tools = results
        .clone()
        .map(|(tool, _)| tool)
        .filter(|tool| *tool != TOOL_SEARCH);
    let mut lines = Vec::new();
    for tool in tools.unique().take(TOOLS) {
        let mut seen = ResultType::default();
        for (_, value) in results
            .clone()
            .filter(|(name, _)| *name == tool)
            .take(RESULTS)
        {
            seen.add(value);
        }
        let tool = clip::line(tool, 80);
        lines.push(match seen.text() {
            Some(data) if seen.is_mcp => format!("{tool}: .json() is {data}"),
            Some(data) => format!("{tool}: {data}"),
            None => format!("{tool}: .output is text, not JSON"),
        });
    }
    (!lines.is_empty()).then(|| format!("The results were:\n- {}", lines.iter().rev().join("\n- ")))
}

/// Says so if calls that were made together ran one at a time only because nobody knows whether
/// they write.
pub(super) fn needless_waits(calls: &[CallRow]) -> Option<String> {
    let mut last_end = HashMap::new();
    let (mut tools, mut lost) = (Vec::new(), Duration::ZERO);
    for call in calls
        .iter()
        .filter(|call| call.entry().tool.is_exclusive_by_default())
    {
        let Some((started, ended)) = call.started().zip(call.ended()) else {
            continue;
        };
        let earlier = last_end.insert(call.entry().group, ended);
        if earlier.is_some_and(|earlier| call.queued() < earlier) {
            lost += ended.saturating_sub(started);
            tools.push(call.entry().tool.name());
        }
    }
    (lost >= NOTED_WAIT).then(|| {
        format!(
            "Calls of {} ran one at a time, which cost {:.0} s, since they have no readOnlyHint. \
            If they only read, the user can set \"read_only\": true for them in toolscript's configuration.",
            clip::line(&tools.iter().unique().join(", "), 200),
            lost.as_secs_f64()
        )
    })
}

//! Judges a script's outline, so that a script that can only fail does so before its first write.

use std::collections::HashSet;

use crate::catalog::View;
use crate::ending::{Failure, FailureKind};
use crate::protocol::{Outline, Thrown, ToolUse, UndefinedName};
use crate::report::failure;

/// How many mistakes are explained. Each explanation reads the whole source.
const MISTAKES: usize = 100;

enum CheckedUse<'a> {
    Tool(&'a ToolUse),
    Name(&'a UndefinedName),
}

pub(super) fn check(outline: &Outline, source: &str, view: &View) -> Result<(), Failure> {
    let tools = outline
        .tools
        .iter()
        .map(|tool| (tool.offset, CheckedUse::Tool(tool)));
    let names = outline
        .names
        .iter()
        .map(|name| (name.offset, CheckedUse::Name(name)));
    let mut candidates: Vec<_> = tools.chain(names).collect();
    candidates.sort_by_key(|(offset, _)| *offset);

    // A missing tool, and a signature, are each shown once.
    let mut explained = HashSet::new();
    let found = candidates.into_iter().filter_map(|(offset, candidate)| {
        let message = match candidate {
            CheckedUse::Name(name) => format!("ReferenceError: {} is not defined", name.name),
            CheckedUse::Tool(tool) => {
                let mistake = mistake_in(tool, view, !explained.contains(&tool.name))?;
                explained.insert(&tool.name);
                mistake
            }
        };
        let thrown = Thrown {
            message,
            offset: Some(offset),
            call_unawaited: false,
        };
        Some(failure::of_script(
            FailureKind::Check,
            &thrown,
            source,
            |name| view.resolve(name).is_ok(),
        ))
    });
    let mut mistakes: Vec<Failure> = found.take(MISTAKES + 1).collect();
    let count = match mistakes.len() {
        0 => return Ok(()),
        1 => "a mistake".to_owned(),
        count if count > MISTAKES => format!("over {MISTAKES} mistakes"),
        count => format!("{count} mistakes"),
    };
    mistakes.truncate(MISTAKES);
    let message =
        format!("CheckError: the script has {count}, so it was stopped before its first write.");
    Err(Failure {
        mistakes: mistakes.into(),
        ..Failure::new(FailureKind::Check, message)
    })
}

fn mistake_in(tool: &ToolUse, view: &View, is_first: bool) -> Option<String> {
    let Some(entry) = view
        .get(&tool.name)
        .filter(|entry| entry.tool.traits().is_nested())
    else {
        if !is_first {
            return None;
        }
        return view
            .resolve(&tool.name)
            .err()
            .map(|why| format!("Error: {why}"));
    };
    let sketch = serde_json::from_str(tool.args.as_ref()?).ok()?;
    let refusal = entry.check_sketch(sketch, is_first).err()?;
    Some(format!("ToolError: {refusal}"))
}

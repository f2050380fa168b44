//! A script's error, with its place in the source and a hint for the common mistakes.

use crate::clip;
use crate::ending::{Failure, FailureKind, Position};
use crate::fence::{self, Fence};
use crate::protocol::Thrown;

const MESSAGE_CHARS: usize = 4000;
/// A `ToolError` may carry a whole signature.
const TOOL_MESSAGE_CHARS: usize = 12_000;
const EXCERPT_CHARS: usize = 160;

const SHELL: &str =
    "exec takes JavaScript, not shell text. To run a command, call a tool: await tools.name({…}).";
const PYTHON: &str = "exec takes JavaScript, not Python. Print with text(…).";
const MODULES: &str = "A script has no modules and no Node or Deno APIs. Use tools.* for files, processes and the like.";
const NETWORK: &str = "A script has no network. Use a tool that fetches: see ALL_TOOLS.";
const TEMPLATE: &str = "JavaScript reads ${…} and backticks in a template as its own. Pass shell text and patches \
    in the `inputs` of exec, and use inputs.name.";
const AWAIT: &str = "A tool call gives a promise. An await may be missing before tools.….";
const ASYNC: &str = "await needs the function around it to be async.";
const TOOL_PREFIX: &str = "Tools are members of `tools`: await tools.name({…}).";
const HASH: &str = "For a hash: Buffer.from(await crypto.subtle.digest(\"SHA-256\", Buffer.from(text))).toString(\"hex\"). \
    There is no other cryptography.";
const INTL: &str = "That part of Intl is not supported. There are Collator, DateTimeFormat, NumberFormat, ListFormat, \
    PluralRules and RelativeTimeFormat, for en-US and en-GB.";
const ABORT: &str =
    "There is no AbortController. For a time limit, pass the call and a timer to Promise.race.";
const WEB: &str = "That web API is not in scripts. There are URL, TextEncoder, TextDecoder, Buffer, atob, btoa and structuredClone.";
const MARKUP: &str = "There is no DOM or XML parser. Use regular expressions, or a tool.";
const FEATURE: &str = "The host has built toolscript without the feature that gives this.";
const PATCH: &str = "exec takes JavaScript, not a patch. Put the patch in the `inputs` of exec, and pass it to a tool.";
const PROSE: &str = "Send only the script, with no text around it.";
const SLEEP: &str = "To wait: await new Promise(done => setTimeout(done, ms)).";
const GENERIC: &str =
    "f<T>(x) is also valid JavaScript, as two comparisons. Leave the type argument out.";
const SHADOWED: &str =
    "The script's own `text` hides text(…). Rename it, or print with console.log(…).";

/// Every hint, so that a failure can be read back from JSON.
pub(crate) const HINTS: [&str; 19] = [
    SHELL,
    PYTHON,
    MODULES,
    NETWORK,
    TEMPLATE,
    AWAIT,
    ASYNC,
    TOOL_PREFIX,
    HASH,
    INTL,
    ABORT,
    WEB,
    MARKUP,
    FEATURE,
    PATCH,
    PROSE,
    SLEEP,
    GENERIC,
    SHADOWED,
];

const COMMANDS: &str = "apt awk bash cargo cat cd chmod cp curl diff docker echo find gh git go grep head kubectl ls make \
    mkdir mv node npm npx pip pnpm printf pwd pytest python python3 rg rm sed set sh sudo tail touch uv wc wget which yarn";

/// `is_tool` says whether a name is a tool's.
pub(crate) fn of_script(
    kind: FailureKind,
    thrown: &Thrown,
    source: &str,
    is_tool: impl Fn(&str) -> bool,
) -> Failure {
    let room = if thrown.message.starts_with("ToolError") {
        TOOL_MESSAGE_CHARS
    } else {
        MESSAGE_CHARS
    };
    Failure {
        position: thrown.offset.map(|offset| position(source, offset)),
        hint: hint(kind, thrown, source, is_tool),
        ..Failure::new(kind, clip::middle(&thrown.message, room))
    }
}

fn position(source: &str, offset: usize) -> Position {
    let (before, after) =
        source.split_at(source.floor_char_boundary(offset.min(source.trim_end().len())));
    let left = before
        .rsplit('\n')
        .next()
        .unwrap_or_default()
        .trim_start_matches('\u{feff}');
    let right = after.split('\n').next().unwrap_or_default().trim_end();
    let shown = clip::tail(
        left.trim_start(),
        EXCERPT_CHARS - clip::length(right).min(EXCERPT_CHARS / 2),
    );
    let ellipsis = if shown.len() < left.trim_start().len() {
        "…"
    } else {
        ""
    };
    let excerpt = format!(
        "{ellipsis}{shown}{}",
        clip::end(right, EXCERPT_CHARS - clip::length(shown))
    );
    Position {
        line: before.matches('\n').count() + 1,
        column: clip::length(left) + 1,
        excerpt: clip::line(&excerpt, usize::MAX),
    }
}

/// What a fence or a `#!` line says that the script is written in.
fn stated_language(source: &str) -> Option<&str> {
    let source = source.trim_start_matches('\u{feff}').trim_start();
    if let Some(fence) = Fence::opening(source) {
        return Some(fence.language());
    }
    let interpreter = source.lines().next()?.strip_prefix("#!")?;
    interpreter.trim_end().rsplit(['/', ' ']).next()
}

fn hint(
    kind: FailureKind,
    thrown: &Thrown,
    source: &str,
    is_tool: impl Fn(&str) -> bool,
) -> Option<&'static str> {
    let message = thrown.message.as_str();
    let undefined = message
        .strip_prefix("ReferenceError: ")
        .and_then(|rest| rest.split_once(" is not defined"));
    let undefined = undefined.map(|(name, _)| name);
    let uncallable = message
        .strip_prefix("TypeError: ")
        .and_then(|rest| rest.strip_suffix(" is not a function"));
    let is_code = |line: &&str| {
        !line.is_empty() && !fence::starts_with_marks(line) && !line.starts_with(['#', '/'])
    };
    let first_line = source
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .find(is_code)
        .unwrap_or_default();
    let first_word = first_line.split([' ', ';']).next().unwrap_or_default();
    let unparsed = kind == FailureKind::Syntax;
    let before = &source[..source.floor_char_boundary(thrown.offset.unwrap_or(0))];
    let in_substitution = before
        .rfind("${")
        .is_some_and(|start| !before[start..].contains(['}', '\n']));
    let after = &source[before.len()..];
    let language = stated_language(source).unwrap_or_default();
    let is_command = COMMANDS
        .split_whitespace()
        .any(|command| command == first_word)
        || first_word.starts_with("./");
    let is_python = ["def", "from", "import"].contains(&first_word)
        || ["for", "if", "while", "with"].contains(&first_word) && first_line.ends_with(':');
    let has_foreign_text = ["*** Begin Patch", "cmd", "command", "; do "]
        .iter()
        .any(|sign| source.contains(sign));
    let line = format!(
        "{}{}",
        before.rsplit('\n').next().unwrap_or_default(),
        after.lines().next().unwrap_or_default()
    );
    Some(match undefined {
        _ if unparsed && ["bash", "sh", "shell", "zsh"].contains(&language) => SHELL,
        _ if unparsed && language.starts_with("py") => PYTHON,
        Some("require" | "process" | "module" | "Deno" | "Bun" | "fs" | "path" | "__dirname") => {
            MODULES
        }
        Some("fetch" | "XMLHttpRequest" | "WebSocket") => NETWORK,
        Some("AbortController" | "AbortSignal") => ABORT,
        Some(
            "Blob"
            | "File"
            | "FormData"
            | "Headers"
            | "Request"
            | "Response"
            | "ReadableStream"
            | "CompressionStream"
            | "DecompressionStream"
            | "EventTarget"
            | "localStorage"
            | "navigator"
            | "window",
        ) => WEB,
        Some("document" | "DOMParser") => MARKUP,
        Some("URL" | "URLSearchParams" | "Intl") => FEATURE,
        _ if uncallable.is_some_and(|callee| callee.starts_with("crypto.")) => HASH,
        _ if uncallable.is_some_and(|callee| {
            ["Intl.", ".formatRange", ".formatToParts"]
                .iter()
                .any(|sign| callee.contains(sign))
        }) =>
        {
            INTL
        }
        Some("print" | "True" | "False" | "None") => PYTHON,
        Some("sleep" | "delay" | "setImmediate") => SLEEP,
        Some("await") => ASYNC,
        Some(name) if in_substitution && (has_foreign_text || name == name.to_uppercase()) => {
            TEMPLATE
        }
        Some(name) if before.ends_with('<') && line.contains(&format!("<{name}>(")) => GENERIC,
        _ if (unparsed || undefined == Some(first_word)) && is_command => SHELL,
        Some(name) if name == "functions" || is_tool(name) => TOOL_PREFIX,
        _ if message.contains("cannot import modules")
            || message.contains("could not load module") =>
        {
            MODULES
        }
        _ if unparsed && is_python => PYTHON,
        _ if unparsed && first_line.starts_with("*** Begin Patch") => PATCH,
        _ if unparsed && fence::has_prose_around(source) => PROSE,
        _ if uncallable
            .is_some_and(|callees| callees.split(" or ").any(|callee| callee == "text")) =>
        {
            SHADOWED
        }
        _ if unparsed && (in_substitution || before.trim_end_matches('\\').ends_with('`')) => {
            TEMPLATE
        }
        _ if unparsed && message.contains("await") => ASYNC,
        _ if thrown.call_unawaited
            && (message.starts_with("TypeError") || message.starts_with("SyntaxError")) =>
        {
            AWAIT
        }
        _ => return None,
    })
}

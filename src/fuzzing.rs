//! Ways in for `cargo fuzz` to what the crate parses itself. Built only with `--cfg fuzzing`.

use std::sync::LazyLock;

use crate::catalog::Catalog;
use crate::ending::{Ending, FailureKind};
use crate::protocol::{self, Frames, FromWorker, Thrown};
use crate::record::Undelivered;
use crate::report::{Draft, Retained, failure};
use crate::{Checkpoint, Limits, Runtime, Step, Tool};

/// Prepares a script, and places an error in it.
pub fn source(text: &str) {
    let thrown = match crate::engine::prepare(text, |_| None, |_| false) {
        Ok(script) => {
            let trace = format!("at f (script:{}:{})", 1 + text.len() % 3, text.len() % 40);
            script.stack(&trace);
            let offset = script.frames(&trace).next().map(|frame| frame.1);
            Thrown {
                message: "ReferenceError: a is not defined".into(),
                offset,
                call_unawaited: false,
            }
        }
        Err(thrown) => thrown,
    };
    failure::of_script(FailureKind::Syntax, &thrown, text, |_| false);
}

/// Reads bytes as a worker's messages.
pub fn frames(bytes: &[u8]) {
    let mut frames = Frames::new(1 << 16);
    frames.received.extend_from_slice(bytes);
    while let Ok(Some(frame)) = frames.next() {
        let _ = protocol::decode::<FromWorker>(&frame);
    }
}

/// Renders a schema, and checks the schema itself against it.
pub fn schema(json: &str) {
    let Ok(schema) = serde_json::from_str::<serde_json::Value>(json) else {
        return;
    };
    let catalog = Catalog::new(vec![Tool::declared("t", json, schema.clone())], None).unwrap();
    let view = crate::catalog::View {
        catalog: catalog.into(),
        scope: Default::default(),
        own: None,
    };
    view.rank(json, 1);
    let entry = view.get("t").unwrap();
    let allocator = oxc::allocator::Allocator::default();
    let parsed =
        oxc::parser::Parser::new(&allocator, entry.signature(), oxc::span::SourceType::ts())
            .parse();
    assert!(parsed.diagnostics.is_empty(), "{}", entry.signature());
    let _ = entry.check_sketch(schema.clone(), true);
    let _ = entry.check(schema, crate::catalog::Unlisted::Refused);
}

/// Prints items, which must neither be read back as retained context nor pass the budgets.
pub fn first_line(text: &str) {
    let mut undelivered = Undelivered::default();
    text.split('|')
        .for_each(|item| undelivered.transcript.push(item.into()));
    let (output_chars, response_chars) = (text.len() * 7 % 900, 100 + text.len() * 13 % 900);
    let draft = Draft {
        is_for_a_person: false,
        run: "0123456789abcdef0123",
        ending: &Ending::Completed,
        undelivered: &undelivered,
        calls: &[],
        is_script: true,
        recorded: true,
        writes: Default::default(),
        clock_jump: None,
        unmatched: None,
        remarks: Default::default(),
        advice: Vec::new(),
        uncalled: &[],
        waits_for: None,
        output_chars,
        response_chars,
        report_chars: None,
    };
    let rendered = draft.render();
    assert!(Retained::read(&rendered.text).is_empty());
    assert!(
        rendered.output.chars().count() <= output_chars
            && rendered.text.chars().count() <= response_chars
    );
}

/// Reads a journal, a line for each entry, and runs what it restores until that has to wait.
pub fn journal(text: &str) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let tool = |name| Tool::stepped(name, "", serde_json::json!({ "type": "object" }));
        let edit = tool("edit")
            .exclusive()
            .with_traits(|traits| traits.needs_approval = true);
        let limits = Limits {
            cpu_ms: 100,
            wall_ms: 300,
            grace_ms: 10,
            ..Limits::default()
        };
        let tools = [tool("read"), tool("skill"), tool("finish").terminal(), edit];
        Runtime::builder()
            .limits(limits)
            .tools(tools)
            .build()
            .unwrap()
    });
    static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    });

    if let Ok(checkpoint) = Checkpoint::from_json(text) {
        assert!(Checkpoint::from_json(&checkpoint.to_json()).is_ok());
    }
    let entries = text
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok());
    let Ok(mut run) = RUNTIME.session().restore(entries) else {
        return;
    };
    run.outstanding();
    TOKIO.block_on(async { while !matches!(run.next().await, Step::Idle | Step::Done(_)) {} });
    let _ = run.take_entries();
}

/// Reads a configuration file. One that names an `envFile` would have us read any file at all.
#[cfg(feature = "mcp")]
pub fn config(text: &str) {
    if !text.contains("envFile") {
        let _ = crate::mcp::Config::parse(text);
    }
}

#[cfg(feature = "mcp")]
pub use crate::mcp::fuzz_message as message;

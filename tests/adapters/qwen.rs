//! Qwen Code's two modes, against a stand-in program.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use toolscript::qwen::{Conversation, Error, EventKind, Qwen, Task};
use toolscript::{Approval, CancellationToken, Runtime, SessionBuilder, Tool};

use crate::checks::{assert_has, eventually};
use crate::{TOOLSCRIPT, is_alive};

const DONE: &str = "tools.finish({status: 'done'})";

fn qwen(role: &str) -> Qwen {
    Qwen::new()
        .program(std::env::current_exe().unwrap())
        .env("STAND_IN", role)
}

fn sessions() -> SessionBuilder {
    let last = Tool::new("last", "", |_: Value, _| async { Ok(true) }).terminal();
    Runtime::builder()
        .tool(last)
        .build()
        .unwrap()
        .session_builder()
}

#[tokio::test]
async fn options_become_flags_and_the_settings_are_removed() {
    let qwen = qwen("task")
        .yolo()
        .env("no_proxy", "intranet")
        .option("model", "any/thing")
        .server("extra", "program", &["a"], &[("K", "v")]);
    let task = Task::new(format!("-1; {DONE}"))
        .option("--debug", true)
        .option("add-dir", json!(["a b", "-y"]))
        .option("n", 2);
    let transcript = qwen.run(sessions().allow(["nothing"]), task).await.unwrap();
    let seen: Value = serde_json::from_str(&transcript.stdout).unwrap();
    assert_eq!(
        seen["args"],
        json!([
            "--yolo",
            "--model=any/thing",
            "--debug",
            "--add-dir=a b",
            "--add-dir=-y",
            "--n=2",
            format!("--prompt=-1; {DONE}")
        ])
    );
    assert_eq!(
        (
            &seen["settings"]["mcpServers"]["extra"]["env"]["K"],
            transcript.stderr.as_str()
        ),
        (&json!("v"), "grumble\n")
    );
    assert_eq!(seen["direct"], "intranet,127.0.0.1");
    assert!(!std::path::Path::new(seen["path"].as_str().unwrap()).exists());
}

#[test]
fn the_administrator_s_settings_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let system = folder.path().join("settings.json");
    std::fs::write(
        &system,
        "\u{feff}{ // policy\n\"tools\": {\"exclude\": [\"x\"]}, \"mcpServers\": {\"theirs\": {}} }",
    )
    .unwrap();
    // Set by a wrapper, since the command itself must not stand in.
    let program = folder.path().join("qwen");
    crate::write_program(
        &program,
        &format!(
            "STAND_IN=task exec {:?} \"$@\"",
            std::env::current_exe().unwrap()
        ),
    );
    let mut command = std::process::Command::new(TOOLSCRIPT);
    let (code, stdout, _) = crate::cli::output(
        command
            .args(["qwen", "--yolo", DONE, "--program"])
            .arg(program)
            .env("QWEN_CODE_SYSTEM_SETTINGS_PATH", &system),
    );
    let seen: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (code, &seen["args"], &seen["settings"]["tools"]),
        (
            0,
            &json!(["--yolo", "-p", DONE]),
            &json!({ "exclude": ["x"] })
        )
    );
    assert!(
        seen["settings"]["mcpServers"]["theirs"].is_object()
            && seen["defaults"] == json!(folder.path().join("system-defaults.json"))
    );
}

#[tokio::test]
async fn one_bad_option_refuses_the_whole_batch() {
    // Had anything started, the error would be that the program is missing.
    let qwen = Qwen::new().program("no-such-program");
    for key in [
        "prompt",
        "-p",
        "--yolo",
        "no-yolo",
        "Y",
        "approvalMode",
        "approval_mode",
        "a b",
        "a=b",
        "-dy",
        "",
        "a.b",
    ] {
        let batch = vec![Task::new("fine"), Task::new("bad").option(key, true)];
        assert!(
            matches!(
                qwen.clone().yolo().run_all(sessions(), batch).await,
                Err(Error::Refused(_))
            ),
            "{key}"
        );
    }
    for refused in [
        qwen.clone(),
        qwen.clone()
            .yolo()
            .env("QWEN_CODE_SYSTEM_SETTINGS_PATH", "x"),
    ] {
        assert!(matches!(
            refused.run(sessions(), Task::new("fine")).await,
            Err(Error::Refused(_))
        ));
    }
    assert_has(
        &qwen
            .yolo()
            .run(sessions(), Task::new("fine"))
            .await
            .unwrap_err()
            .to_string(),
        &["cannot start no-such-program"],
    );
}

#[tokio::test]
async fn a_task_fails_without_finish_and_leaves_no_process() {
    let (hang, token) = (
        "new Promise(r => setTimeout(r, 6e4))",
        CancellationToken::new(),
    );
    let cancelling = token.clone();
    let sessions = sessions().tool(Tool::new("cancel", "", move |_: Value, _| {
        cancelling.cancel();
        async { Ok(()) }
    }));
    for (task, seconds, why) in [
        (Task::new("1"), 60, "without calling finish"),
        (
            Task::new("tools.finish({status: 'blocked', summary: 'no key'})"),
            60,
            "blocked: no key",
        ),
        (Task::new(hang), 2, "silent"),
        (
            Task::new(format!("tools.cancel(); {hang}")).cancel_on(token),
            60,
            "cancelled",
        ),
    ] {
        let qwen = qwen("task")
            .yolo()
            .silence_timeout(Duration::from_secs(seconds));
        let Err(Error::Unfinished {
            message,
            transcript,
        }) = qwen.run(sessions.as_ref().unwrap().clone(), task).await
        else {
            panic!("{why}")
        };
        assert_has(&message, &[why, "grumble"]);
        assert!(!is_alive(
            &serde_json::from_str::<Value>(&transcript.stdout).unwrap()["pid"].to_string()
        ));
    }
}

#[tokio::test]
async fn as_a_tool_it_is_direct_and_needs_approval() {
    let runtime = Runtime::builder()
        .tool(qwen("task").yolo().tool("qwen-code", sessions()).unwrap())
        .build()
        .unwrap();
    let args = json!({ "tasks": [{ "prompt": DONE }, { "prompt": "1" }] });
    assert_has(
        runtime
            .session()
            .call("qwen-code", args.clone())
            .await
            .text(),
        &["denied"],
    );
    let approving = runtime
        .session_builder()
        .approve(|_, _| async { Approval::Allow })
        .build();
    let results: Value =
        serde_json::from_str(approving.call("qwen-code", args).await.text()).unwrap();
    assert_eq!(
        [&results[0]["status"], &results[1]["status"]],
        ["done", "failed"]
    );
}

async fn turn(conversation: &mut Conversation, message: &str) -> Result<Vec<String>, Error> {
    let told = conversation.turn(message).try_filter_map(|event| {
        assert!(event.session_id.is_some());
        std::future::ready(Ok(match event.kind {
            EventKind::Started => Some("started".into()),
            EventKind::Report(report) => Some(format!("report {}", report.output())),
            EventKind::Result { outcome, usage } => Some(
                outcome.map_or_else(|error| error, |_| format!("ok {}", usage["input_tokens"])),
            ),
            _ => None,
        }))
    });
    told.try_collect().await
}

#[tokio::test]
async fn turns_share_a_process_and_only_closed_fences_in_the_text_are_run() {
    let mut conversation = qwen("conversation").converse(sessions().build()).unwrap();
    let message = "é\n```exec\n6 * 7\n```\n> ```exec\n> 1\n> ```\n\n```js\n2\n```\n```exec\n3";
    assert_eq!(
        turn(&mut conversation, message).await.unwrap(),
        ["started", "ok 7", "report 42", "ok 7"]
    );
    assert_eq!(turn(&mut conversation, "object").await.unwrap(), ["bad"]);
    assert_eq!(turn(&mut conversation, "string").await.unwrap(), ["worse"]);
    assert_eq!(
        turn(&mut conversation, "surrogate").await.unwrap(),
        ["a\u{fffd}"]
    );
    let terminal = "```exec\ntext(1); tools.last()\n```\n```exec\n2\n```";
    assert_eq!(
        turn(&mut conversation, terminal).await.unwrap(),
        ["ok 7", "report 1"]
    );
    let pid = conversation.session_id().unwrap().to_owned();
    assert!(is_alive(&pid));
    conversation.close().await;
    assert!(!is_alive(&pid));
}

#[tokio::test]
async fn a_conversation_reports_an_exit_silence_endless_rounds_and_cancellation() {
    let start = || {
        qwen("conversation")
            .max_rounds(2)
            .silence_timeout(Duration::from_secs(2))
            .converse(sessions().build())
            .unwrap()
    };
    let quine = "````exec\nconst f = () => '````exec\\nconst f = ' + f + '; f()\\n````'; f()\n````";
    for (message, parts) in [
        ("exit", ["status: 3", "heard exit"]),
        ("orphan", ["status: 4", "heard orphan"]),
        ("silence", ["silent", "heard silence"]),
        (quine, ["after 2 rounds", ""]),
    ] {
        assert_has(
            &turn(&mut start(), message).await.unwrap_err().to_string(),
            &parts,
        );
    }
    let mut conversation = start();
    let pid = conversation
        .turn("hello")
        .next()
        .await
        .unwrap()
        .unwrap()
        .session_id
        .unwrap();
    eventually(|| !is_alive(&pid)).await;
    assert_has(
        &turn(&mut conversation, "again")
            .await
            .unwrap_err()
            .to_string(),
        &["cancelled"],
    );
}

#[tokio::test]
async fn waiting_for_a_call_is_not_silence() {
    let slow = Tool::new("slow", "", |_: Value, _| async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        Ok(())
    });
    let qwen = qwen("task").yolo().silence_timeout(Duration::from_secs(2));
    qwen.run(
        sessions().tool(slow).unwrap(),
        Task::new(format!("await tools.slow(); {DONE}")),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn a_setting_that_hides_our_tool_is_named_and_nothing_starts() {
    let folder = tempfile::tempdir().unwrap();
    let qwen = qwen("task")
        .yolo()
        .env("QWEN_HOME", folder.path().to_str().unwrap());
    let run = async |settings: Value, task: Task| {
        std::fs::write(folder.path().join("settings.json"), settings.to_string()).unwrap();
        qwen.run(sessions(), task).await
    };
    for (section, key, pattern) in [
        ("mcp", "allowed", "github"),
        ("mcp", "excluded", "tool*"),
        ("permissions", "deny", "mcp__toolscript"),
        ("tools", "disabled", "mcp__toolscript__exec"),
    ] {
        let Err(Error::Refused(why)) =
            run(json!({ section: { key: [pattern] } }), Task::new(DONE)).await
        else {
            panic!("{key} was not refused")
        };
        assert_has(&why, &[&format!("{section}.{key} in "), "settings.json"]);
    }
    let task = Task::new(DONE).option("allowed-mcp-server-names", "github,toolscript");
    run(json!({ "mcp": { "allowed": ["github"] } }), task)
        .await
        .unwrap();
}

#[tokio::test]
async fn as_a_tool_it_keeps_the_options_that_the_host_has_set() {
    let tool = qwen("task")
        .yolo()
        .option("sandbox", true)
        .tool("qwen", sessions());
    let runtime = Runtime::builder().tool(tool.unwrap()).build().unwrap();
    let session = runtime
        .session_builder()
        .approve(async |_, _| Approval::Allow)
        .build();
    for name in ["sandbox", "--no-Sandbox", "s"] {
        let args = json!({ "tasks": [{ "prompt": DONE, "options": { name: false } }] });
        assert_has(
            session.call("qwen", args).await.text(),
            &["could replace one that the host has set"],
        );
    }
}

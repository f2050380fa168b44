//! Worker processes, seen from outside.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;
use toolscript::{Isolation, Output, Runtime, Session, Tool};

use crate::checks::{assert_has, eventually};
use crate::{TOOLSCRIPT, is_alive, signal};

fn read(pid: &str, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn children(pid: u32) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

/// The workers that were started from `program`, which tells them from those of other tests.
fn workers(program: &Path) -> Vec<String> {
    let is_ours =
        |pid: &String| read(pid, "cmdline").trim_end_matches('\0') == program.to_str().unwrap();
    children(std::process::id())
        .into_iter()
        .filter(is_ours)
        .collect()
}

/// A session whose `kill` tool kills its workers.
fn session(folder: &tempfile::TempDir) -> (Session, std::path::PathBuf) {
    let program = folder.path().join("worker");
    std::os::unix::fs::symlink(TOOLSCRIPT, &program).unwrap();
    let victim = program.clone();
    let kill = Tool::raw("kill", "", json!({}), move |_, _| {
        workers(&victim).iter().for_each(|pid| signal("KILL", pid));
        std::future::ready(Ok(Output::new(())))
    });
    (
        Runtime::builder()
            .tool(kill)
            .isolation(Isolation::Program(program.clone()))
            .build()
            .unwrap()
            .session(),
        program,
    )
}

#[tokio::test]
async fn a_worker_is_confined() {
    let folder = tempfile::tempdir().unwrap();
    let (session, program) = session(&folder);
    // Enough at once that some are copies of the template, which is the one process that runs nothing.
    let runs = futures::future::join_all(
        (0..12).map(|_| session.exec("new Promise(r => setTimeout(r, 1500, 1))")),
    )
    .await;
    assert!(runs.iter().all(|report| report.text() == "1"));
    let (template, workers): (Vec<_>, Vec<_>) = workers(&program)
        .into_iter()
        .partition(|pid| read(pid, "comm") == "toolscript-fork\n");
    assert_eq!((template.len(), workers.len()), (1, 12));
    workers.iter().for_each(|pid| assert_confined(pid));
}

fn assert_confined(pid: &str) {
    assert_has(&read(pid, "status"), &["Seccomp:\t2", "NoNewPrivs:\t1"]);
    let limits = read(pid, "limits")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(limits.contains("core file size 0 0") && !limits.contains("data size unlimited"));
    assert!(!read(pid, "environ").contains("CARGO"));
    assert_eq!(
        std::fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .count(),
        2
    );
}

#[tokio::test]
async fn a_death_fails_only_the_run_that_it_interrupts() {
    let folder = tempfile::tempdir().unwrap();
    let (session, program) = session(&folder);
    assert_has(
        session
            .exec("text('kept'); await tools.kill(); text('leak')")
            .await
            .text(),
        &["kept\nWorkerError", "SIGKILL"],
    );
    for _ in 0..3 {
        assert_eq!(session.exec("1").await.text(), "1");
        workers(&program).iter().for_each(|pid| signal("KILL", pid));
    }
}

#[tokio::test]
async fn the_wait_for_a_dead_worker_s_replacement_is_not_the_script_s_time() {
    let folder = tempfile::tempdir().unwrap();
    let (program, slow) = (folder.path().join("worker"), folder.path().join("slow"));
    std::os::unix::fs::symlink(TOOLSCRIPT, &program).unwrap();
    crate::write_program(&slow, &format!("sleep 0.5; exec {}", program.display()));
    let mut limits = toolscript::Limits::default();
    limits.cpu_ms = 200;
    let runtime = Runtime::builder()
        .limits(limits)
        .isolation(Isolation::Program(slow));
    let session = runtime.build().unwrap().session();
    assert_eq!(session.exec("1").await.text(), "1");
    let idle = workers(&program);
    idle.iter().for_each(|pid| signal("STOP", pid));
    let kill = async {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        idle.iter().for_each(|pid| signal("KILL", pid));
    };
    assert_eq!(tokio::join!(session.exec("2"), kill).0.text(), "2");
}

#[tokio::test]
async fn the_pool_shrinks_replaces_a_heavy_worker_and_goes_with_its_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let (session, program) = session(&folder);
    assert_eq!(
        session.exec("'x'.repeat(5e7).length").await.text(),
        "50000000"
    );
    let heavy = workers(&program);
    eventually(|| {
        let now = workers(&program);
        now.len() == 1 && now != heavy
    })
    .await;
    let reports = futures::future::join_all(
        (0..24).map(|_| session.exec("new Promise(r => setTimeout(r, 300, 1))")),
    )
    .await;
    assert!(reports.iter().all(|report| report.text() == "1") && workers(&program).len() > 1);
    eventually(|| workers(&program).len() == 1).await;
    drop(session);
    eventually(|| workers(&program).is_empty()).await;
}

#[tokio::test]
async fn a_worker_that_breaks_the_protocol_fails_its_run() {
    // A call of the hidden tool_call, with `{}`.
    let out_of_scope = "\\0\\0\\0\\17\\0\\11tool_call\\0\\2{}";
    // A timer that does not follow the last, and a count of events that it was never sent.
    let stray_timer = "\\0\\0\\0\\3\\7\\11\\0";
    let false_count = "\\0\\0\\0\\7\\12\\11\\0\\0\\0\\0\\0";
    for (frames, length, why) in [
        ("\\377\\377\\377\\377", 4, "oversized"),
        ("\\0\\0\\0\\1\\177", 5, "garbled message"),
        ("", 1 << 30, "garbled the message queue"),
        (out_of_scope, 19, "out of scope"),
        (stray_timer, 7, "garbled its timers"),
        (false_count, 11, "miscounted"),
    ] {
        // It writes a greeting and the frames at the start of its buffer in the shared memory, and
        // then publishes their length.
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("rogue");
        let script = format!(
            r#"put() {{ printf "$1" | dd of=/proc/$$/fd/1 bs=1 seek=$2 conv=notrunc; }}
            byte() {{ printf '\\%03o' $(($1 & 255)); }}
            ours=${{TOOLSCRIPT_WORKER%% *}}
            put "\0\0\0$(byte $((${{#ours}} + 1)))$(byte ${{#ours}})$ours{frames}" {buffer}
            total=$((${{#ours}} + 5 + {length}))
            put "$(byte $total)\0\0$(byte $((total >> 24)))" 192
            printf x >&0
            read -r _"#,
            buffer = 448 + (128 << 10),
        );
        crate::write_program(&program, &script);
        let hidden = Tool::raw("tool_call", "", json!({}), |_, _| async {
            panic!("it was called")
        });
        let report = Runtime::builder()
            .tool(hidden)
            .isolation(Isolation::Program(program))
            .build()
            .unwrap()
            .session()
            .exec("1")
            .await;
        assert_has(report.text(), &["WorkerError", why]);
    }
}

#[tokio::test]
async fn a_program_that_is_no_worker_of_this_version_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("older");
    // To the real program, this is a host of another version.
    crate::write_program(
        &program,
        &format!("TOOLSCRIPT_WORKER=0.0.$TOOLSCRIPT_WORKER exec {TOOLSCRIPT}"),
    );
    let runtime = Runtime::builder()
        .isolation(Isolation::Program(program))
        .build()
        .unwrap();
    let report = runtime.session().exec("1").await;
    assert_has(
        report.text(),
        &[
            "older did not start as a worker",
            "the same version of toolscript",
        ],
    );
}

#[test]
fn a_stuck_worker_is_killed_while_its_host_s_executor_is_idle() {
    let stuck = "new Array(2 ** 32 - 1).join('')";
    for script in [
        format!("tools.finish(); {stuck}"),
        format!("yield_control(); {stuck}"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("worker");
        std::os::unix::fs::symlink(TOOLSCRIPT, &program).unwrap();
        let finish = Tool::raw("finish", "", json!({}), |_, _| async {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            Ok(Output::new(1))
        });
        let mut limits = toolscript::Limits::default();
        (limits.cpu_ms, limits.yield_ms) = (500, Some(60_000));
        let builder = Runtime::builder().isolation(Isolation::Program(program.clone()));
        let session = builder
            .limits(limits)
            .tool(finish.terminal())
            .build()
            .unwrap()
            .session();
        let executor = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
        };
        let host = executor();
        assert_eq!(host.block_on(session.exec("1")).text(), "1");
        let [worker] = &workers(&program)[..] else {
            panic!("there is not one worker");
        };
        assert!(!host.block_on(session.exec(script)).is_error());
        executor().block_on(eventually(|| !workers(&program).contains(worker)));
    }
}

#[tokio::test]
async fn a_shutdown_leaves_no_worker_even_of_a_run_that_nobody_polls() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("worker");
    std::os::unix::fs::symlink(TOOLSCRIPT, &program).unwrap();
    let builder = Runtime::builder().tool(Tool::stepped("read", "", json!({})));
    let runtime = builder
        .isolation(Isolation::Program(program.clone()))
        .build()
        .unwrap();
    let mut run = runtime
        .session()
        .start(toolscript::Request::script("tools.read(); for (;;) {}"));
    assert!(matches!(run.next().await, toolscript::Step::Call { .. }));
    assert_eq!(runtime.session().exec("1").await.text(), "1");
    assert_eq!(workers(&program).len(), 2);
    runtime.shutdown().await;
    assert_eq!(workers(&program), [""; 0]);
}

#[tokio::test]
async fn a_busy_worker_dies_with_its_host() {
    let mut host = Command::new(TOOLSCRIPT)
        .args(["run", "-e", "new Array(2 ** 32 - 1).join('')"])
        .spawn()
        .unwrap();
    eventually(|| {
        children(host.id())
            .iter()
            .any(|pid| read(pid, "status").contains("Seccomp:\t2"))
    })
    .await;
    let [worker] = children(host.id()).try_into().unwrap();
    host.kill().and_then(|()| host.wait()).unwrap();
    eventually(|| !is_alive(&worker)).await;
}

#[test]
fn a_host_that_is_replaced_on_disk_still_starts_workers() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("host");
    std::fs::hard_link(TOOLSCRIPT, &program).unwrap();
    let mut host = Command::new(&program)
        .arg("run")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::fs::remove_file(&program)
        .and_then(|()| std::fs::write(&program, "something else"))
        .unwrap();
    std::io::Write::write_all(&mut host.stdin.take().unwrap(), b"6 * 7").unwrap();
    assert_eq!(host.wait_with_output().unwrap().stdout, b"42\n");
}

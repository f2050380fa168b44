//! Hosts that the system restricts: few descriptors, small files, no seccomp.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rmcp::ServiceExt;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::TOOLSCRIPT;
use crate::checks::assert_has;
use crate::cli::{folder, output};
use crate::client::{User, exec};

fn under_ulimit(limit: &str) -> Command {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        &format!("ulimit {limit}; exec \"$0\" \"$@\""),
        TOOLSCRIPT,
    ]);
    command
}

#[tokio::test]
async fn with_few_descriptors_runs_wait_for_a_worker() {
    let here = folder(&[("servers.json", r#"{"mcpServers": {}}"#)]);
    for limit in ["-n 20", "-n 48"] {
        let mut serve = tokio::process::Command::from(under_ulimit(limit))
            .args(["serve", "--config", "servers.json"])
            .current_dir(&here)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let pipes = (serve.stdout.take().unwrap(), serve.stdin.take().unwrap());
        let client = User::default().serve(pipes).await.unwrap();
        let runs = (0..60).map(|_| exec(&client, "new Promise(r => setTimeout(r, 30, 1))"));
        assert_eq!(futures::future::join_all(runs).await, ["1"; 60]);
    }
}

#[test]
fn a_limit_on_the_size_of_files_does_not_stop_a_script() {
    let script = "text((await tools.glob({pattern: 'Cargo.toml'}))[0], 'x'.repeat(1e6).length)";
    let (code, stdout, stderr) = output(under_ulimit("-f 0").args(["run", "-e", script]));
    assert_eq!((code, &*stdout), (0, "Cargo.toml 1000000\n"), "{stderr}");
}

#[test]
fn without_seccomp_nothing_runs_until_threads_are_asked_for() {
    let lacking = SeccompFilter::new(
        [(libc::SYS_seccomp, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let lacking: BpfProgram = lacking.unwrap().try_into().unwrap();
    let run = |more: &[&str]| {
        let (mut command, lacking) = (Command::new(TOOLSCRIPT), lacking.clone());
        let restrict = move || seccompiler::apply_filter(&lacking).map_err(std::io::Error::other);
        // SAFETY: it only makes two system calls.
        unsafe { command.pre_exec(restrict) };
        output(command.args(["run", "-e", "6 * 7"]).args(more))
    };
    let (code, stdout, _) = run(&[]);
    assert_eq!(code, 1);
    assert_has(
        &stdout,
        &["could not be confined", "seccomp", "--isolation thread"],
    );
    assert_eq!(run(&["--isolation", "thread"]).1, "42\n");
}

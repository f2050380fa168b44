//! The command line, MCP, ACP and Qwen Code, with stand-ins that need no Node.

#[cfg(feature = "acp")]
mod acp;
mod cli;
mod client;
mod client_limits;
mod config;
mod gateway;
mod http;
#[cfg(unix)]
mod init;
mod inspecting;
mod login;
mod oauth_server;
mod odd_servers;
mod qwen;
mod relaying;
#[cfg(target_os = "linux")]
mod restricted;
mod serve;
mod stand_ins;
#[cfg(target_os = "linux")]
mod workers;

#[path = "../runtime/checks.rs"]
mod checks;

const TOOLSCRIPT: &str = env!("CARGO_BIN_EXE_toolscript");

/// Whether the process runs. One that has ended and waits to be reaped does not.
fn is_alive(pid: &str) -> bool {
    let state = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .unwrap()
        .stdout;
    !matches!(state.trim_ascii().first(), None | Some(b'Z'))
}

fn signal(name: &str, pid: &str) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", "kill -s $0 $1", name, pid])
            .status()
            .unwrap()
            .success()
    );
}

/// Another process writes the file: one that we had open could still be busy in another test's child.
fn write_program(path: &std::path::Path, script: &str) {
    let mut shell = std::process::Command::new("sh");
    assert!(
        shell
            .args([
                "-c",
                "printf '#!/bin/sh\\n%s\\n' \"$0\" > \"$1\" && chmod +x \"$1\"",
                script
            ])
            .arg(path)
            .status()
            .unwrap()
            .success()
    );
}

/// Serves on loopback for the rest of the test, and gives the origin.
async fn serve_http(router: axum::Router) -> String {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    let socket =
        axum::serve::ListenerExt::tap_io(socket, |stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(socket, router).into_future());
    origin
}

//! A host that links only the core, as `check.sh` builds it outside the checkout.

use toolscript::{Limits, Runtime, Tool};

async fn check() {
    let mut limits = Limits::default();
    limits.memory_mb = 8;
    let echo = Tool::new("echo", "", |args: serde_json::Value, _| async { Ok(args) });
    let session = Runtime::builder()
        .tool(echo)
        .limits(limits)
        .build()
        .unwrap()
        .session();
    for (source, expected) in [
        (
            "const n: number = 1.5; tools.echo({n, id: 2n ** 63n + 1n})",
            r#"{"n":1.5,"id":9223372036854775809}"#,
        ),
        ("new ArrayBuffer(2 ** 25)", "memory_mb"),
        ("function f() { f() } f()", "stack"),
        ("'a'.localeCompare('b')", "\"locale\" feature"),
    ] {
        let report = session.exec(source).await;
        assert!(report.text().contains(expected), "{}", report.text());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    check().await;
}

#[tokio::test]
async fn exec_runs_in_a_worker_process_from_a_test() {
    check().await;
}

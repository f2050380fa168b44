//! A host that is a shared library, and so cannot be its own worker.

use toolscript::{Isolation, Runtime};

#[unsafe(no_mangle)]
extern "C" fn check() -> i32 {
    let refusal = Runtime::builder().build().unwrap_err().to_string();
    assert!(
        refusal.contains("Isolation::Program") && refusal.contains("Isolation::Thread"),
        "{refusal}"
    );
    let session = Runtime::builder()
        .isolation(Isolation::Thread)
        .build()
        .unwrap()
        .session();
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    i32::from(tokio.block_on(session.exec("6 * 7")).text() != "42")
}

//! The library through its public API. Each test runs under both isolations, and on both kinds of
//! tokio runtime.

/// Declares tests that get a `Rig` for the isolation under test.
macro_rules! both {
    ($(async fn $name:ident($rig:ident) $body:block)*) => {$(
        async fn $name($rig: crate::rig::Rig) $body

        mod $name {
            use super::$name as test;

            #[tokio::test]
            async fn process() {
                test(crate::rig::Rig::new(toolscript::Isolation::Process)).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn process_multi_thread() {
                test(crate::rig::Rig::new(toolscript::Isolation::Process)).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn thread() {
                test(crate::rig::Rig::new(toolscript::Isolation::Thread)).await;
            }
        }
    )*};
}

mod catalog;
mod check;
mod checks;
mod context;
mod endings;
mod fast_paths;
mod hooks;
mod hosting;
mod json;
mod limits;
mod long_work;
mod pausing;
mod results;
mod retry;
mod rig;
mod rules;
mod scripts;
mod search;
mod stepping;
mod values;

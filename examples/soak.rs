//! Many runs from 64 callers, with every kind of ending. Fails if a report is wrong, a call has no
//! single end, or the process grows. Linux only.
//!
//! ```sh
//! cargo run --release --example soak -- 100000
//! ```

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use toolscript::{
    CancellationToken, Ending, EventKind, FailureKind, Limits, Output, Runtime, Tool,
};

const CALLERS: usize = 64;
const ROUNDS: usize = 5;

fn children() -> Vec<String> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

/// Counts live bytes, since the resident size also moves with the allocator's fragmentation.
struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: it only passes each request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}

/// Resident KiB, threads, descriptors and children.
fn footprint() -> [usize; 4] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| {
        status
            .split_once(name)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    [
        field("VmRSS:"),
        field("Threads:"),
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
        children().len(),
    ]
}

/// Makes `runs` runs, and says how many lost their worker to the killer.
async fn caller(runtime: Runtime, next: Arc<AtomicUsize>, runs: usize) -> usize {
    let (session, mut lost) = (runtime.session(), 0);
    let mut events = session.events();
    for _ in 0..runs {
        let n = next.fetch_add(1, Relaxed);
        let (rest, expected) = match n % 200 {
            0 => ("for (;;) {}", "cpu_ms"),
            1..20 => (
                "tools.wait({ms: 9999}); await tools.wait({ms: 1}); throw 1",
                "uncaught",
            ),
            20..40 => ("await tools.wait({ms: 9999})", "cancelled"),
            40..60 => (
                "try { await tools.finish() } finally { text('leak') }",
                "terminated",
            ),
            _ => (
                "await Promise.all([tools.wait({ms: 1}), tools.wait({ms: 0})])",
                "completed",
            ),
        };
        let token = CancellationToken::new();
        let mut run = session
            .exec(format!("text({n}); {rest}"))
            .cancel_on(token.clone());
        let mut open = HashMap::new();
        let mut note = |kind| match kind {
            EventKind::CallStarted(call) => assert!(open.insert(call.id, ()).is_none()),
            EventKind::CallEnded(call) => {
                assert_eq!(open.remove(&call.id).is_some(), call.started.is_some())
            }
            EventKind::Output(_) if expected == "cancelled" => token.cancel(),
            _ => {}
        };
        let report = loop {
            tokio::select! {
                report = &mut run => break report,
                Some(event) = events.next() => note(event.kind),
            }
        };
        std::iter::from_fn(|| events.try_next()).for_each(|event| note(event.kind));
        assert!(open.is_empty(), "run {n}: a call has no end");
        let ending = match report.ending() {
            Ending::Failed(failure) => match failure.kind {
                FailureKind::Limit(name) => name.to_owned(),
                kind => format!("{kind:?}").to_lowercase(),
            },
            other => format!("{other:?}").to_lowercase(),
        };
        lost += usize::from(ending == "worker");
        let is_right =
            report.output() == n.to_string() && (ending == expected || ending == "worker");
        assert!(
            is_right || (ending == "worker" && report.output().is_empty()),
            "run {n}: {ending}: {}",
            report.text()
        );
    }
    lost
}

#[tokio::main]
async fn main() {
    let runs: usize = std::env::args()
        .nth(1)
        .map_or(100_000, |runs| runs.parse().expect("a number of runs"));
    let wait = Tool::raw("wait", "", json!({}), |args, call| async move {
        let sleep = tokio::time::sleep(Duration::from_millis(args["ms"].as_u64().unwrap_or(0)));
        call.cancellation()
            .run_until_cancelled(sleep)
            .await
            .map(|()| Output::new(true))
            .ok_or("cancelled".into())
    });
    let finish = Tool::new("finish", "", |_: serde_json::Value, _| async { Ok(true) }).terminal();
    let mut limits = Limits::default();
    limits.cpu_ms = 100;
    let runtime = Runtime::builder()
        .tools([wait, finish])
        .limits(limits)
        .build()
        .unwrap();

    let (next, mut footprints, mut kills, mut lost) =
        (Arc::new(AtomicUsize::new(0)), Vec::new(), 0, 0);
    for round in 1..=ROUNDS {
        let callers = (0..CALLERS).map(|_| {
            tokio::spawn(caller(
                runtime.clone(),
                next.clone(),
                runs.div_ceil(CALLERS * ROUNDS),
            ))
        });
        let mut callers = std::pin::pin!(futures::future::try_join_all(callers));
        lost += loop {
            if let Ok(lost) = tokio::time::timeout(Duration::from_millis(50), &mut callers).await {
                break lost.unwrap().into_iter().sum::<usize>();
            }
            let workers = children();
            if let Some(pid) = workers.get(kills % workers.len().max(1)) {
                kills += 1;
                let _ = std::process::Command::new("sh")
                    .args(["-c", "kill -9 $0", pid])
                    .output();
            }
        };
        let ([resident, threads, descriptors, workers], kib) =
            (footprint(), HEAP.0.load(Relaxed) >> 10);
        println!(
            "round {round}: {kib} KiB live, {resident} KiB resident, {threads} threads, {descriptors} descriptors, {workers} workers"
        );
        // The pool's size follows the load, and each worker has one descriptor.
        assert!(workers <= 2 * CALLERS);
        footprints.push([kib, threads, descriptors.saturating_sub(workers)]);
    }
    let ([kib, threads, descriptors], last) = (footprints[1], footprints[ROUNDS - 1]);
    assert!(
        last[0] < kib + 1024 && last[1] <= threads && last[2] <= descriptors + 16,
        "the process grew"
    );
    assert!(
        lost <= kills,
        "{lost} runs lost their worker to {kills} kills"
    );
    println!(
        "{} runs were right. {kills} workers were killed, which failed {lost} runs.",
        next.load(Relaxed)
    );
}

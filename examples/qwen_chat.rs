//! A conversation with Qwen Code, one turn for each argument, in which the model can call a tool of ours.
//!
//! ```sh
//! cargo run --example qwen_chat -- "Use the host's tools to add 2 and 3" "Now double it"
//! ```

use futures::TryStreamExt;
use toolscript::qwen::{EventKind, Qwen};
use toolscript::{Runtime, Tool, printable};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Numbers {
    numbers: Vec<f64>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sum = Tool::new("sum", "Add numbers.", |args: Numbers, _| async move {
        Ok(args.numbers.iter().sum::<f64>())
    });
    let mut conversation =
        Qwen::new().converse(Runtime::builder().tool(sum.deferred()).build()?.session())?;
    for message in std::env::args().skip(1) {
        let (mut turn, began) = (conversation.turn(&message), std::time::Instant::now());
        while let Some(event) = turn.try_next().await? {
            let line = match event.kind {
                EventKind::Started => "started".into(),
                EventKind::Report(report) => format!("report {:?}", report.text()),
                EventKind::Result { outcome, .. } => format!("result {:?}", outcome?),
                _ => continue,
            };
            println!(
                "{}",
                printable(&format!("{} {line}", event.session_id.unwrap_or_default()))
            );
        }
        eprintln!("the turn took {} ms", began.elapsed().as_millis());
    }
    conversation.close().await;
    Ok(())
}

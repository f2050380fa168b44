//! The Rust side of `interfaces.mjs`: answers each line of `exec`'s arguments with the text and the time.

use std::time::Instant;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use toolscript::Runtime;
use toolscript::mcp::{Config, Gateway};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = std::env::args().nth(1).ok_or("usage: driven CONFIG")?;
    let gateway = Gateway::start(Config::read(config)?, Runtime::builder()).await?;
    let session = gateway.session_builder().build();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let args: Value = serde_json::from_str(&line)?;
        let began = Instant::now();
        let report = session.call("exec", args).await;
        let ms = began.elapsed().as_secs_f64() * 1000.0;
        println!("{}", json!({ "text": report.text(), "ms": ms }));
    }
    gateway.shutdown().await;
    Ok(())
}

//! A run that outlives its process. Each start of this program does one call and exits, and the
//! journal file is all that carries over.
//!
//! `cargo run --example stepping -- journal.jsonl`, until it prints the report.

use std::error::Error;
use std::fs::File;
use std::io::Write;

use futures::executor::block_on;
use serde_json::{Value, json};
use toolscript::{JournalEntry, Output, Report, Request, Run, Runtime, Step, Tool};

const SCRIPT: &str = "
    const prices = await Promise.all(['tea', 'coffee'].map(item => tools.price({ item })));
    text(await tools.pay({ cents: prices[0] + prices[1] }))";

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args()
        .nth(1)
        .ok_or("give a file for the journal")?;
    let mut file = File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(path)?;
    let stored = serde_json::Deserializer::from_reader(std::io::BufReader::new(&file)).into_iter();
    let journal: Vec<JournalEntry> = stored.collect::<Result<_, _>>()?;

    let schema = json!({ "type": "object" });
    let price = Tool::stepped("price", "An item's price in cents", schema.clone());
    let pay = Tool::stepped("pay", "Pay an amount", schema).exclusive();
    let session = Runtime::builder().tools([price, pay]).build()?.session();

    let mut run = if journal.is_empty() {
        session.start(Request::script(SCRIPT))
    } else {
        session.restore(journal)?
    };
    if let Some(Step::Call { call, args }) = run.outstanding().first() {
        println!("{} {}({args})", call.id(), call.tool().name());
        run.answer(&call.id(), Ok(carry_out(call.tool().name(), args)))?;
    }
    let report = block_on(step_until_idle(&mut run));
    for entry in run.take_entries()? {
        writeln!(file, "{}", json!(entry))?;
    }
    println!(
        "{}",
        report
            .as_ref()
            .map_or("Put away. Start it again to go on.", |report| report.text())
    );
    Ok(())
}

/// New calls are left for later: after a restore, `outstanding` lists them.
async fn step_until_idle(run: &mut Run) -> Option<Box<Report>> {
    loop {
        match run.next().await {
            Step::Idle => return None,
            Step::Done(report) => return Some(report),
            _ => {}
        }
    }
}

fn carry_out(tool: &str, args: &Value) -> Output {
    match tool {
        "price" if args["item"] == "tea" => Output::new(250),
        "price" => Output::new(300),
        _ => Output::new(format!("paid {} cents", args["cents"])),
    }
}

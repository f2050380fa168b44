//! The README's chart: how many times faster than Codex each kind of work is.

use std::fmt::Write;

use anyhow::Result;

/// Each bar's label, and how the names of its workloads start. A bar for several is their geometric mean.
const BARS: [(&str, &str); 7] = [
    ("One call, after idleness", "one_call_after_idle"),
    ("Runs a second, from 16 callers", "concurrent_16_one_call"),
    ("1,000 calls in turn", "sequential_1000"),
    ("Reading a result of 1 MB", "result_1mb"),
    ("Six data jobs", "data_"),
    ("Sorting 100,000 rows", "cpu_sort_group"),
    ("Regular expressions over a log", "cpu_string_regex"),
];
const ROW: usize = 28;
/// Where a ratio of 1 stands, and how far away one of 10 does.
const EVEN_X: f64 = 340.0;
const DECADE: f64 = 150.0;

/// `leads` has each workload's name, and how many times better we are.
pub fn svg(leads: &[(&str, f64)]) -> Result<String> {
    let height = ROW * (BARS.len() + 2);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="22" font-weight="bold">Speed as a multiple of Codex's, on a logarithmic scale</text>
"##
    );
    for (row, (label, start)) in BARS.into_iter().enumerate() {
        let chosen = leads.iter().filter(|(name, _)| name.starts_with(start));
        let logs: Vec<f64> = chosen.map(|(_, lead)| lead.log10()).collect();
        if logs.is_empty() {
            continue;
        }
        let log = logs.iter().sum::<f64>() / logs.len() as f64;
        let (top, end) = (ROW * (row + 1) + 12, EVEN_X + log * DECADE);
        let (left, right, baseline) = (end.min(EVEN_X), end.max(EVEN_X), top + 15);
        let colour = if log < 0.0 { "#c9712b" } else { "#2b6cb0" };
        writeln!(
            svg,
            r#"<text x="12" y="{baseline}">{label}</text><rect x="{left:.0}" y="{top}" width="{:.0}" height="20" fill="{colour}"/><text x="{:.0}" y="{baseline}">{:.1}×</text>"#,
            right - left,
            right + 6.0,
            10f64.powf(log),
        )?;
    }
    let bottom = height - 12;
    writeln!(
        svg,
        r##"<path d="M{EVEN_X} 34V{bottom}" stroke="#444"/></svg>"##
    )?;
    Ok(svg)
}

//! The results, as a table or as JSON.

use std::time::Duration;

use indicatif::HumanCount;
use jiff::Timestamp;
use serde::Serialize;

use crate::options::Options;
use crate::printable::{is_visible, printable};
use crate::simulate::Summary;
use crate::trace::Trace;

pub fn text(options: &Options, trace: &Trace, summaries: &[Summary]) -> String {
    let (first, last) = span(trace);
    let mut report = format!(
        "{} from {}, {} skipped\n{first} to {last}, limited to {} a client\n\n",
        counted(trace.requests.len(), "request"),
        counted(trace.clients.len(), "client"),
        counted(trace.skipped.count as usize, "line"),
        options.describe_limit(),
    );

    let headings = ["algorithm", "allowed", "denied", "clients affected", "peak", "longest delay"];
    let rows = summaries.iter().map(|summary| {
        vec![
            summary.algorithm.into(),
            grouped(summary.allowed),
            grouped(summary.denied),
            grouped(summary.clients_affected),
            u64::try_from(summary.peak)
                .map_or(summary.peak.to_string(), |peak| HumanCount(peak).to_string()),
            seconds(summary.longest_delay),
        ]
    });
    report += &align(headings.map(String::from).into(), rows);
    report += "\nPeak: the most that went ahead for one client in any span of one period.\n";
    for summary in summaries.iter().filter(|summary| summary.over_capacity > 0) {
        let requests = counted(summary.over_capacity, "request");
        report += &format!("{}: {requests} cost more than the capacity.\n", summary.algorithm);
    }
    if options.top > 0 && summaries.iter().any(|summary| summary.denied > 0) {
        report += "\nMost-throttled clients, by requests denied\n";
        report.extend(summaries.iter().map(throttled_clients));
    }
    report
}

fn throttled_clients(summary: &Summary) -> String {
    let labels = std::iter::once(summary.algorithm).chain(std::iter::repeat(""));
    let lines = summary.most_throttled.iter().zip(labels).map(|(&(client, denied), label)| {
        format!("{label:<15} {:>10}  {}\n", grouped(denied as usize), printable(client))
    });
    lines.collect()
}

/// The first column to the left and the others to the right.
fn align(headings: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = std::iter::once(headings).chain(rows).collect();
    let mut table = String::new();
    for row in &rows {
        for (column, cell) in row.iter().enumerate() {
            let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
            table +=
                &if column == 0 { format!("{cell:<width$}") } else { format!("  {cell:>width$}") };
        }
        table.push('\n');
    }
    table
}

pub fn grouped(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn seconds(delay: Duration) -> String {
    match delay.as_nanos().div_ceil(1_000_000) {
        0 => "-".into(),
        millis => format!("{} s", millis as f64 / 1000.0),
    }
}

fn span(trace: &Trace) -> (Timestamp, Timestamp) {
    let at =
        |index: usize| Timestamp::UNIX_EPOCH + Duration::from_nanos(trace.requests[index].time);
    (at(0), at(trace.requests.len() - 1))
}

#[derive(Serialize)]
struct JsonReport {
    requests: usize,
    skipped: u64,
    clients: usize,
    limit: String,
    first: String,
    last: String,
    results: Vec<JsonResult>,
}

#[derive(Serialize)]
struct JsonResult {
    algorithm: &'static str,
    allowed: usize,
    denied: usize,
    over_capacity: usize,
    clients_affected: usize,
    peak: u128,
    longest_delay_seconds: f64,
    most_throttled: Vec<JsonClient>,
}

#[derive(Serialize)]
struct JsonClient {
    client: String,
    denied: u32,
}

pub fn json(options: &Options, trace: &Trace, summaries: &[Summary]) -> String {
    let client = |&(name, denied): &(&[u8], u32)| JsonClient {
        client: String::from_utf8_lossy(name).into(),
        denied,
    };
    let results = summaries.iter().map(|summary| JsonResult {
        algorithm: summary.algorithm,
        allowed: summary.allowed,
        denied: summary.denied,
        over_capacity: summary.over_capacity,
        clients_affected: summary.clients_affected,
        peak: summary.peak,
        longest_delay_seconds: summary.longest_delay.as_secs_f64(),
        most_throttled: summary.most_throttled.iter().map(client).collect(),
    });
    let (first, last) = span(trace);
    let report = JsonReport {
        requests: trace.requests.len(),
        skipped: trace.skipped.count,
        clients: trace.clients.len(),
        limit: options.limit.to_string(),
        first: first.to_string(),
        last: last.to_string(),
        results: results.collect(),
    };
    let json = serde_json::to_string_pretty(&report).expect("numbers and strings always serialize");
    escape_invisible(&json) + "\n"
}

/// JSON lets most control characters stand unescaped, but a terminal would obey them.
fn escape_invisible(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for char in json.chars() {
        if char == '\n' || is_visible(char) {
            escaped.push(char);
        } else {
            escaped
                .extend(char.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}

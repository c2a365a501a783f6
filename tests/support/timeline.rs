//! The worked timelines in `tests/timelines.txt`, which every store has to reproduce.

use std::time::Duration;

use sluicegate::{Decision, Outcome};

/// One key's story under one limiter.
#[derive(Debug)]
pub struct Case {
    pub name: &'static str,
    /// In the text form.
    pub limiter: &'static str,
    pub rows: Vec<Row>,
}

/// One call, and its answer.
#[derive(Debug)]
pub struct Row {
    pub line: usize,
    pub at: Duration,
    /// A check, and not a peek.
    pub charges: bool,
    pub cost: u64,
    pub outcome: Outcome,
    pub remaining: u64,
    pub reset_after: Duration,
}

impl Case {
    #[track_caller]
    pub fn assert_row(&self, row: &Row, decision: Decision) {
        assert_eq!(
            (decision.outcome(), decision.remaining(), decision.reset_after()),
            (row.outcome, row.remaining, row.reset_after),
            "timelines.txt:{} ({}: {})",
            row.line,
            self.name,
            self.limiter
        );
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (text, line) in include_str!("../timelines.txt").lines().zip(1..) {
        if let Some(heading) = text.strip_prefix("case ") {
            let (name, limiter) = heading.split_once(": ").expect("case NAME: LIMITER");
            cases.push(Case { name, limiter, rows: Vec::new() });
        } else if !text.trim().is_empty() && !text.starts_with('#') {
            cases.last_mut().expect("a case before the first row").rows.push(row(text, line));
        }
    }
    cases
}

fn row(text: &str, line: usize) -> Row {
    let words: Vec<&str> = text.split_whitespace().collect();
    let [at, verb @ ("check" | "peek"), cost, "->", outcome, remaining, wait, reset] = words[..]
    else {
        panic!("timelines.txt:{line} is not a row");
    };
    Row {
        line,
        at: seconds(at),
        charges: verb == "check",
        cost: cost.parse().unwrap(),
        outcome: match outcome {
            "allowed" => Outcome::Allowed,
            "queued" => Outcome::Queued { delay: seconds(wait) },
            "denied" => Outcome::Denied { retry_after: seconds(wait) },
            "never" => Outcome::Never,
            _ => panic!("timelines.txt:{line} has an unknown outcome"),
        },
        remaining: remaining.parse().unwrap(),
        reset_after: seconds(reset),
    }
}

fn seconds(text: &str) -> Duration {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Duration::new(whole.parse().unwrap(), format!("{fraction:0<9}").parse().unwrap())
}

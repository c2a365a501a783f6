//! The command line.

use std::path::PathBuf;

use clap::Parser;
use sluicegate::{
    AnyLimiter, ConfigError, FixedWindow, LeakyBucket, Quota, SlidingCounter, SlidingLog,
    TokenBucket,
};

use crate::timestamp::Unit;

/// Replays an access log or a CSV file through all five rate-limiting algorithms.
#[derive(Debug, Parser)]
#[command(name = "replay")]
pub struct Options {
    /// An Apache or nginx access log, or CSV with a header [default: standard input]
    pub file: Option<PathBuf>,

    /// The limit for each client, such as 10/min, 5/s or 1000/6h
    #[arg(long, value_name = "QUOTA")]
    pub limit: Quota,
    /// The capacity of the two buckets [default: the limit]
    #[arg(long, value_name = "N")]
    pub burst: Option<u64>,

    /// The column of times [default: the one named time, timestamp or the like]
    #[arg(long, value_name = "COLUMN", help_heading = "CSV columns")]
    pub time: Option<String>,
    /// The column that tells clients apart [default: all traffic is one client]
    #[arg(long, value_name = "COLUMN", help_heading = "CSV columns")]
    pub key: Option<String>,
    /// The column of costs [default: each request costs 1]
    #[arg(long, value_name = "COLUMN", help_heading = "CSV columns")]
    pub cost: Option<String>,

    /// The strftime pattern of the times, such as '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "PATTERN", conflicts_with = "time_unit")]
    pub time_format: Option<String>,
    /// The unit of times that are numbers [default: told from the size of an epoch time]
    #[arg(long, value_name = "UNIT")]
    pub time_unit: Option<Unit>,
    /// Stop at the first line that cannot be read, rather than skip it
    #[arg(long)]
    pub strict: bool,

    /// Print the results as JSON
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Draw offered and admitted traffic over time
    #[arg(long, value_name = "FILE.svg", help_heading = "Output")]
    pub plot: Option<PathBuf>,
    /// How many of the most-throttled clients to list
    #[arg(long, value_name = "N", default_value_t = 5, help_heading = "Output")]
    pub top: usize,
}

impl Options {
    pub fn algorithms(&self) -> Result<[AnyLimiter; 5], ConfigError> {
        let (mut token, mut leaky) = (TokenBucket::new(self.limit), LeakyBucket::new(self.limit));
        if let Some(burst) = self.burst {
            (token, leaky) = (token.try_with_burst(burst)?, leaky.try_with_burst(burst)?);
        }
        Ok([
            FixedWindow::new(self.limit).into(),
            SlidingLog::new(self.limit).into(),
            SlidingCounter::new(self.limit).into(),
            token.into(),
            leaky.into(),
        ])
    }

    pub fn names_columns(&self) -> bool {
        self.time.is_some() || self.key.is_some() || self.cost.is_some()
    }

    /// The limit as a heading states it.
    pub fn describe_limit(&self) -> String {
        match self.burst {
            Some(burst) => format!("{} (bucket burst {burst})", self.limit),
            None => self.limit.to_string(),
        }
    }
}

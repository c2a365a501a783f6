//! The requests of a file, in time order.

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::fault::{Fault, Skipped};

/// All requests are held in memory to be sorted. This many take several gigabytes.
const MOST_REQUESTS: usize = 100_000_000;

/// Bytes, so that keys that differ only in stray bytes stay apart. An IPv4 address fits inline.
type ClientName = SmallVec<[u8; 16]>;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Nanoseconds since the Unix epoch.
    pub time: u64,
    pub cost: u64,
    /// An index into [`Trace::clients`].
    pub client: u32,
}

/// What one line says.
pub struct Entry<'a> {
    pub time: u64,
    pub cost: u64,
    pub client: &'a [u8],
}

/// At least one request, sorted by time and then by place in the file.
pub struct Trace {
    pub requests: Vec<Request>,
    pub clients: IndexSet<ClientName, ahash::RandomState>,
    pub skipped: Skipped,
}

/// Gathers a [`Trace`] line by line.
pub struct Collector {
    trace: Trace,
    strict: bool,
}

impl Collector {
    pub fn new(strict: bool) -> Self {
        let (requests, clients, skipped) = Default::default();
        Self { trace: Trace { requests, clients, skipped }, strict }
    }

    /// Takes a line's request, counts it as skipped, or stops at it.
    pub fn add(&mut self, line: u64, entry: Result<Entry<'_>, Fault>) -> Result<()> {
        let Trace { requests, clients, skipped } = &mut self.trace;
        match entry {
            Ok(Entry { time, cost, client }) => {
                ensure!(
                    requests.len() < MOST_REQUESTS,
                    "line {line}: more than {MOST_REQUESTS} requests; replay the file in parts"
                );
                let client = clients
                    .get_index_of(client)
                    .unwrap_or_else(|| clients.insert_full(client.into()).0);
                requests.push(Request { time, cost, client: client as u32 });
            }
            Err(fault) if fault.is_fatal || self.strict => bail!("line {line}: {}", fault.message),
            Err(fault) => skipped.add(format!("line {line}: {}", fault.message)),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Trace> {
        let mut trace = self.trace;
        if trace.requests.is_empty() {
            match trace.skipped.first_reasons.as_slice() {
                [] => bail!("it holds no requests"),
                reasons => bail!("no line could be read\n  {}", reasons.join("\n  ")),
            }
        }
        trace.requests.sort_by_key(|request| request.time);
        Ok(trace)
    }
}

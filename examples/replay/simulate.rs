//! Running a trace through the real store, on a manual clock.

use std::cmp::Reverse;
use std::time::Duration;

use indicatif::ProgressBar;
use sluicegate::{AnyLimiter, Keyed, Limiter, ManualClock, Outcome};

use crate::trace::{Request, Trace};

const REQUESTS_PER_PROGRESS_STEP: usize = 1 << 14;

/// What one algorithm did.
pub struct Summary<'a> {
    pub algorithm: &'static str,
    pub allowed: usize,
    pub denied: usize,
    /// The denials that no wait would have helped, since the cost exceeds the capacity.
    pub over_capacity: usize,
    pub clients_affected: usize,
    /// The most cost that went ahead for one client in any span of one period.
    pub peak: u128,
    pub longest_delay: Duration,
    /// Clients and their denials, most first.
    pub most_throttled: Vec<(&'a [u8], u32)>,
}

/// Also returns the admitted requests, timed and sorted by when they went ahead.
pub fn replay<'a>(
    algorithm: AnyLimiter,
    trace: &'a Trace,
    top: usize,
    progress: &ProgressBar,
) -> (Summary<'a>, Vec<Request>) {
    let clock = ManualClock::new();
    // An evicted client would start afresh, so there is room for all, however they fall on shards.
    // A far higher cap would only add shards to sweep.
    let room = 2 * trace.clients.len();
    let store = Keyed::builder(algorithm).clock(clock.clone()).max_keys(room).key::<u32>().build();

    let mut admitted = Vec::with_capacity(trace.requests.len());
    let mut denials = vec![0_u32; trace.clients.len()];
    let (mut over_capacity, mut longest_delay) = (0, Duration::ZERO);
    for requests in trace.requests.chunks(REQUESTS_PER_PROGRESS_STEP) {
        for request in requests {
            clock.set(Duration::from_nanos(request.time));
            match store.check_n(&request.client, request.cost).outcome() {
                Outcome::Allowed => admitted.push(*request),
                Outcome::Queued { delay } => {
                    longest_delay = longest_delay.max(delay);
                    let time = request.time.saturating_add(nanos(delay));
                    admitted.push(Request { time, ..*request });
                }
                refused @ (Outcome::Denied { .. } | Outcome::Never) => {
                    denials[request.client as usize] += 1;
                    over_capacity += usize::from(refused == Outcome::Never);
                }
            }
        }
        progress.inc(requests.len() as u64);
    }
    assert_eq!(store.evictions(), 0, "the key cap changed the results");
    admitted.sort_by_key(|request| request.time);

    let summary = Summary {
        algorithm: algorithm.algorithm(),
        allowed: admitted.len(),
        denied: trace.requests.len() - admitted.len(),
        over_capacity,
        clients_affected: denials.iter().filter(|&&count| count > 0).count(),
        peak: peak(&admitted, trace.clients.len(), nanos(algorithm.quota().period())),
        longest_delay,
        most_throttled: most_throttled(trace, &denials, top),
    };
    (summary, admitted)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Slides one span, `(now - period, now]`, over all clients at once.
fn peak(admitted: &[Request], clients: usize, period: u64) -> u128 {
    let mut in_span = vec![0_u128; clients];
    let (mut oldest, mut peak) = (0, 0);
    for request in admitted {
        while request.time - admitted[oldest].time >= period {
            in_span[admitted[oldest].client as usize] -= u128::from(admitted[oldest].cost);
            oldest += 1;
        }
        in_span[request.client as usize] += u128::from(request.cost);
        peak = peak.max(in_span[request.client as usize]);
    }
    peak
}

/// Ties go by name, so that the order of the file's lines does not decide them.
fn most_throttled<'a>(trace: &'a Trace, denials: &[u32], top: usize) -> Vec<(&'a [u8], u32)> {
    let clients = trace.clients.iter().map(|name| &**name).zip(denials.iter().copied());
    let mut throttled: Vec<_> = clients.filter(|&(_, count)| count > 0).collect();
    let rank = |&(name, count): &(&'a [u8], u32)| (Reverse(count), name);
    if top < throttled.len() {
        throttled.select_nth_unstable_by_key(top, rank);
        throttled.truncate(top);
        throttled.shrink_to_fit();
    }
    throttled.sort_unstable_by_key(rank);
    throttled
}

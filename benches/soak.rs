//! Mixed load with key churn, to show that memory stays flat.
//!
//! `cargo bench --bench soak --features tokio -- [MINUTES]` runs for ten minutes by default.

mod support;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sluicegate::{AnyLimiter, Keyed, Unkeyed};
use support::{table, uuid_key};

const LIMITERS: [&str; 5] = [
    "fixed-window 20/s",
    "sliding-log 20/2s",
    "sliding-counter 20/s",
    "token-bucket 5/s",
    "leaky-bucket 200/s burst 5",
];
const CALLERS: u64 = 250;
/// Each caller makes this many calls a tick. The keys held follow the rate, so it is kept steady.
const CALLS_A_TICK: usize = 200;
const TICK: Duration = Duration::from_millis(100);

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

struct Service {
    stores: [Keyed<AnyLimiter>; 5],
    global: Unkeyed<AnyLimiter>,
    plan: AnyLimiter,
    calls: AtomicU64,
}

impl Service {
    async fn serve(&self, random: &mut fastrand::Rng) {
        let call = self.calls.fetch_add(1, Relaxed);
        // Half of the keys never come back, and the regulars change as time goes on.
        let key = uuid_key(if random.bool() { !call } else { call / 10_000 + random.u64(..5000) });
        let store = &self.stores[random.usize(..LIMITERS.len())];
        match random.u8(..100) {
            0 => store.pause(&key, Duration::from_millis(500)),
            1 => store.reset(&key),
            2..6 => {
                // Some are served, some refused, and some dropped as they wait.
                let wait = store.request(&key).within(Duration::from_millis(300)).wait();
                _ = tokio::time::timeout(Duration::from_millis(5), wait).await;
            }
            6..20 => _ = store.request(&key).plan(self.plan).check(),
            20..35 => {
                _ = store
                    .request(&key)
                    .cost(2)
                    .charge()
                    .map(|charge| charge.settle(random.u64(..5)))
            }
            35..50 => _ = store.request(&key).and(self.global.request()).check(),
            _ => _ = store.check(&key),
        }
        tokio::task::coop::consume_budget().await;
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let minutes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10);
    let service: &Service = Box::leak(Box::new(Service {
        stores: LIMITERS.map(|text| Keyed::new(text.parse().unwrap())),
        global: Unkeyed::new("token-bucket 1000000/s".parse().unwrap()),
        plan: "sliding-log 50/s".parse().unwrap(),
        calls: AtomicU64::new(0),
    }));
    table(
        "Mixed load with key churn",
        &["Minute", "Calls, millions", "Keys held", "Heap MB", "Resident MB"],
    );
    for minute in 1..=minutes {
        let end = Instant::now() + Duration::from_secs(60);
        let caller = |seed| {
            tokio::spawn(async move {
                let mut random = fastrand::Rng::with_seed(minute * CALLERS + seed);
                let mut tick = tokio::time::interval(TICK);
                while tick.tick().await.into_std() < end {
                    for _ in 0..CALLS_A_TICK {
                        service.serve(&mut random).await;
                    }
                }
            })
        };
        join_all((0..CALLERS).map(caller)).await.into_iter().for_each(Result::unwrap);
        let keys: usize = service.stores.iter().map(Keyed::len).sum();
        let resident =
            memory_stats::memory_stats().expect("this system reports its memory").physical_mem;
        println!(
            "| {minute} | {} | {keys} | {} | {} |",
            service.calls.swap(0, Relaxed) / 1_000_000,
            HEAP.current_usage() / 1_000_000,
            resident / 1_000_000
        );
    }
}

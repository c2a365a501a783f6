//! sluicegate beside governor and rate-net, in one run. See docs/performance.md for the method.
//!
//! `cargo bench --bench peers -- SECTION...` runs some of: debt, idle, uuid, rate-net, single, growth.

mod support;

use std::hash::Hash;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::RateLimiter as Governor;
use rate_net::Algorithm;
use sluicegate::{
    AsKey, FixedWindow, Keyed, LeakyBucket, Limiter, Quota, SlidingCounter, SlidingLog,
    TokenBucket, Unkeyed,
};
use support::{draws, nanos_per_call, number_key, paired, string_key, table, uuid_key, wanted};

const ROUNDS: usize = 7;
const CALLS: usize = 2_000_000;
const SIZES: [u64; 3] = [1_000, 100_000, 1_000_000];
const MILLION: u64 = 1_000_000;

/// A token bucket, as both crates write it.
#[derive(Clone, Copy)]
struct Bucket {
    per_second: u32,
    burst: u32,
}

/// Every key stays in debt, so both sides hold them all.
const IN_DEBT: Bucket = Bucket { per_second: 1, burst: 1_000_000_000 };
/// A key is idle a microsecond after each call.
const GOES_IDLE: Bucket = Bucket { per_second: 1_000_000, burst: 1_000_000 };

impl Bucket {
    fn ours(self) -> TokenBucket {
        TokenBucket::new(Quota::per_second(self.per_second)).with_burst(self.burst)
    }

    fn governors(self) -> governor::Quota {
        let non_zero = |value| NonZeroU32::new(value).unwrap();
        governor::Quota::per_second(non_zero(self.per_second)).allow_burst(non_zero(self.burst))
    }
}

/// Prints a row for each size and thread count, and returns the ratios to governor.
fn against_governor<T, K>(
    (kind, make): (&str, fn(u64) -> T),
    bucket: Bucket,
    store: impl Fn(TokenBucket) -> Keyed<TokenBucket, K>,
) -> Vec<f64>
where
    T: AsKey<K> + Hash + Eq + Clone + Send + Sync,
    K: Hash + Eq + Clone + Send + Sync + 'static,
{
    let mut ratios = Vec::new();
    for (keys, threads) in SIZES.into_iter().flat_map(|keys| [(keys, 1), (keys, 2)]) {
        let ours = store(bucket.ours());
        let stock = Governor::keyed(bucket.governors());
        let tuned = Governor::dashmap_with_hasher(bucket.governors(), ahash::RandomState::new());
        (0..keys).map(make).for_each(|key| assert!(ours.check(&key).is_allowed()));
        (0..keys).map(make).for_each(|key| assert!(stock.check_key(&key).is_ok()));
        (0..keys).map(make).for_each(|key| assert!(tuned.check_key(&key).is_ok()));
        let lists = draws(keys, threads, make);
        let [ours, stock, tuned] = paired(
            ROUNDS,
            [
                &mut || nanos_per_call(&lists, CALLS, true, |key| ours.check(key).is_allowed()),
                &mut || nanos_per_call(&lists, CALLS, true, |key| stock.check_key(key).is_ok()),
                &mut || nanos_per_call(&lists, CALLS, true, |key| tuned.check_key(key).is_ok()),
            ],
        );
        println!(
            "| {keys} {kind} | {threads} | {:.1} | {:.1} | {:.2}x | {:.1} | {:.2}x |",
            ours.figure, stock.figure, stock.ratio, tuned.figure, tuned.ratio
        );
        ratios.push(stock.ratio);
    }
    ratios
}

fn governor_table(title: &str, rows: impl FnOnce() -> Vec<f64>) {
    let columns =
        ["Keys", "Threads", "sluicegate", "governor", "Ratio", "governor with ahash", "Ratio"];
    table(&format!("{title}, ns a call"), &columns);
    let ratios = rows();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let lowest = ratios.into_iter().fold(f64::INFINITY, f64::min);
    println!("\nAgainst governor: geometric mean {mean:.2}x, lowest {lowest:.2}x");
}

fn number_store(bucket: TokenBucket) -> Keyed<TokenBucket, u64> {
    Keyed::builder(bucket).key().build()
}

fn numbers_and_strings(bucket: Bucket) -> Vec<f64> {
    let numbers = against_governor(("u64", number_key), bucket, number_store);
    [numbers, against_governor(("strings", string_key), bucket, Keyed::new)].concat()
}

fn against_rate_net<L: Limiter>(make: fn(Quota) -> L, algorithm: Algorithm) {
    for (keys, limit) in [(1_000, 20_000), (100_000, 500)] {
        let ours = Keyed::new(make(Quota::per_hour(limit)));
        let theirs = rate_net::RateLimiter::builder()
            .algorithm(algorithm)
            .quota(limit, Duration::from_secs(3600))
            .build();
        let lists = draws(keys, 1, string_key);
        let [ours, theirs] = paired(
            ROUNDS,
            [
                &mut || nanos_per_call(&lists, CALLS / 4, true, |key| ours.check(key).is_allowed()),
                &mut || {
                    nanos_per_call(&lists, CALLS / 4, true, |key| {
                        theirs.check(key.as_str()).is_allow()
                    })
                },
            ],
        );
        println!(
            "| {algorithm:?} | {keys} | {:.1} | {:.1} | {:.2}x |",
            ours.figure, theirs.figure, theirs.ratio
        );
    }
}

fn print_pair(
    name: &str,
    ours: &mut dyn FnMut() -> f64,
    theirs: &mut dyn FnMut() -> f64,
    rounds: usize,
) {
    let [ours, theirs] = paired(rounds, [ours, theirs]);
    println!("| {name} | {:.1} | {:.1} | {:.2}x |", ours.figure, theirs.figure, theirs.ratio);
}

fn single_key() {
    table("One key, ns a call", &["Case", "sluicegate", "governor", "Ratio"]);
    let spent = Bucket { per_second: 1, burst: 1 };
    let (ours, theirs) = (Keyed::new(spent.ours()), Governor::keyed(spent.governors()));
    let lists = draws(1, 2, string_key);
    print_pair(
        "A denied key, 2 threads",
        &mut || nanos_per_call(&lists, CALLS, false, |key| ours.check(key).is_allowed()),
        &mut || nanos_per_call(&lists, CALLS, false, |key| theirs.check_key(key).is_ok()),
        2 * ROUNDS + 1,
    );
    let (ours, theirs) = (Unkeyed::new(IN_DEBT.ours()), Governor::direct(IN_DEBT.governors()));
    for threads in [1, 2] {
        let lists = draws(1, threads, |_| 0_u8);
        print_pair(
            &format!("Unkeyed, {threads} thread(s)"),
            &mut || nanos_per_call(&lists, CALLS, true, |_| ours.check().is_allowed()),
            &mut || nanos_per_call(&lists, CALLS, true, |_| theirs.check().is_ok()),
            2 * ROUNDS + 1,
        );
    }
}

fn slowest_micros(keys: &[String], check: impl Fn(&String) -> bool) -> f64 {
    let time = |key| {
        let start = Instant::now();
        assert!(check(key));
        start.elapsed()
    };
    keys.iter().map(time).max().unwrap().as_secs_f64() * 1e6
}

fn bytes_per_key<T>(make: fn(u64) -> T, check: impl Fn(&T) -> bool) -> f64 {
    let filled =
        allocation_counter::measure(|| (0..MILLION).for_each(|index| assert!(check(&make(index)))));
    filled.bytes_current as f64 / MILLION as f64
}

fn growth_and_memory() {
    table("Growing to 1,000,000 keys", &["Measure", "sluicegate", "governor", "Ratio"]);
    // A key stays in debt for a day after one call, so that no sweep lightens the load.
    let bucket = TokenBucket::new(Quota::per_day(1)).with_burst(100);
    let quota = governor::Quota::with_period(Duration::from_secs(86_400)).unwrap();
    let keys: Vec<String> = (0..MILLION).map(string_key).collect();
    print_pair(
        "Slowest call, strings, us",
        &mut || {
            let ours = Keyed::new(bucket);
            slowest_micros(&keys, |key| ours.check(key).is_allowed())
        },
        &mut || {
            let theirs = Governor::keyed(quota);
            slowest_micros(&keys, |key| theirs.check_key(key).is_ok())
        },
        ROUNDS,
    );

    let print = |name, ours: f64, theirs: f64| {
        println!("| {name} | {ours:.1} | {theirs:.1} | {:.2}x |", theirs / ours)
    };
    let (ours, theirs) = (number_store(bucket), Governor::keyed(quota));
    let our_bytes = bytes_per_key(number_key, |key| ours.check(key).is_allowed());
    print(
        "Bytes a key, u64",
        our_bytes,
        bytes_per_key(number_key, |key| theirs.check_key(key).is_ok()),
    );
    let (ours, theirs) = (Keyed::new(bucket), Governor::keyed(quota));
    let our_bytes = bytes_per_key(string_key, |key| ours.check(key).is_allowed());
    print(
        "Bytes a key, strings",
        our_bytes,
        bytes_per_key(string_key, |key| theirs.check_key(key).is_ok()),
    );

    let ours = allocation_counter::measure(|| {
        keys.iter().for_each(|key| assert!(ours.check(key).is_allowed()))
    });
    let theirs = allocation_counter::measure(|| {
        keys.iter().for_each(|key| assert!(theirs.check_key(key).is_err()))
    });
    println!(
        "| Allocations in 1,000,000 calls on known keys | {} | {} | |",
        ours.count_total, theirs.count_total
    );
}

fn main() {
    if wanted("debt") {
        governor_table("Token bucket, keys in debt", || numbers_and_strings(IN_DEBT));
    }
    if wanted("idle") {
        governor_table("Token bucket, keys that go idle", || numbers_and_strings(GOES_IDLE));
    }
    if wanted("uuid") {
        governor_table("Token bucket, 36-byte keys in debt", || {
            against_governor(("UUIDs", uuid_key), IN_DEBT, Keyed::new)
        });
    }
    if wanted("rate-net") {
        table(
            "Each algorithm on string keys, ns a call",
            &["Algorithm", "Keys", "sluicegate", "rate-net", "Ratio"],
        );
        against_rate_net(FixedWindow::new, Algorithm::FixedWindow);
        against_rate_net(SlidingLog::new, Algorithm::SlidingWindowLog);
        against_rate_net(SlidingCounter::new, Algorithm::SlidingWindowCounter);
        against_rate_net(TokenBucket::new, Algorithm::TokenBucket);
        against_rate_net(LeakyBucket::new, Algorithm::LeakyBucket);
    }
    if wanted("single") {
        single_key();
    }
    if wanted("growth") {
        growth_and_memory();
    }
}

//! Each verb beside a plain check, and a check on inputs that the store was not tuned to.
//!
//! `cargo bench --bench verbs --features tokio -- SECTION...` runs some of: verbs, queue, inputs.

mod support;

use std::hash::Hash;
use std::hint::black_box;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use sluicegate::{AnyLimiter, AsKey, Clock, Keyed, Quota, SlidingLog, TokenBucket, Unkeyed};
use support::{
    draws, median, nanos_per_call, number_key, paired, string_key, table, uuid_key, wanted,
};

const ROUNDS: usize = 5;
const CALLS: usize = 400_000;
const BURST: u32 = 1_000_000_000;
const ROOMY: TokenBucket = TokenBucket::new(Quota::per_minute(1)).with_burst(BURST);
const PLAN: TokenBucket = TokenBucket::new(Quota::per_minute(2)).with_burst(BURST);

type Store = Keyed<TokenBucket>;

/// `verb` gets a store of its own, and a second one for requests that need two.
fn verb(
    name: &str,
    sizes: &[Vec<Vec<String>>],
    verb: impl Fn(&Store, &Store, &String) -> bool + Sync,
) {
    print!("| {name} |");
    for lists in sizes {
        let [plain, first, second] = [(); 3].map(|()| Keyed::new(ROOMY));
        lists[0].iter().for_each(|key| assert!(first.check(key).is_allowed()));
        let [_, ours] = paired(
            ROUNDS,
            [
                &mut || nanos_per_call(lists, CALLS, true, |key| plain.check(key).is_allowed()),
                &mut || nanos_per_call(lists, CALLS, true, |key| verb(&first, &second, key)),
            ],
        );
        print!(" {:.0} | {:.2}x |", ours.figure, ours.ratio);
    }
    println!();
}

fn verbs() {
    table(
        "Token bucket, ns a call and times a check",
        &["Verb", "1,000 keys", "Ratio", "300,000 keys", "Ratio"],
    );
    let sizes = &[draws(1000, 1, string_key), draws(300_000, 1, string_key)];
    let global = Unkeyed::new(ROOMY);
    let any = Keyed::new(AnyLimiter::from(ROOMY));
    verb("check", sizes, |store, _, key| store.check(key).is_allowed());
    verb("check, reading its figures", sizes, |store, _, key| {
        let decision = store.check(key);
        black_box((decision.remaining(), decision.reset_after()));
        decision.is_allowed()
    });
    verb("check through `AnyLimiter`", sizes, |_, _, key| any.check(key).is_allowed());
    verb("check with a plan", sizes, |store, _, key| {
        store.request(key).plan(PLAN).check().is_allowed()
    });
    verb("peek", sizes, |store, _, key| store.peek(key).is_allowed());
    verb("wait, quota ready", sizes, |store, _, key| {
        async { store.request(key).wait().await.is_ok() }.now_or_never() == Some(true)
    });
    verb("blocking wait, quota ready", sizes, |store, _, key| {
        store.request(key).wait_blocking().is_ok()
    });
    verb("partial wait, quota ready", sizes, |store, _, key| {
        store.request(key).cost(9).partial(1).wait_blocking().is_ok()
    });
    verb("charge and settle", sizes, |store, _, key| {
        store.request(key).cost(2).charge().map(|charge| charge.settle(1)).is_ok()
    });
    verb("two limits on a key", sizes, |first, second, key| {
        first.request(key).and(second.request(key)).check().is_allowed()
    });
    verb("user, tenant and global", sizes, |user, tenant, key| {
        user.request(key).and(tenant.request(&key[22..])).and(global.request()).check().is_allowed()
    });
    verb("pause", sizes, |store, _, key| {
        store.pause(key, Duration::from_secs(1));
        true
    });
    verb("check and reset", sizes, |store, _, key| {
        let allowed = store.check(key).is_allowed();
        store.reset(key);
        allowed
    });
}

/// Real time for each waiter of a queue that drains on paused time.
fn queue(waiters: u32) -> f64 {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let limiter =
            Unkeyed::builder(TokenBucket::new(Quota::per_second(1))).clock(Clock::tokio()).build();
        let start = Instant::now();
        let wait = |_| {
            tokio::spawn(
                limiter.request().within(Duration::from_secs(waiters.into())).into_owned().wait(),
            )
        };
        for waiter in (0..waiters).map(wait).collect::<Vec<_>>() {
            waiter.await.unwrap().unwrap();
        }
        start.elapsed().as_nanos() as f64 / f64::from(waiters)
    })
}

fn input<T: AsKey + Hash + Eq + Clone + Send + Sync>(
    name: &str,
    all: impl Iterator<Item = T>,
    lists: &[Vec<T>],
) {
    let ours = Keyed::builder(ROOMY).max_keys(12_000_000).build();
    let quota = governor::Quota::per_minute(NonZeroU32::MIN)
        .allow_burst(NonZeroU32::new(1_000_000).unwrap());
    let theirs = governor::RateLimiter::keyed(quota);
    all.for_each(|key| assert!(ours.check(&key).is_allowed() && theirs.check_key(&key).is_ok()));
    let [ours, theirs] = paired(
        ROUNDS,
        [
            &mut || nanos_per_call(lists, CALLS, true, |key| ours.check(key).is_allowed()),
            &mut || nanos_per_call(lists, CALLS, true, |key| theirs.check_key(key).is_ok()),
        ],
    );
    println!("| {name} | {:.0} | {:.0} | {:.2}x |", ours.figure, theirs.figure, theirs.ratio);
}

fn uniform<T: AsKey + Hash + Eq + Clone + Send + Sync>(
    name: &str,
    keys: u64,
    threads: u64,
    make: fn(u64) -> T,
) {
    input(name, (0..keys).map(make), &draws(keys, threads, make));
}

fn inputs() {
    table("Token bucket, ns a call", &["Keys", "sluicegate", "governor", "Ratio"]);
    // A rank that is uniform in its logarithm has Zipf's distribution.
    let mut random = fastrand::Rng::with_seed(1);
    let zipf = (0..1_000_000).map(|_| string_key(1e6_f64.powf(random.f64()) as u64)).collect();
    input("1,000,000 strings, Zipf", (0..1_000_000).map(string_key), &[zipf]);
    uniform("50,000 short names", 50_000, 1, |index| format!("u{index}"));
    uniform("50,000 IPv6 addresses", 50_000, 1, |index| {
        IpAddr::from(Ipv6Addr::from_bits(u128::from(number_key(index)) << 64 | 1))
    });
    uniform("50,000 pairs of a UUID and a route", 50_000, 1, |index| (uuid_key(index), "/search"));
    uniform("50,000 tokens of 200 bytes", 50_000, 1, |index| format!("{:x>200}", uuid_key(index)));
    uniform("50,000 strings, 16 threads", 50_000, 16, string_key);
    uniform("10,000,000 numbers", 10_000_000, 1, number_key);

    table("Sliding log with a limit of 100,000, one key, ns a call", &["Case", "sluicegate"]);
    let one = &draws(1, 1, string_key);
    let row = |name: &str, call: &(dyn Fn(&String) -> bool + Sync)| {
        println!(
            "| {name} | {:.0} |",
            median((0..ROUNDS).map(|_| nanos_per_call(one, CALLS, true, call)).collect())
        );
    };
    let full = Keyed::new(SlidingLog::new(Quota::per_day(100_000)));
    while full.check(&one[0][0]).is_allowed() {}
    row("Full, a cost of 50,000 denied", &|key| full.check_n(key, 50_000).retry_after().is_some());
    let turning =
        Keyed::new(SlidingLog::new(Quota::new(100_000, Duration::from_millis(1)).unwrap()));
    row("Turning over", &|key| turning.check(key).is_allowed());
}

fn main() {
    if wanted("verbs") {
        verbs();
    }
    if wanted("queue") {
        table("Waiters on one key, ns each", &["Waiters", "sluicegate"]);
        for waiters in [1000, 100_000] {
            println!(
                "| {waiters} | {:.0} |",
                median((0..ROUNDS).map(|_| queue(waiters)).collect())
            );
        }
    }
    if wanted("inputs") {
        inputs();
    }
}

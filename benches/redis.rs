//! Shared limits beside one script a decision, on a real server. See docs/performance.md.
//!
//! `cargo bench --bench redis --features redis -- SECTION...` runs some of: central, hybrid,
//! accuracy, verbs, outage.

#[path = "../tests/support/server.rs"]
mod server;
mod support;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{IntoConnectionInfo, Script};
use server::Server;
use sluicegate::redis::{OnOutage, Redis, RedisBuilder, Shared};
use sluicegate::{AnyLimiter, ManualClock};
use support::{median, paired, string_key, table, uuid_key, wanted};
use tokio::runtime::Runtime;

const ROUNDS: usize = 7;
const INSTANCES: usize = 20;
const ROOMY: &str = "token-bucket 1/s burst 1000000000";

/// A lean token bucket: one number a key, one read and one write.
const BASELINE: &str = "
local time = redis.call('TIME')
local now, interval, burst = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now) + interval
local excess = full_at - now - burst * interval
if excess > 0 then return {0, 0, excess} end
redis.call('SET', KEYS[1], string.format('%d', full_at), 'PX', string.format('%d', (full_at - now) / 1000 + 1))
return {1, math.floor(-excess / interval), 0}";

struct Bench {
    server: Server,
    runtime: Runtime,
    redis: Redis,
    connection: MultiplexedConnection,
    script: Arc<Script>,
}

fn patient(server: &Server) -> RedisBuilder {
    Redis::builder(&server.url()).deadline(Duration::from_secs(5))
}

fn parse(text: &str) -> AnyLimiter {
    text.parse().unwrap()
}

impl Bench {
    fn start() -> Self {
        let server = Server::configured("save \"\"");
        // One thread for the client leaves the other core to the server.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let redis = runtime.block_on(patient(&server).connect()).unwrap();
        let no_delay = redis::io::tcp::TcpSettings::default().set_nodelay(true);
        let client = redis::Client::open(
            server.url().into_connection_info().unwrap().set_tcp_settings(no_delay),
        );
        let connection =
            runtime.block_on(client.unwrap().get_multiplexed_async_connection()).unwrap();
        Self { server, runtime, redis, connection, script: Arc::new(Script::new(BASELINE)) }
    }

    fn central(&self, name: &str, text: &str) -> Shared {
        Shared::builder(name, parse(text)).central(&self.redis, OnOutage::Closed).unwrap()
    }

    fn cpu_seconds(&self) -> f64 {
        self.server.statistic("cpu", "used_cpu_sys:")
            + self.server.statistic("cpu", "used_cpu_user:")
    }

    /// Microseconds a decision on the wall and on the server's processor. All must be allowed.
    fn run<F>(
        &self,
        load: &Load,
        decide: impl Fn(&'static str) -> F + Clone + Send + 'static,
    ) -> [f64; 2]
    where
        F: Future<Output = bool> + Send,
    {
        let (each, keys) = (load.decisions / load.callers, load.keys);
        let caller = |seed| {
            let (decide, mut random) = (decide.clone(), fastrand::Rng::with_seed(seed as u64));
            self.runtime.spawn(async move {
                for _ in 0..each {
                    assert!(decide(&keys[random.usize(..keys.len())]).await);
                    // Lets the background sync run, as a server's own awaits would.
                    tokio::task::coop::consume_budget().await;
                }
            })
        };
        let (cpu, start) = (self.cpu_seconds(), Instant::now());
        self.runtime
            .block_on(join_all((0..load.callers).map(caller)))
            .into_iter()
            .for_each(Result::unwrap);
        [start.elapsed().as_secs_f64(), self.cpu_seconds() - cpu]
            .map(|seconds| seconds * 1e6 / (each * load.callers) as f64)
    }

    fn baseline(&self, load: &Load) -> [f64; 2] {
        let (script, connection) = (self.script.clone(), self.connection.clone());
        self.run(load, move |key| {
            let (script, mut connection) = (script.clone(), connection.clone());
            async move {
                let reply: (u8, u64, u64) = script
                    .key(key)
                    .arg(1_000_000)
                    .arg(1_000_000_000)
                    .invoke_async(&mut connection)
                    .await
                    .unwrap();
                reply.0 == 1
            }
        })
    }

    fn checks(&self, load: &Load, limiter: &'static Shared) -> [f64; 2] {
        self.run(load, move |key| async move { limiter.check(key).await.is_allowed() })
    }

    fn compare(&self, name: &str, load: &Load, factor: usize, limiter: Shared) {
        let limiter = Box::leak(Box::new(limiter));
        let cpu = RefCell::new([Vec::new(), Vec::new()]);
        let note = |side: usize, [wall, server]: [f64; 2]| {
            cpu.borrow_mut()[side].push(server);
            wall
        };
        let longer = Load { decisions: load.decisions * factor, ..*load };
        let [ours, theirs] = paired(
            ROUNDS,
            [&mut || note(0, self.checks(&longer, limiter)), &mut || note(1, self.baseline(load))],
        );
        let [our_cpu, their_cpu] = cpu.into_inner().map(median);
        println!(
            "| {name} | {:.0} | {:.0} | {:.2}x | {our_cpu:.2} | {their_cpu:.2} | {:.2}x |",
            1e6 / ours.figure,
            1e6 / theirs.figure,
            theirs.ratio,
            their_cpu / our_cpu
        );
    }

    fn fleet(&self, name: &str, text: &str, clock: Option<&ManualClock>) -> Vec<Shared> {
        let instance = |_| {
            let builder = clock
                .into_iter()
                .fold(patient(&self.server), |builder, clock| builder.clock(clock.clone()));
            let redis = self.runtime.block_on(builder.connect()).unwrap();
            Shared::builder(name, parse(text)).hybrid(&redis, OnOutage::Closed).unwrap()
        };
        (0..INSTANCES).map(instance).collect()
    }
}

#[derive(Clone, Copy)]
struct Load {
    callers: usize,
    keys: &'static [String],
    decisions: usize,
}

fn load(callers: usize, keys: u64, make: fn(u64) -> String, decisions: usize) -> Load {
    Load { callers, keys: (0..keys).map(make).collect::<Vec<_>>().leak(), decisions }
}

fn throughput_table(title: &str) {
    table(
        title,
        &["Case", "Decisions a second", "Baseline", "Ratio", "Redis CPU, us", "Baseline", "Ratio"],
    );
}

fn calls_on_one_busy_key(bench: &Bench) {
    const REQUESTS: usize = 30_000;
    let fleet = bench.fleet("busy", "token-bucket 10000/s", None);
    let before = bench.server.script_calls();
    let allowed = bench.runtime.block_on(async {
        let (mut tick, mut allowed) = (tokio::time::interval(Duration::from_millis(1)), 0);
        for request in 0..REQUESTS {
            if request % 10 == 0 {
                tick.tick().await;
            }
            allowed += usize::from(fleet[request % INSTANCES].check("key").await.is_allowed());
        }
        join_all(fleet.iter().map(Shared::flush)).await;
        allowed
    });
    let calls = bench.server.script_calls() - before;
    println!(
        "\nHybrid, {INSTANCES} instances, one key at 10,000 a second: {:.1} requests for each Redis call, {allowed} of {REQUESTS} allowed",
        REQUESTS as f64 / calls as f64
    );
}

/// Twice the limit for ten minutes of the manual clock, through a hybrid fleet and a central limit.
fn accuracy(bench: &Bench, name: &str, pick: fn(&mut fastrand::Rng) -> usize) {
    const PLAN: &str = "token-bucket 1000/min burst 200";
    let clock = ManualClock::new();
    let fleet = bench.fleet(name, PLAN, Some(&clock));
    let redis =
        bench.runtime.block_on(patient(&bench.server).clock(clock.clone()).connect()).unwrap();
    let central = Shared::builder(format!("{name} central"), parse(PLAN))
        .central(&redis, OnOutage::Closed)
        .unwrap();
    let (mut random, mut admitted) = (fastrand::Rng::with_seed(1), [0_u32; 2]);
    bench.runtime.block_on(async {
        for millis in (10..=600_000).step_by(10) {
            clock.set(Duration::from_millis(millis));
            if millis % 100 == 0 {
                // Waits for the sync that the interval has started, which takes no manual time.
                join_all(fleet.iter().map(Shared::flush)).await;
            }
            if millis % 30 == 0 {
                admitted[0] += u32::from(fleet[pick(&mut random)].check("key").await.is_allowed());
                admitted[1] += u32::from(central.check("key").await.is_allowed());
            }
            if [60_000, 600_000].contains(&millis) {
                let [hybrid, central] = admitted.map(f64::from);
                println!(
                    "| {name} | {} | {hybrid} | {central} | {:+.2}% |",
                    millis / 60_000,
                    (hybrid / central - 1.0) * 100.0
                );
            }
        }
    });
}

fn verbs(bench: &Bench) {
    table("Central, 256 callers", &["Case", "A second", "Redis CPU, us"]);
    let row = |name: &str, run: &dyn Fn() -> [f64; 2]| {
        let runs: Vec<_> = (0..3).map(|_| run()).collect();
        let [wall, cpu] = [0, 1].map(|figure| median(runs.iter().map(|run| run[figure]).collect()));
        println!("| {name} | {:.0} | {cpu:.2} |", 1e6 / wall);
    };
    let leak = |name: &str, text: &str| -> &'static Shared {
        Box::leak(Box::new(bench.central(name, text)))
    };
    let (many, one) = (load(256, 10_000, uuid_key, 25_600), load(256, 1, uuid_key, 25_600));
    for algorithm in
        ["fixed-window", "sliding-log", "sliding-counter", "token-bucket", "leaky-bucket"]
    {
        let limiter = leak(algorithm, &format!("{algorithm} 100000/d"));
        row(&format!("{algorithm}, 10,000 UUIDs"), &|| bench.checks(&many, limiter));
    }
    let log = leak("long log", "sliding-log 100000/d");
    row("sliding-log, one key with a limit of 100,000", &|| bench.checks(&one, log));
    let (first, second) = (leak("first", ROOMY), leak("second", ROOMY));
    row("peek", &|| bench.run(&many, move |key| async move { first.peek(key).await.is_allowed() }));
    row("wait, quota ready", &|| {
        bench.run(&many, move |key| async move { first.request(key).wait().await.is_ok() })
    });
    row("two limits", &|| {
        bench.run(&many, move |key| async move {
            first.request(key).and(second.request(key)).check().await.is_allowed()
        })
    });
    row("charge and refund", &|| {
        bench.run(&many, move |key| async move {
            first.request(key).charge().await.unwrap().refund().await;
            true
        })
    });
}

/// With the default deadline: the slowest decision on a frozen server, and the time to recover.
fn outage(bench: &mut Bench) {
    table("Outages of 3 s, ms", &["Server", "Slowest decision", "Back in service after"]);
    let redis = bench.runtime.block_on(Redis::connect(&bench.server.url())).unwrap();
    let limiter = Shared::builder("outage", parse(ROOMY)).central(&redis, OnOutage::Open).unwrap();
    // Decides every millisecond until `done`, and gives the slowest call and the whole time.
    let poll = |done: &dyn Fn(bool, Duration) -> bool| {
        bench.runtime.block_on(async {
            let (start, mut slowest) = (Instant::now(), Duration::ZERO);
            loop {
                let call = Instant::now();
                let degraded = limiter.check("key").await.is_degraded();
                slowest = slowest.max(call.elapsed());
                if done(degraded, start.elapsed()) {
                    break [slowest, start.elapsed()].map(|time| time.as_millis());
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
    };
    let mut row = |name: &str, fail: fn(&mut Server), mend: fn(&mut Server)| {
        fail(&mut bench.server);
        let [slowest, _] = poll(&|_, time| time.as_secs() >= 3);
        mend(&mut bench.server);
        let [_, recovery] = poll(&|degraded, time| !degraded || time.as_secs() >= 60);
        println!("| {name} | {slowest} | {recovery} |");
    };
    row("Frozen", |server| server.signal("STOP"), |server| server.signal("CONT"));
    row("Killed", Server::kill, Server::restart);
}

fn main() {
    let mut bench = Bench::start();
    if wanted("central") {
        throughput_table("Central, token bucket, 10,000 keys");
        bench.compare(
            "256 callers",
            &load(256, 10_000, string_key, 51_200),
            2,
            bench.central("many", ROOMY),
        );
        bench.compare(
            "1 caller",
            &load(1, 10_000, string_key, 3000),
            1,
            bench.central("one", ROOMY),
        );
    }
    if wanted("hybrid") {
        throughput_table("Hybrid, 256 callers on 1,000 busy keys");
        for (name, on_outage) in [
            ("Failing closed", OnOutage::Closed),
            ("With a share for outages", OnOutage::Share(20)),
        ] {
            let hybrid =
                Shared::builder(name, parse(ROOMY)).hybrid(&bench.redis, on_outage).unwrap();
            bench.compare(name, &load(256, 1000, string_key, 25_600), 100, hybrid);
        }
        calls_on_one_busy_key(&bench);
    }
    if wanted("accuracy") {
        table(
            "Hybrid, 20 instances, 1,000 a minute with bursts of 200, at twice the limit",
            &["Traffic", "Minutes", "Hybrid", "Central", "Difference"],
        );
        accuracy(&bench, "Even", |random| random.usize(..INSTANCES));
        accuracy(&bench, "80% on one instance", |random| {
            if random.f64() < 0.8 { 0 } else { random.usize(1..INSTANCES) }
        });
    }
    if wanted("verbs") {
        verbs(&bench);
    }
    if wanted("outage") {
        outage(&mut bench);
    }
}

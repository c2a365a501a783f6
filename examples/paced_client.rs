//! Paces calls to a paid API by requests and by tokens:
//! `cargo run --example paced_client --features tokio`.
//!
//! Each call waits for both limits, is charged its highest possible cost, and settles at the real
//! one. The API is simulated, with caps by the second so that the run is short.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use sluicegate::{Clock, Quota, SlidingLog, Unkeyed};
use tokio::time::{Instant, sleep};

// The provider's published caps.
const WINDOW: Duration = Duration::from_secs(1);
const REQUEST_CAP: u64 = 8;
const TOKEN_CAP: u64 = 6000;

/// A call reaches the provider a little after it is charged here, so our window is a little longer.
const TRANSIT_MARGIN: Duration = Duration::from_millis(50);
const LONGEST_REPLY: u64 = 500;
const CALLS: u64 = 24;
const CALLS_IN_FLIGHT: usize = 4;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // The calls matter more than their log, so a closed pipe does not stop them.
    run(&Api::default(), &|line| drop(writeln!(io::stdout(), "{line}"))).await
}

async fn run(api: &Api, print: &dyn Fn(String)) -> anyhow::Result<()> {
    // A sliding log never passes its limit in any window. A bucket's burst and refill together can.
    let limit = |cap| {
        let log = SlidingLog::new(Quota::new(cap, WINDOW + TRANSIT_MARGIN)?);
        anyhow::Ok(Unkeyed::builder(log).clock(Clock::tokio()).build())
    };
    let (requests, tokens) = (limit(REQUEST_CAP)?, limit(TOKEN_CAP)?);
    let start = Instant::now();
    let log = |event: String| print(format!("{:5.2} s  {event}", start.elapsed().as_secs_f64()));

    let call = async |number: u64| {
        // Short prompts meet the request cap first, and long ones the token cap.
        let prompt = if number <= CALLS / 2 { 100 } else { 1000 };
        let estimate = prompt + LONGEST_REPLY;
        loop {
            let charge = requests.request().and(tokens.request().cost(estimate)).wait().await?;
            match api.complete(prompt).await {
                Response::Completed { used } => {
                    charge.settle_each([1, used]);
                    log(format!("call {number:2}: reserved {estimate:4} tokens, used {used:4}"));
                    return anyhow::Ok(());
                }
                Response::TooManyRequests { retry_after } => {
                    // Pause first, or the refund would let a waiting call through.
                    requests.pause(retry_after);
                    charge.refund();
                    log(format!("call {number:2}: 429, so all calls pause for {retry_after:?}"));
                }
            }
        }
    };

    print(format!("The API allows {REQUEST_CAP} requests and {TOKEN_CAP} tokens in any second."));
    stream::iter(1..=CALLS).map(Ok).try_for_each_concurrent(CALLS_IN_FLIGHT, call).await?;
    let (served, over_cap) = (api.served.borrow().len(), api.refused_over_cap.get());
    log(format!("done: {served} calls served, {over_cap} refused for passing a cap"));
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Response {
    Completed { used: u64 },
    TooManyRequests { retry_after: Duration },
}

/// The provider. It keeps its own books, so it would catch a client that paced itself wrongly.
#[derive(Default)]
struct Api {
    arrivals: RefCell<Vec<Instant>>,
    /// When each served call arrived, and its tokens.
    served: RefCell<Vec<(Instant, u64)>>,
    refused_over_cap: Cell<u64>,
}

impl Api {
    const LATENCY: Duration = Duration::from_millis(80);
    /// This request gets a 429 although it is within the caps, as when a provider is overloaded.
    const OVERLOADED_AT: usize = 11;
    const OVERLOAD: Duration = Duration::from_millis(700);

    async fn complete(&self, prompt: u64) -> Response {
        let response = self.admit(prompt);
        if matches!(response, Response::Completed { .. }) {
            sleep(Self::LATENCY).await;
        }
        response
    }

    fn admit(&self, prompt: u64) -> Response {
        let now = Instant::now();
        let (mut arrivals, mut served) = (self.arrivals.borrow_mut(), self.served.borrow_mut());
        arrivals.push(now);
        if arrivals.len() == Self::OVERLOADED_AT {
            return Response::TooManyRequests { retry_after: Self::OVERLOAD };
        }

        let reply = fastrand::Rng::with_seed(arrivals.len() as u64).u64(1..=LONGEST_REPLY);
        let used = prompt + reply;
        let recent = &served[served.partition_point(|&(time, _)| now - time >= WINDOW)..];
        let recent_tokens: u64 = recent.iter().map(|(_, tokens)| tokens).sum();
        if recent.len() as u64 >= REQUEST_CAP || recent_tokens + used > TOKEN_CAP {
            self.refused_over_cap.update(|count| count + 1);
            return Response::TooManyRequests { retry_after: WINDOW };
        }
        served.push((now, used));
        Response::Completed { used }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn serves_every_call_within_the_caps_and_obeys_the_429() {
        let (api, lines, start) = (Api::default(), RefCell::new(Vec::new()), Instant::now());
        run(&api, &|line| lines.borrow_mut().push(line)).await.unwrap();

        let (lines, arrivals) = (lines.take(), api.arrivals.take());
        assert!(lines.last().unwrap().ends_with("24 calls served, 0 refused for passing a cap"));
        assert_eq!(lines.iter().filter(|line| line.contains(": 429,")).count(), 1);
        assert!(arrivals[Api::OVERLOADED_AT] - arrivals[Api::OVERLOADED_AT - 1] >= Api::OVERLOAD);
        assert!(start.elapsed() < 6 * WINDOW, "took {:?} of paused time", start.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn the_api_refuses_a_client_that_does_not_pace_itself() {
        for (prompt, within_caps) in [(1, REQUEST_CAP), (TOKEN_CAP / 2, 1)] {
            let api = Api::default();
            for _ in 0..within_caps {
                assert!(matches!(api.admit(prompt), Response::Completed { .. }));
            }
            assert_eq!(api.admit(prompt), Response::TooManyRequests { retry_after: WINDOW });
        }
    }
}

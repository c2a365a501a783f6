//! The worked timelines, on injected whole microseconds and with waits rounded up.

use std::time::Duration;

use sluicegate::{Keyed, ManualClock, Outcome};

use crate::{Server, central, limiter, on_manual_clock, seen, timeline};

fn rounded_up(time: Duration) -> Duration {
    Duration::from_micros(time.as_nanos().div_ceil(1000) as u64)
}

#[tokio::test]
async fn every_row_holds_in_redis() {
    let server = Server::start();
    let (redis, clock) = on_manual_clock(&server).await;
    for (number, case) in timeline::cases().iter().enumerate() {
        let shared = central(&redis, &number.to_string(), case.limiter);
        let local_clock = ManualClock::new();
        let local = Keyed::builder(limiter(case.limiter)).clock(local_clock.clone()).build();
        let mut charged_off_grid = false;
        for row in &case.rows {
            // A row that is a nanosecond from an edge stays on its side of it.
            let passes = matches!(row.outcome, Outcome::Allowed | Outcome::Queued { .. });
            let rounded_down = Duration::from_micros(row.at.as_micros() as u64);
            let at = if passes { rounded_up(row.at) } else { rounded_down };
            clock.set(at);
            local_clock.set(at);
            let (ours, theirs) = match row.charges {
                true => (local.check_n("key", row.cost), shared.check_n("key", row.cost).await),
                false => (local.peek_n("key", row.cost), shared.peek_n("key", row.cost).await),
            };
            let place = format!("timelines.txt:{} ({})", row.line, case.name);
            assert_eq!(seen(theirs), seen(ours), "{place}");
            assert_eq!(theirs.is_allowed(), passes, "{place}");

            charged_off_grid |= passes && at != row.at;
            if at == row.at && !charged_off_grid {
                let outcome = match row.outcome {
                    Outcome::Queued { delay } => Outcome::Queued { delay: rounded_up(delay) },
                    Outcome::Denied { retry_after } => {
                        Outcome::Denied { retry_after: rounded_up(retry_after) }
                    }
                    other => other,
                };
                assert_eq!(
                    (theirs.outcome(), theirs.remaining(), theirs.reset_after()),
                    (outcome, row.remaining, rounded_up(row.reset_after)),
                    "{place}"
                );
            }
        }
    }
}

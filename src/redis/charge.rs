use std::fmt;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::claim::{Claim, Paid};
use super::decide::Few;
use super::wire::Verb;
use crate::Decision;

/// A shared request that was admitted and charged. Settle it once, or drop it to keep the charge.
///
/// It works as a [`Charge`](crate::Charge) does. Settling is sent once at most, so if Redis is out
/// of reach then, the charge stays as it is.
pub struct SharedCharge {
    pub(super) claims: Few<Claim>,
    pub(super) decision: Decision,
    pub(super) paid: Few<Paid>,
}

impl SharedCharge {
    /// The decision that admitted the request. After a wait, its delay is already over.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The units taken from the first limit.
    pub fn cost(&self) -> u64 {
        self.costs().next().unwrap_or(0)
    }

    /// The units taken from each limit, in the request's order.
    pub fn costs(&self) -> impl Iterator<Item = u64> {
        self.paid.iter().map(|paid| paid.cost)
    }

    /// Gives back what still counts of the charge. See [`Charge::refund`](crate::Charge::refund).
    pub async fn refund(self) {
        self.settle(0).await;
    }

    /// Settles every limit at the real cost. See [`Charge::settle`](crate::Charge::settle).
    pub async fn settle(self, actual: u64) {
        self.settle_each(std::iter::repeat(actual)).await;
    }

    /// Settles each limit at its own real cost, in the request's order. A limit that is given no
    /// cost keeps its charge.
    pub fn settle_each(
        self,
        actual: impl IntoIterator<Item = u64>,
    ) -> impl Future<Output = ()> + Send + 'static {
        let all = self.claims.into_iter().zip(self.paid).zip(actual);
        let settling = join_all(
            all.map(|((claim, paid), actual)| async move { settle(&claim, paid, actual).await }),
        );
        async move {
            settling.await;
        }
    }

    /// Refunds without being awaited, for a caller that is being dropped.
    pub(crate) fn refund_in_background(self) {
        for (claim, paid) in self.claims.into_iter().zip(self.paid) {
            if settle_in_process(&claim, &paid, 0, ANY_WAITER) {
                drop(settle_as_task(&claim, paid, 0, ANY_WAITER));
            }
        }
    }
}

/// Rouses a first waiter of any number.
const ANY_WAITER: u64 = 0;

/// True if Redis has to be told too.
fn settle_in_process(claim: &Claim, paid: &Paid, actual: u64, rouse_from: u64) -> bool {
    let (inner, key, own) = (&claim.shared.0, &claim.key, paid.own_limiter);
    if actual == paid.cost {
        return false;
    }
    if let (Some(share), Some(stub)) = (&inner.share, &paid.share) {
        let only_noted = paid.central.is_some() || paid.hybrid.is_some();
        match actual.checked_sub(paid.cost) {
            Some(excess) if only_noted => _ = share.note(key, own, excess),
            _ if only_noted => share.settle(key, own, stub, actual.min(stub.cost)),
            _ => share.settle(key, own, stub, actual),
        }
    }
    if let (Some(hybrid), Some(stub)) = (inner.hybrid(), &paid.hybrid) {
        hybrid.settle(key, own, stub, actual);
    }
    inner.lines.rouse_from(key, rouse_from);
    paid.central.is_some()
}

async fn settle_in_redis(claim: &Claim, paid: Paid, actual: u64, rouse_from: u64) {
    let Some(header) = paid.central else { return };
    // A failure has been logged as an outage, and must not be made up for by sending again.
    _ = claim
        .shared
        .0
        .order(&claim.key, paid.own_limiter, Verb::Settle { paid: header, cost: paid.cost, actual })
        .await;
    claim.shared.0.lines.rouse_from(&claim.key, rouse_from);
}

fn settle_as_task(
    claim: &Claim,
    paid: Paid,
    actual: u64,
    rouse_from: u64,
) -> Option<tokio::task::JoinHandle<()>> {
    let runtime = claim.shared.0.remote.as_ref()?.redis.runtime();
    let claim = claim.clone();
    Some(runtime.spawn(async move { settle_in_redis(&claim, paid, actual, rouse_from).await }))
}

async fn settle(claim: &Claim, paid: Paid, actual: u64) {
    if settle_in_process(claim, &paid, actual, ANY_WAITER) {
        settle_in_redis(claim, paid, actual, ANY_WAITER).await;
    }
}

/// Settles as part of a decision, which waits for it until `deadline` and no longer.
///
/// `number` is the request's place among waiters. Only a later one is roused: the charge left
/// earlier ones their part, and a waiter that roused itself would never rest.
pub(super) async fn settle_by(
    claim: &Claim,
    paid: Paid,
    actual: u64,
    number: u64,
    deadline: Option<Instant>,
) {
    let later = number.saturating_add(1);
    if settle_in_process(claim, &paid, actual, later)
        && let (Some(task), Some(deadline)) = (settle_as_task(claim, paid, actual, later), deadline)
    {
        _ = tokio::time::timeout_at(deadline, task).await;
    }
}

impl fmt::Debug for SharedCharge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCharge").field("decision", &self.decision).finish_non_exhaustive()
    }
}

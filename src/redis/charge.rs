use std::fmt;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::claim::{Claim, Paid};
use super::decide::Few;
use super::wire::{Header, Verb};
use crate::Decision;

/// A shared request that was admitted and charged. Settle it once, or drop it to keep the charge.
///
/// It works as a [`Charge`](crate::Charge) does. Settling starts with the call, and goes on even if
/// its future is dropped. That future ends when Redis has answered, or at the connection's deadline.
/// It is sent once at most, so if Redis is out of reach then, the charge stays as it is.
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

    /// The units taken. See [`Charge::cost`](crate::Charge::cost).
    pub fn cost(&self) -> u64 {
        let first = self.claims.iter().position(|claim| claim.is_estimate);
        self.costs().nth(first.unwrap_or(0)).unwrap_or(0)
    }

    /// The units taken from each limit, in the request's order.
    pub fn costs(&self) -> impl Iterator<Item = u64> {
        self.paid.iter().map(|paid| paid.cost)
    }

    /// Gives back what still counts of the charge. See [`Charge::refund`](crate::Charge::refund).
    pub fn refund(self) -> impl Future<Output = ()> + Send {
        self.settle_each(std::iter::repeat(0))
    }

    /// Replaces the estimate with the real cost. See [`Charge::settle`](crate::Charge::settle).
    pub fn settle(self, actual: u64) -> impl Future<Output = ()> + Send {
        let all = !self.claims.iter().any(|claim| claim.is_estimate);
        let each = self.claims.iter().zip(self.costs());
        let each: Few<u64> = each
            .map(|(claim, cost)| if all || claim.is_estimate { actual } else { cost })
            .collect();
        self.settle_each(each)
    }

    /// Settles each limit at its own real cost, in the request's order. A limit that is given no
    /// cost keeps its charge.
    pub fn settle_each(
        self,
        actual: impl IntoIterator<Item = u64>,
    ) -> impl Future<Output = ()> + Send + 'static {
        let all = self.claims.iter().zip(self.paid).zip(actual);
        let sent = all.map(|((claim, paid), actual)| settle(claim, paid, actual, ANY_WAITER, None));
        join_all(sent).map(drop)
    }
}

/// Rouses a first waiter of any number.
const ANY_WAITER: u64 = 0;

/// Returns the state that Redis charged, if Redis has to be told too.
fn settle_in_process(claim: &Claim, paid: &Paid, actual: u64, rouse_from: u64) -> Option<Header> {
    let (inner, key, own) = (&claim.shared.0, &claim.key, paid.own_limiter);
    if actual == paid.cost {
        return None;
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
    paid.central
}

/// Settles in process at once, and in Redis as a task, which goes on if the caller stops waiting.
///
/// The future ends when Redis has answered, or at `deadline`, which is by default the connection's.
/// A key's first waiter is roused unless it came before number `rouse_from`.
pub(super) fn settle(
    claim: &Claim,
    paid: Paid,
    actual: u64,
    rouse_from: u64,
    deadline: Option<Instant>,
) -> impl Future<Output = ()> + use<> {
    let unsettled = settle_in_process(claim, &paid, actual, rouse_from);
    let task = unsettled.zip(claim.shared.0.remote.as_ref()).map(|(header, remote)| {
        let Claim { shared, key, .. } = claim.clone();
        let task = remote.redis.runtime().spawn(async move {
            let verb = Verb::Settle { paid: header, cost: paid.cost, actual };
            // A failure has been logged, and must not be made up for by sending again.
            _ = shared.0.order(&key, paid.own_limiter, verb).await;
            shared.0.lines.rouse_from(&key, rouse_from);
        });
        (task, deadline.unwrap_or_else(|| remote.redis.deadline()))
    });
    async move {
        if let Some((task, deadline)) = task {
            _ = tokio::time::timeout_at(deadline, task).await;
        }
    }
}

impl fmt::Debug for SharedCharge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCharge").field("decision", &self.decision).finish_non_exhaustive()
    }
}

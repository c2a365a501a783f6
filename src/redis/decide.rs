//! Deciding a request's claims, wherever each of them is kept.
//!
//! Claims that one script call can reach are decided together. The rest are charged in turn, and
//! refunded if a later one refuses, which can deny in a race but never over-admits.

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::claim::{Claim, Member, Paid};
use super::shared::{Inner, Remote};
use super::wire::{Group, Operation, Verb};
use super::{OnOutage, central, charge};
use crate::decision::{Standing, Verdict};
use crate::store::Ask;
use crate::{Cause, Decision, Key, Limiter};

pub(super) type Few<T> = SmallVec<[T; 2]>;
/// A claim's decision, and its charge if one was made.
type Decided = (Decision, Option<Paid>);

/// What a client is told to wait during an outage, in nanoseconds.
pub(super) const OUTAGE_RETRY: u64 = 1_000_000_000;

pub(super) struct Attempt {
    pub decision: Decision,
    pub each: Few<Decision>,
    /// What each claim had to leave for earlier waiters.
    pub owed: Few<u64>,
    /// Empty unless the request was charged.
    pub paid: Few<Paid>,
}

impl Attempt {
    /// Counts a request that passed on all of its limits, and any other on those that refused it.
    pub fn count(&self, claims: &[Claim]) {
        for (claim, own) in claims.iter().zip(&self.each) {
            if own.is_allowed() == self.decision.is_allowed() {
                claim.shared.0.count(own);
            }
        }
    }
}

/// Checks one key.
pub(super) async fn alone(inner: &Inner, key: Key, cost: u64) -> Decision {
    let Some(member) = inner.member(&key, Ask { cost, least: None }, None) else {
        return Decision::unlimited();
    };
    let member = Member { owed: inner.lines.owed_before(&key, u64::MAX), ..member };
    match in_process(&member, true) {
        Ok((decision, _)) => decision,
        Err(remote) => in_redis(remote, &[member], true, remote.redis.deadline()).await[0].0,
    }
}

/// Decides a claim without I/O, or says where it has to go.
#[inline]
fn in_process<'a>(member: &Member<'a>, taking: bool) -> Result<Decided, &'a Remote> {
    let Some(remote) = &member.inner.remote else { return Ok(by_share(member, taking)) };
    if member.limiter.capacity() == 0 {
        let never = Verdict::Never(Cause::Capacity);
        return Ok((Decision::known(member.limiter.quota(), never, Standing::default()), None));
    }
    let Remote { redis, hybrid: Some(hybrid), .. } = remote else { return Err(remote) };
    if !redis.is_available()
        && !redis.router().is_reachable(&redis.key_name(&member.inner.name, member.key))
    {
        return Ok(without_redis(remote, member, taking));
    }
    let (decision, stub) = hybrid.decide(member, taking).ok_or(remote)?;
    Ok((decision, stub.map(|stub| Paid { hybrid: Some(stub), ..noted(member, stub.cost) })))
}

fn by_share(member: &Member<'_>, taking: bool) -> Decided {
    let Some(share) = &member.inner.share else { return (Decision::unlimited(), None) };
    let (decision, stub) = share.decide(member, taking);
    (decision, stub.map(|stub| Paid { share: Some(stub), ..member.paid(stub.cost) }))
}

/// A charge that was made elsewhere, noted in the share that stands by for an outage.
#[inline]
fn noted(member: &Member<'_>, units: u64) -> Paid {
    let share = member
        .inner
        .share
        .as_ref()
        .map(|share| share.note(member.key, member.own_limiter(), units));
    Paid { share, ..member.paid(units) }
}

fn without_redis(remote: &Remote, member: &Member<'_>, taking: bool) -> Decided {
    let quota = member.limiter.quota();
    let outage =
        Standing { remaining: 0, wait: OUTAGE_RETRY, refill: OUTAGE_RETRY, reset: OUTAGE_RETRY };
    let unavailable = (Decision::known(quota, Verdict::Denied(Cause::Outage), outage), None);
    let (decision, paid) = match remote.on_outage {
        _ if member.need() > member.limiter.capacity() => {
            (Decision::known(quota, Verdict::Never(Cause::Capacity), Standing::default()), None)
        }
        OnOutage::Open => (Decision::unlimited(), taking.then(|| member.paid(member.ask.cost))),
        OnOutage::Closed => unavailable,
        OnOutage::Share(_) => match by_share(member, taking) {
            // Too large for a share, but it can pass once Redis is back.
            (decision, _) if decision.cause() == Some(Cause::Capacity) => unavailable,
            decided => decided,
        },
    };
    (decision.degraded(), paid)
}

/// Decides claims that share a slot in one script call, or else each by its outage policy.
async fn in_redis(
    remote: &Remote,
    members: &[Member<'_>],
    mut taking: bool,
    deadline: Instant,
) -> Few<Decided> {
    let operation = |member: &Member<'_>| Operation {
        key: remote.redis.key_name(&member.inner.name, member.key),
        limiter: member.limiter,
        verb: if taking { Verb::Take(member.terms()) } else { Verb::Peek(member.terms()) },
    };
    let group: Group = members.iter().map(operation).collect();
    let Ok(replies) = remote.redis.router().call(group, Some(deadline)).await else {
        let by_policy = |(place, member): (usize, &Member<'_>)| {
            // What a twin has been charged no longer needs room beside it.
            let is_twin = |earlier: &Member<'_>| {
                earlier.inner.shares_keys_with(member.inner) && earlier.key == member.key
            };
            let twins =
                if taking && members[..place].iter().any(is_twin) { 0 } else { member.twins };
            let remote = member.inner.remote.as_ref().unwrap_or(remote);
            let decided = without_redis(remote, &Member { twins, ..*member }, taking);
            taking &= decided.0.is_allowed();
            decided
        };
        return members.iter().enumerate().map(by_policy).collect();
    };
    let mut decided: Few<Decided> = (members.iter().zip(&replies))
        .map(|(member, reply)| {
            if let Some(hybrid) = member.inner.hybrid() {
                hybrid.learn_from_decision(member, &reply.header);
            }
            let paid = reply
                .charged
                .map(|units| Paid { central: Some(reply.header), ..noted(member, units) });
            (central::decision(member, reply), paid)
        })
        .collect();
    // The script has the last word: what it did not charge must not pass.
    if taking && decided.iter().all(|(decision, paid)| decision.is_allowed() && paid.is_none()) {
        decided[0].0 = decided[0].0.postponed(1000, Cause::Quota);
    }
    decided
}

/// `number` is the waiter's, or `u64::MAX` to come after all waiters.
fn members(claims: &[Claim], patience: u64, number: u64) -> Few<(usize, Member<'_>)> {
    let member = |index: usize| {
        let claim = &claims[index];
        let inner = &claim.shared.0;
        let others = claims
            .iter()
            .enumerate()
            .filter(|(other, theirs)| *other != index && claim.is_twin(theirs));
        let twins = others.fold(0, |sum, (_, twin)| twin.ask.cost.saturating_add(sum));
        let member = inner.member(&claim.key, claim.ask, claim.plan)?;
        Some((
            index,
            Member { twins, owed: inner.lines.owed_before(&claim.key, number), patience, ..member },
        ))
    };
    let mut members: Few<_> = (0..claims.len()).filter_map(member).collect();
    // A leaky bucket goes last, since it cannot give back a place that leaves at once.
    members.sort_by_key(|(_, member)| (member.limiter.queues(), member.inner.is_central()));
    members
}

/// Moves the claims that one script call can decide along with `first` out of `rest`.
fn group_with<'a>(
    first: (usize, Member<'a>),
    remote: &Remote,
    rest: &mut Few<(usize, Member<'a>)>,
) -> (Few<usize>, Few<Member<'a>>) {
    let redis = &remote.redis;
    let slot = |member: &Member<'_>| {
        redis.router().slot(|| redis.key_name(&member.inner.name, member.key))
    };
    let (mut places, mut group): (Few<_>, Few<_>) = (smallvec![first.0], smallvec![first.1]);
    let mut none_left_out = true;
    rest.retain(|(place, member)| {
        let same_redis =
            member.inner.remote.as_ref().is_some_and(|theirs| theirs.redis.is_same(redis));
        // A leaky bucket has to stay behind every claim that could still refuse.
        let joins = same_redis
            && (none_left_out || !member.limiter.queues())
            && member.inner.is_central()
            && member.limiter.capacity() > 0
            && slot(member) == slot(&first.1);
        if joins {
            places.push(*place);
            group.push(*member);
        }
        none_left_out &= joins;
        !joins
    });
    (places, group)
}

pub(super) async fn attempt(claims: &[Claim], take: bool, patience: u64, number: u64) -> Attempt {
    let mut rest = members(claims, patience, number);
    let mut owed: Few<u64> = smallvec![0; claims.len()];
    rest.iter().for_each(|(place, member)| owed[*place] = member.owed);
    let exempt = |claim: &Claim| {
        (Decision::unlimited(), Some(Paid { cost: claim.ask.cost, ..Paid::default() }))
    };
    let mut decided: Few<Decided> = claims.iter().map(exempt).collect();
    let second_queue =
        rest.iter().filter(|(_, member)| member.limiter.queues() && member.ask.cost > 0).nth(1);
    let second_queue = second_queue.map(|(place, _)| *place);
    let mut taking = take && second_queue.is_none();
    let (mut deadline, mut partial) = (None, u64::MAX);

    while !rest.is_empty() {
        for (_, member) in rest.iter_mut().filter(|(_, member)| member.ask.least.is_some()) {
            member.ask.cost = member.ask.cost.min(partial);
        }
        let first = rest.remove(0);
        let (places, results) = match in_process(&first.1, taking) {
            Ok(result) => (smallvec![first.0], smallvec![result]),
            Err(remote) => {
                let (places, group) = group_with(first, remote, &mut rest);
                let deadline = *deadline.get_or_insert_with(|| remote.redis.deadline());
                (places, in_redis(remote, &group, taking, deadline).await)
            }
        };
        for (place, (decision, paid)) in places.into_iter().zip(results) {
            taking &= decision.is_allowed();
            if let (Some(paid), Some(_)) = (&paid, claims[place].ask.least) {
                partial = partial.min(paid.cost);
            }
            decided[place] = (decision, paid);
        }
        // What a twin has been charged no longer needs room beside it.
        for (place, member) in rest.iter_mut().filter(|_| taking) {
            let charged =
                decided.iter().zip(claims).filter(|((decision, _), _)| decision.quota().is_some());
            if charged.into_iter().any(|(_, claim)| claim.is_twin(&claims[*place])) {
                member.twins = 0;
            }
        }
    }
    if let Some(place) = second_queue {
        decided[place].0 = decided[place].0.revised(Verdict::Never(Cause::TwoLeakyBuckets), |_| {});
    }

    // Gives back all of a refused request, and what partial claims took above the least of them.
    for (claim, (decision, paid)) in claims.iter().zip(&mut decided) {
        let Some(paid) = paid else { continue };
        let keep =
            if !taking { 0 } else { claim.ask.least.map_or(paid.cost, |_| paid.cost.min(partial)) };
        if keep < paid.cost {
            // Only a later waiter is roused: the charge left earlier ones their part, and a waiter
            // that roused itself would never rest.
            charge::settle(claim, *paid, keep, number.saturating_add(1), deadline).await;
            let back = paid.cost - keep;
            *decision = decision
                .revised(decision.verdict(), |s| s.remaining = s.remaining.saturating_add(back));
            paid.lower_to(keep);
        }
    }
    let each: Few<Decision> = decided.iter().map(|(decision, _)| *decision).collect();
    let paid =
        decided.iter().filter(|_| taking).map(|(_, paid)| paid.unwrap_or_default()).collect();
    Attempt { decision: Decision::combine(&each, |place| claims[place].ask.cost), each, owed, paid }
}

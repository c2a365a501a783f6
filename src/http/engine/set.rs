//! Handing a request's limits to the request engine, as one set.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::config::Config;
use super::meter::LimitAsk;
use crate::clock::TokioTimer;
use crate::decision::Combined;
use crate::request::{self, AtOnce, ClaimList, Others, Report, Terms};
use crate::{Charge, Decision, Owned, Request};

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// What a set was told.
pub(super) struct SetAnswer {
    pub decision: Decision,
    /// Each limit's own decision, unless there is only one.
    report: Report,
    /// Kept only if the request passed, and something may settle it or it has permits.
    pub charges: Option<Charges>,
}

impl SetAnswer {
    /// For a request that no limit covers.
    #[inline(always)]
    pub fn unlimited() -> Self {
        Self { decision: Decision::unlimited(), report: Report::default(), charges: None }
    }

    fn combine(&mut self, entries: &[LimitAsk<'_>]) {
        let each = self.report.each.iter().zip(entries);
        self.decision = Combined::of(each.map(|(own, entry)| (*own, entry.cost)));
    }

    /// Each limit's own decision, for as many as there were.
    #[inline]
    pub fn each(&self) -> &[Decision] {
        match &self.report.each[..] {
            [] => std::slice::from_ref(&self.decision),
            each => each,
        }
    }
}

/// Decides `entries` and fills in `answer`, or else gives the future that waits for the answer.
#[inline(always)]
pub(super) fn decide(
    config: &Config,
    (entries, keeps_charges): (&[LimitAsk<'_>], bool),
    answer: &mut SetAnswer,
) -> Option<BoxFuture<SetAnswer>> {
    let is_decided = match entries {
        [] => true,
        _ if keeps_charges => false,
        [only] => {
            config.limits[only.place].meter.decide_alone(only, &config.terms, &mut answer.decision)
        }
        _ => take_at_once(config, entries, answer),
    };
    if is_decided { None } else { decide_claims(config, (entries, keeps_charges), answer) }
}

/// The early return for several limits.
#[inline(never)]
fn take_at_once(config: &Config, entries: &[LimitAsk<'_>], answer: &mut SetAnswer) -> bool {
    let take_before = |entry: &LimitAsk<'_>, all: &mut AtOnce<'_>, rest: Others<'_>| {
        config.limits[entry.place].meter.take_before(entry, all, rest)
    };
    let each = answer.report.fill(entries.len(), Decision::unlimited());
    let mut all = AtOnce::new(config.terms, &mut []).reporting(each);
    let is_taken = request::take_each(entries, take_before, &mut all, &mut |_| true);
    // The headers describe each limit, so only a handler asks which of them binds.
    if is_taken && config.settings.exposes_decision {
        answer.combine(entries);
    }
    is_taken
}

/// As [`decide`], with claims that can outlive the call.
#[inline(never)]
fn decide_claims(
    config: &Config,
    (entries, keeps_charges): (&[LimitAsk<'_>], bool),
    answer: &mut SetAnswer,
) -> Option<BoxFuture<SetAnswer>> {
    let claim = |entry: &LimitAsk<'_>| config.limits[entry.place].meter.claim(entry);
    let (claims, terms) = (Owned(entries.iter().map(claim).collect()), config.terms);
    #[cfg(feature = "redis")]
    if claims.0.iter().any(|claim| claim.remote().is_some()) {
        return Some(later(claims, terms));
    }
    let mut paid = if keeps_charges { claims.unpaid() } else { Default::default() };
    // The others have tried the early return already.
    let is_taken = keeps_charges && {
        let each = answer.report.fill(entries.len(), Decision::unlimited());
        claims.take_with(&mut AtOnce::new(terms, &mut paid).reporting(each), |_| true)
    };
    if is_taken {
        answer.combine(entries);
    } else {
        answer.decision =
            request::decide_in_full(&claims.list(), terms, &mut paid, Some(&mut answer.report));
        if terms.holds(&answer.decision) {
            return Some(later(claims, terms));
        }
    }
    if keeps_charges && answer.decision.is_allowed() {
        answer.charges = Some(Charges::new(Charge { claims, decision: answer.decision, paid }));
    }
    None
}

#[inline(never)]
#[allow(clippy::match_single_binding, reason = "with Redis there are two arms")]
fn later(claims: Owned, terms: Terms) -> BoxFuture<SetAnswer> {
    let mut request = Request::new(claims);
    request.timing.within = terms.within;
    Box::pin(async move {
        let mut report = Report::default();
        let result = match terms.verb {
            #[cfg(feature = "redis")]
            verb @ request::Verb::Check => request.decide_by(verb, Some(&mut report)).await,
            verb => request.wait_by(verb, Some(&mut report), TokioTimer::default()).await,
        };
        let decision = result.as_ref().map_or_else(|refusal| refusal.decision(), Charge::decision);
        SetAnswer { decision, report, charges: result.ok().map(Charges::new) }
    })
}

/// What one set was charged, here or in Redis.
pub(super) struct Charges(
    #[cfg(feature = "redis")] Box<crate::redis::SharedCharge>,
    #[cfg(not(feature = "redis"))] Box<Charge>,
);

impl Charges {
    fn new(charge: Charge) -> Self {
        #[cfg(feature = "redis")]
        let charge = crate::redis::SharedCharge(charge);
        Self(Box::new(charge))
    }

    /// Settles the limit at `index` or releases its permit. What needs Redis is sent at once, and
    /// joins `settling`.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables, reason = "all is done at once"))]
    pub fn settle(&mut self, index: usize, actual: u64, settling: &mut Settling) {
        #[cfg(feature = "redis")]
        if self.0.0.claims.0[index].remote().is_some() {
            let sent = self.0.settle_one(index, actual);
            return settling.0.push(Box::pin(async { _ = sent.await }));
        }
        #[cfg(feature = "redis")]
        let charge = &mut self.0.0;
        #[cfg(not(feature = "redis"))]
        let charge = &mut self.0;
        _ = charge.settle_one(index, actual);
    }
}

/// Settlements that Redis has yet to answer. Dropping it cancels none.
#[derive(Default)]
pub(super) struct Settling(Vec<BoxFuture<()>>);

impl Settling {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(last) = self.0.last_mut() {
            ready!(last.as_mut().poll(cx));
            self.0.pop();
        }
        Poll::Ready(())
    }
}

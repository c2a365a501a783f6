//! What a client is told of a decision.

use std::cmp::Reverse;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::config::Config;
use super::denial::{self, Denial};
use super::fields::{Fields, HeaderFormat, Legacy};
use super::grpc;
use super::head::RequestHead;
use super::key::KeyError;
use super::meter::LimitAsk;
use super::policy::{Bound, States, whole_seconds};
use super::rule::LimitRole;
use super::set::SetAnswer;
use crate::{Cause, Decision, Key};

impl Config {
    /// The headers for a request that these limits have decided.
    #[inline(always)]
    pub fn describe(&self, entries: &[LimitAsk<'_>], answer: &SetAnswer, fields: &mut Fields) {
        if self.settings.shadow || entries.is_empty() {
            return;
        }
        // The compiler does better where it knows which decision is read.
        let each = match entries.len() {
            1 => std::slice::from_ref(&answer.decision),
            count => &answer.each()[..count],
        };
        let (mut short, mut long) = ([0; 192], None);
        let longest = entries.len() * self.longest_state;
        let mut states = States::new(if longest <= short.len() {
            &mut short
        } else {
            long.insert(vec![0; longest])
        });
        for (entry, decision) in entries.iter().zip(each) {
            let remaining = decision.remaining();
            if remaining < entry.cost && answer.decision.is_allowed() {
                self.note_spent(entry, decision, fields);
            }
            if self.has_lists && Bound::of(decision).is_some() {
                states.add(&self.limits[entry.place].policy, decision, remaining);
            }
        }
        if !states.text().is_empty() {
            let policy = |place: usize| &self.limits[place].policy;
            fields.set_lists(self.policy_lists.get(entries, each, policy), states.text());
        }
        if let Some(format) = self.legacy_format {
            fields.rare().legacy = self.legacy(entries, answer, format);
        }
    }

    /// For a limit that has no room for another such request.
    #[inline(never)]
    fn note_spent(&self, entry: &LimitAsk<'_>, decision: &Decision, fields: &mut Fields) {
        // A limit that gives the charge back when an inner layer denies is not spent.
        let rule = &self.limits[entry.place].rule;
        if rule.role == LimitRole::Rate && !rule.refunds(StatusCode::TOO_MANY_REQUESTS) {
            let next_in = &mut fields.rare().next_in;
            *next_in = decision.time_until_room(entry.cost).max(*next_in);
        }
    }

    /// Describes the limit that keeps the client out longest, or else has room for the fewest
    /// such requests. Clients take it that they may go on at the reset.
    #[inline(never)]
    fn legacy(
        &self,
        entries: &[LimitAsk<'_>],
        answer: &SetAnswer,
        format: HeaderFormat,
    ) -> Option<Legacy> {
        let each = entries.iter().zip(answer.each());
        let bounded = each.filter_map(|(entry, own)| Some((entry, own, Bound::of(own)?)));
        let (entry, decision, bound) = bounded.max_by_key(|(entry, own, bound)| {
            let wait = (!own.is_allowed()).then(|| own.retry_after().unwrap_or(Duration::MAX));
            let room = Reverse(own.remaining() / entry.cost.max(1));
            (wait, matches!(bound, Bound::Rate(_)), room, own.reset_after())
        })?;
        let limit = bound.limit();
        let now = match format {
            HeaderFormat::XRateLimitEpoch => self.limits[entry.place].rule.clock.now().wall(),
            _ => 0,
        };
        let reset = decision.reset_after().max(answer.decision.retry_after().unwrap_or_default());
        Some(Legacy {
            limit,
            remaining: decision.remaining().min(limit),
            reset: whole_seconds(Duration::from_nanos(now).saturating_add(reset)),
        })
    }

    /// The response to a request that these limits have denied. In shadow mode there is none.
    #[inline(never)]
    pub fn deny(
        &self,
        head: &RequestHead<'_>,
        entries: &[LimitAsk<'_>],
        answer: &SetAnswer,
    ) -> Option<Response<Bytes>> {
        let decision = &answer.decision;
        // A limit whose store is down has not been violated, unless that is the reason given.
        let is_outage = |own: &Decision| own.cause() == Some(Cause::Outage);
        let each = entries.iter().zip(answer.each());
        let refusing =
            each.filter(|(_, own)| !own.is_allowed() && is_outage(own) == is_outage(decision));
        let binding = &entries[decision.binding()];
        let denial = Denial {
            request: head,
            limit: &self.limits[binding.place].rule.name,
            key: &Key::new(&binding.key),
            decision: *decision,
            violated: refusing.map(|(entry, _)| &*self.limits[entry.place].policy.name).collect(),
        };
        self.settings.observer.iter().for_each(|observe| observe(&denial));
        if self.settings.shadow {
            tracing::info!(policies = ?denial.violated, "in shadow mode, a request that would be denied passes");
            return None;
        }
        let (grpc, mut fields) = (grpc::of_request(&head.view), Fields::default());
        let mut response = denial.response(grpc);
        self.describe(entries, answer, &mut fields);
        fields.write(response.headers_mut());
        if let Some(on_denied) = self.settings.on_denied.as_ref().filter(|_| grpc.is_none()) {
            on_denied(&denial, &mut response);
        }
        Some(response)
    }

    /// The response to a request that has no key. In shadow mode there is none.
    #[cold]
    pub fn keyless(&self, head: &RequestHead<'_>, error: &KeyError) -> Option<Response<Bytes>> {
        if let KeyError::NoPeer(error) = error {
            self.no_peer_logged.call_once(|| tracing::error!("{error}"));
        }
        (!self.settings.shadow).then(|| denial::keyless(error, grpc::of_request(&head.view)))
    }
}

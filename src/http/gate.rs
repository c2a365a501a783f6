//! A layer's settings, and what they make of a request.

use std::sync::Once;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use smallvec::{SmallVec, smallvec};

use super::address::Ranges;
use super::denial::{grpc_content_type, keyless};
use super::fields::Fields;
use super::key::KeyError;
use super::limit::{Ask, Rule};
use super::route::Routes;
use super::ruling::{BoxFuture, Charges, Docket, Ruling};
use super::store::{Taken, Terms};
use super::{ClientAddress, Denial, HeaderFormat, RequestHead};
use crate::time::nanos;
use crate::{Cause, Clock, Decision};

type OnDenied = Box<dyn Fn(&Denial<'_>, &mut Response<Bytes>) + Send + Sync>;

pub(super) struct Gate {
    pub rules: Vec<Rule>,
    pub clients: ClientAddress,
    pub skipped_routes: Routes<()>,
    pub skipped_clients: Ranges,
    pub skips: Vec<Ask<bool>>,
    pub formats: Vec<HeaderFormat>,
    pub on_denied: Option<OnDenied>,
    pub max_delay: Duration,
    pub shadow: bool,
    pub expose_decision: bool,
    pub no_peer_logged: Once,
}

/// What becomes of a request. Only the usual case is left unboxed, to keep this cheap to move.
pub(super) enum Step {
    Pass,
    /// Pass it on, and look at its response for a refund.
    Watch(Box<Charges>),
    /// Pass it on once the clock reads this time.
    Hold(Box<(Clock, u64, Charges)>),
    Answer(Box<Response<Bytes>>),
    AskRedis(BoxFuture<Ruling>),
}

impl Gate {
    #[inline]
    fn skips(&self, head: &RequestHead<'_>) -> bool {
        self.skipped_routes.find(head).is_some()
            || !self.skipped_clients.is_empty()
                && head.client_address().is_ok_and(|client| self.skipped_clients.contains(client))
            || self.skips.iter().any(|skip| skip(head))
    }

    /// Decides a request, and leaves its response's headers in `fields`.
    #[inline]
    pub fn admit<B>(&self, request: &mut Request<B>, fields: &mut Fields) -> Step {
        let head = RequestHead::new(request, &self.clients);
        if self.skips(&head) {
            return Step::Pass;
        }
        let mut covering =
            self.rules.iter().enumerate().filter(|(_, rule)| rule.scope.covers(&head));
        let Some((place, rule)) = covering.next() else { return Step::Pass };
        let second = covering.next();
        if second.is_none() && rule.traits.local {
            let terms = Terms { max_delay: self.max_delay, refundable: rule.refund_if.is_some() };
            match rule.meter.take(&head, terms) {
                Ok(Some(Taken(ref decision, None))) if decision.is_allowed() => {
                    self.pass(request, std::iter::once((place, decision)), decision, fields);
                    return Step::Pass;
                }
                Ok(Some(Taken(decision, charge))) => {
                    let mut ruling =
                        Ruling { each: smallvec![(place, decision)], charges: Charges::default() };
                    ruling.charges.local = charge.map(|charge| (charge, smallvec![place]));
                    return self.conclude(request, ruling, fields);
                }
                Ok(None) => {}
                Err(error) => return self.without_key(&head, &error),
            }
        }

        let mut docket = Docket::new(self.max_delay);
        for (place, rule) in [(place, rule)].into_iter().chain(second).chain(covering) {
            match rule.meter.pending(&head) {
                Ok(pending) => docket.add(place, pending),
                Err(error) => return self.without_key(&head, &error),
            }
        }
        docket.decide().map_or_else(Step::AskRedis, |ruling| self.conclude(request, ruling, fields))
    }

    #[cold]
    fn without_key(&self, head: &RequestHead<'_>, error: &KeyError) -> Step {
        if let KeyError::NoPeer(error) = error {
            self.no_peer_logged.call_once(|| tracing::error!("{error}"));
        }
        if self.shadow {
            Step::Pass
        } else {
            Step::Answer(Box::new(keyless(error, grpc_content_type(head.method(), head.headers()))))
        }
    }

    #[inline]
    fn pass<'a, B>(
        &'a self,
        request: &mut Request<B>,
        each: impl Iterator<Item = (usize, &'a Decision)> + Clone,
        decision: &Decision,
        fields: &mut Fields,
    ) {
        if self.expose_decision {
            request.extensions_mut().insert(*decision);
        }
        for format in &self.formats {
            let mut each = each.clone().map(|(place, own)| (&self.rules[place], own));
            match format {
                HeaderFormat::Draft10 => {
                    fields.add_draft(each.map(|(rule, own)| (&rule.policy, own)))
                }
                HeaderFormat::XRateLimitSeconds => fields.add_legacy(decision, None),
                HeaderFormat::XRateLimitEpoch => {
                    fields.add_legacy(
                        decision,
                        each.nth(decision.binding()).map(|(rule, _)| &rule.traits.clock),
                    );
                }
            }
        }
    }

    pub fn conclude<B>(
        &self,
        request: &mut Request<B>,
        ruling: Ruling,
        fields: &mut Fields,
    ) -> Step {
        let Ruling { each, charges } = ruling;
        let decisions: SmallVec<[Decision; 2]> = each.iter().map(|(_, own)| *own).collect();
        let decision = Decision::combine(&decisions, |index| charges.cost_at(each[index].0));
        self.pass(request, each.iter().map(|(place, own)| (*place, own)), &decision, fields);

        if !decision.is_allowed() {
            // A limit whose store is down has not been violated, unless that is the reason given.
            let is_outage = |own: &Decision| own.cause() == Some(Cause::Outage);
            let refusing = each
                .iter()
                .filter(|(_, own)| !own.is_allowed() && is_outage(own) == is_outage(&decision));
            let violated = refusing.map(|(place, _)| &*self.rules[*place].policy.name).collect();
            return self.deny(request, &Denial { decision, violated }, fields);
        }
        let queued =
            each.iter().filter(|(_, own)| own.is_queued()).max_by_key(|(_, own)| own.delay());
        match queued {
            Some((place, own)) if !self.shadow => {
                let clock = self.rules[*place].traits.clock.clone();
                let until = clock.now().nanos().saturating_add(nanos(own.delay()));
                Step::Hold(Box::new((clock, until, charges)))
            }
            _ if each.iter().any(|(place, _)| self.rules[*place].refund_if.is_some()) => {
                Step::Watch(Box::new(charges))
            }
            _ => Step::Pass,
        }
    }

    fn deny<B>(&self, request: &Request<B>, denial: &Denial<'_>, fields: &mut Fields) -> Step {
        if self.shadow {
            tracing::info!(policies = ?denial.violated, "in shadow mode, a request that would be denied passes");
            return Step::Pass;
        }
        let grpc = grpc_content_type(request.method(), request.headers());
        let on_denied = self.on_denied.as_ref().filter(|_| grpc.is_none());
        let mut response = denial.response(grpc);
        std::mem::take(fields).write(response.headers_mut());
        if let Some(on_denied) = on_denied {
            on_denied(denial, &mut response);
        }
        Step::Answer(Box::new(response))
    }
}

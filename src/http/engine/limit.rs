use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Once};

use http::{Method, StatusCode};

use super::head::RequestHead;
use super::key::KeyBy;
use super::meter::{Metering, PlanFn, PlannedStore};
use super::rule::{LimitRole, Rule, RuleFault};
use super::store::Store;
use super::{plan, policy};
use crate::{ConfigError, Plan};

/// One named limit in a layer: its store, its key, and the requests that it covers.
///
/// ```
/// use sluicegate::http::{Engine, Limit};
/// use sluicegate::{Keyed, Quota, SlidingLog};
///
/// let failed_logins = Limit::new("login", Keyed::new(SlidingLog::new(Quota::per_hour(10))))
///     .route("/login")
///     .method(http::Method::POST)
///     .refund_if(|status| status.is_success());
/// assert!(Engine::builder().limit(failed_logins).build_engine().is_ok());
/// ```
#[must_use]
pub struct Limit<S: Store> {
    rule: Rule,
    store: S,
    plan: Option<PlanFn<S>>,
    named_plans: HashMap<String, Plan<S::Plans>>,
    fault: Option<RuleFault>,
}

impl<S: Store> Limit<S> {
    /// A limit on every request, by client address, at a cost of 1.
    ///
    /// Clients see the name in headers and in the problem body. It must be printable ASCII.
    ///
    /// With an [`InFlight`](crate::InFlight) store, a request holds its permit until the response's
    /// body has ended, failed or been dropped.
    pub fn new(name: impl Into<String>, store: S) -> Self {
        let rule = Rule::new(name.into(), store.profile());
        let checked = policy::check_name(&rule.name);
        Self { rule, store, plan: None, named_plans: HashMap::default(), fault: None }
            .noting("name", checked)
    }

    fn noting(mut self, field: &'static str, result: Result<(), ConfigError>) -> Self {
        self.fault = self.fault.or_else(|| Some(self.rule.fault(field, result.err()?)));
        self
    }

    /// Whose quota a request counts against. An [`Unkeyed`](crate::Unkeyed) store takes none.
    pub fn key(mut self, key: KeyBy) -> Self {
        let expected = "an Unkeyed store has one quota for all; use Keyed to give it a key";
        let result = match self.rule.key.replace(key) {
            Some(_) => Ok(()),
            None => Err(ConfigError::syntax("limit", &self.rule.name, expected)),
        };
        self.noting("key", result)
    }

    /// Covers this route and any others named, in place of all. They share one quota.
    ///
    /// Write the pattern as axum does: `/users/{id}`, `/admin/{*rest}`, or a gRPC method's path. It
    /// covers every spelling of a path that decodes or normalises to it. If the layer is inside one
    /// of axum's nested routers, the prefix may be left out.
    pub fn route(mut self, pattern: &str) -> Self {
        let result = self.rule.routes.add(pattern, ());
        self.noting("routes", result)
    }

    /// Covers this method and any others named, in place of all. `GET` covers `HEAD` too.
    pub fn method(mut self, method: Method) -> Self {
        // Routers answer HEAD with the GET handler, at the same cost.
        self.rule.methods.extend((method == Method::GET).then_some(Method::HEAD));
        self.rule.methods.push(method);
        self
    }

    /// Leaves out the requests for which `skip` is true.
    pub fn skip_if(
        mut self,
        skip: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rule.skips.push(Arc::new(skip));
        self
    }

    /// The cost of a request whose route has no [cost of its own](Self::route_cost).
    pub fn cost(mut self, cost: impl Fn(&RequestHead<'_>) -> u64 + Send + Sync + 'static) -> Self {
        self.rule.cost = Some(Arc::new(cost));
        self
    }

    /// The cost of requests to one route.
    pub fn route_cost(mut self, pattern: &str, cost: u64) -> Self {
        let result = self.rule.route_costs.add(pattern, cost);
        self.noting("route_costs", result)
    }

    /// The request's plan, or `None` for a [named plan](Self::named_plan) or the store's own limiter.
    pub fn plan(
        mut self,
        plan: impl Fn(&RequestHead<'_>) -> Option<Plan<S::Limiter>> + Send + Sync + 'static,
    ) -> Self {
        self.plan = Some(Box::new(plan));
        self.rule.has_plans = true;
        self
    }

    /// The plan of the requests to which [`plan_name`](super::RateLimitBuilder::plan_name) gives
    /// this name.
    pub fn named_plan(mut self, name: impl Into<String>, plan: impl Into<Plan<S::Plans>>) -> Self {
        self.named_plans.insert(name.into(), plan.into());
        (self.rule.has_plans, self.rule.has_named_plans) = (true, true);
        self
    }

    /// Uses the [`Plan`] that an earlier layer put in the request.
    ///
    /// A plan of one algorithm and a plan of [`AnyLimiter`](crate::AnyLimiter) stand in for each
    /// other. One whose algorithm the store cannot run is left unused, and logged once.
    pub fn plan_from_extension(self) -> Self {
        let misfit_logged = Once::new();
        self.plan(move |request| plan::from_extensions(request.extensions(), &misfit_logged))
    }

    /// Refunds a request whose response has a status for which `refund` is true.
    ///
    /// A gRPC status, in the headers or the trailers, counts as the HTTP status that matches it.
    pub fn refund_if(
        mut self,
        refund: impl Fn(StatusCode) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rule.refund_if = Some(Box::new(refund));
        self
    }

    /// Leaves the check to the handler, which learns the key or the cost from the body. It calls
    /// [`RequestLimits::request`](super::RequestLimits::request).
    pub fn checked_by_handler(mut self) -> Self {
        self.rule.by_handler = true;
        self
    }

    /// Counts the bytes of response bodies in place of requests, and slows the bodies to the
    /// limit's pace. It denies no request, and costs and refunds do not apply.
    pub fn pace_bodies(mut self) -> Self {
        let expected = "bodies are paced by a rate, not by a bound on requests in flight";
        let result = match std::mem::replace(&mut self.rule.role, LimitRole::Bandwidth) {
            LimitRole::InFlight => Err(ConfigError::syntax("limit", &self.rule.name, expected)),
            _ => Ok(()),
        };
        self.noting("bandwidth", result)
    }

    /// Whether the store's limiter is a leaky bucket, by the time that the limit is in force.
    #[cfg(feature = "serde")]
    pub(super) fn queueing(mut self, queues: bool) -> Self {
        self.rule.queues = queues;
        self
    }

    pub(super) fn finish(self) -> Result<(Arc<Rule>, Arc<dyn Metering>), RuleFault> {
        let Self { rule, store, plan, named_plans, fault } = self;
        fault.map_or(Ok(()), Err)?;
        if let Some(unused) = rule.route_costs.patterns().find(|route| !rule.reaches(route)) {
            let expected = "it has a cost but is not among the limit's routes";
            let error = ConfigError::syntax("route pattern", unused.text(), expected);
            return Err(rule.fault("route_costs", error));
        }
        Ok((Arc::new(rule), Arc::new(PlannedStore::new(store, plan, named_plans))))
    }
}

impl<S: Store> fmt::Debug for Limit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.rule.name)
            .field("key", &self.rule.key)
            .finish_non_exhaustive()
    }
}

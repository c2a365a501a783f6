use std::fmt;
use std::sync::Once;

use http::{Method, StatusCode};

use super::fields::Policy;
use super::key::KeyError;
use super::route::{Prefix, Routes};
use super::store::{Check, Order, Pending, Profile, Taken, Terms};
use super::{KeyBy, RequestHead, Store, plan};
use crate::{ConfigError, Key, Plan};

pub(super) type Ask<T> = Box<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;

/// One named limit in a layer: its store, its key, and the requests that it covers.
///
/// ```
/// use sluicegate::http::{Limit, RateLimitLayer};
/// use sluicegate::{Keyed, Quota, SlidingLog};
///
/// let failed_logins = Limit::new("login", Keyed::new(SlidingLog::new(Quota::per_hour(10))))
///     .route("/login")
///     .method(http::Method::POST)
///     .refund_if(|status| status.is_success());
/// assert!(RateLimitLayer::builder().limit(failed_logins).build().is_ok());
/// ```
#[must_use]
pub struct Limit<S: Store> {
    name: String,
    meter: Meter<S>,
    scope: Scope,
    refund_if: Option<RefundIf>,
    error: Option<ConfigError>,
}

type RefundIf = Box<dyn Fn(StatusCode) -> bool + Send + Sync>;

/// Which requests a limit covers.
#[derive(Default)]
pub(super) struct Scope {
    routes: Routes<()>,
    methods: Vec<Method>,
    skips: Vec<Ask<bool>>,
}

/// What a covered request is charged, and where.
struct Meter<S: Store> {
    store: S,
    /// `None` if the store has no keys.
    key: Option<KeyBy>,
    route_costs: Routes<u64>,
    cost: Option<Ask<u64>>,
    plan: Option<Ask<Option<Plan<S::Limiter>>>>,
}

/// A limit with its store's type erased.
pub(super) struct Rule {
    pub policy: Policy,
    pub scope: Scope,
    pub profile: Profile,
    pub refund_if: Option<RefundIf>,
    pub meter: Box<dyn Metering>,
    /// Set if checking the client's address is all that there is to this limit.
    pub plain_check: Option<Check>,
}

pub(super) trait Metering: Send + Sync {
    /// Leaves `taken` empty if the request has no key, or its store is not in this process.
    fn take(&self, request: &RequestHead<'_>, terms: Terms, taken: &mut Taken);
    fn pending(&self, request: &RequestHead<'_>) -> Result<Pending, KeyError>;
}

impl<S: Store> Limit<S> {
    /// A limit on every request, by client address, at a cost of 1.
    ///
    /// Clients see the name in headers and in the problem body. It must be printable ASCII.
    pub fn new(name: impl Into<String>, store: S) -> Self {
        let key = store.profile().keyed.then(KeyBy::address);
        let meter = Meter { store, key, route_costs: Routes::default(), cost: None, plan: None };
        Self { name: name.into(), meter, scope: Scope::default(), refund_if: None, error: None }
    }

    /// Whose quota a request counts against. An [`Unkeyed`](crate::Unkeyed) store takes none.
    pub fn key(mut self, key: KeyBy) -> Self {
        if self.meter.key.replace(key).is_none() {
            let expected = "an Unkeyed store has one quota for all; use Keyed to give it a key";
            self.error.get_or_insert(ConfigError::syntax("limit", &self.name, expected));
        }
        self
    }

    /// Covers this route and any others named, in place of all. They share one quota.
    ///
    /// Write the pattern as the router does: `/users/{id}`, `/admin/{*rest}`, or a gRPC method's
    /// path. If the layer is inside a nested router, the prefix may be left out.
    pub fn route(mut self, pattern: &str) -> Self {
        self.error = self.error.or(self.scope.routes.add(pattern, ()).err());
        self
    }

    /// Covers this method and any others named, in place of all. `GET` covers `HEAD` too.
    pub fn method(mut self, method: Method) -> Self {
        // Routers answer HEAD with the GET handler, at the same cost.
        self.scope.methods.extend((method == Method::GET).then_some(Method::HEAD));
        self.scope.methods.push(method);
        self
    }

    /// Leaves out the requests for which `skip` is true.
    pub fn skip_if(
        mut self,
        skip: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.scope.skips.push(Box::new(skip));
        self
    }

    /// The cost of a request whose route has no [cost of its own](Self::route_cost).
    pub fn cost(mut self, cost: impl Fn(&RequestHead<'_>) -> u64 + Send + Sync + 'static) -> Self {
        self.meter.cost = Some(Box::new(cost));
        self
    }

    /// The cost of requests to one route.
    pub fn route_cost(mut self, pattern: &str, cost: u64) -> Self {
        self.error = self.error.or(self.meter.route_costs.add(pattern, cost).err());
        self
    }

    /// The request's plan, or `None` for the store's own limiter.
    pub fn plan(
        mut self,
        plan: impl Fn(&RequestHead<'_>) -> Option<Plan<S::Limiter>> + Send + Sync + 'static,
    ) -> Self {
        self.meter.plan = Some(Box::new(plan));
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
    /// A gRPC error that comes with the response's headers, as a unary call's does, counts as the
    /// HTTP status that matches it. One in the trailers comes too late, and counts as 200.
    pub fn refund_if(
        mut self,
        refund: impl Fn(StatusCode) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.refund_if = Some(Box::new(refund));
        self
    }

    pub(super) fn into_rule(self) -> Result<Rule, ConfigError> {
        let Self { name, meter, scope, refund_if, error } = self;
        error.map_or(Ok(()), Err)?;
        if let Some(unused) = meter.route_costs.patterns().find(|route| !scope.reaches(route)) {
            let expected = "it has a cost but is not among the limit's routes; add it with `route`";
            return Err(ConfigError::syntax("route pattern", unused, expected));
        }
        let is_plain = meter.is_plain() && scope.is_everything() && refund_if.is_none();
        Ok(Rule {
            plain_check: meter.store.plain_check().filter(|_| is_plain),
            policy: Policy::new(name)?,
            scope,
            profile: meter.store.profile(),
            refund_if,
            meter: Box::new(meter),
        })
    }
}

impl Scope {
    #[inline]
    pub fn is_everything(&self) -> bool {
        self.routes.is_empty() && self.methods.is_empty() && self.skips.is_empty()
    }

    pub fn routes(&self) -> impl Iterator<Item = &str> {
        self.routes.patterns()
    }

    fn reaches(&self, route: &str) -> bool {
        self.routes.is_empty() || self.routes.overlap(route)
    }

    /// Whether some request is sure to be in both scopes.
    pub fn meets(&self, other: &Self) -> bool {
        let share_a_route =
            self.routes.is_empty() || self.routes().any(|route| other.reaches(route));
        let share_a_method = self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|method| other.methods.contains(method));
        let skip_nothing = self.skips.is_empty() && other.skips.is_empty();
        self.is_everything()
            || other.is_everything()
            || share_a_route && share_a_method && skip_nothing
    }

    #[inline]
    pub fn covers(&self, request: &RequestHead<'_>) -> bool {
        (self.methods.is_empty() || self.methods.contains(request.method()))
            && (self.routes.is_empty() || self.routes.find(request, Prefix::Optional).is_some())
            && !self.skips.iter().any(|skip| skip(request))
    }
}

impl<S: Store> Meter<S> {
    /// By address, at a cost of 1 and with no plan.
    fn is_plain(&self) -> bool {
        self.key.as_ref().is_some_and(KeyBy::is_address)
            && self.route_costs.is_empty()
            && self.cost.is_none()
            && self.plan.is_none()
    }

    #[inline(always)]
    fn with_order<R>(
        &self,
        request: &RequestHead<'_>,
        place: impl FnOnce(Order<'_, S::Limiter>) -> R,
    ) -> Result<R, KeyError> {
        let key = self.key.as_ref().map_or_else(|| Ok(Key::new("")), |key| key.key(request))?;
        let cost = self
            .route_costs
            .find(request, Prefix::Optional)
            .copied()
            .or_else(|| self.cost.as_ref().map(|cost| cost(request)));
        let plan = self.plan.as_ref().and_then(|plan| plan(request));
        Ok(place(Order { key: &key, cost: cost.unwrap_or(1), plan }))
    }
}

impl<S: Store> Metering for Meter<S> {
    fn take(&self, request: &RequestHead<'_>, terms: Terms, taken: &mut Taken) {
        _ = self.with_order(request, |order| self.store.take(order, terms, taken));
    }

    fn pending(&self, request: &RequestHead<'_>) -> Result<Pending, KeyError> {
        self.with_order(request, |order| self.store.pending(order))
    }
}

impl<S: Store> fmt::Debug for Limit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("key", &self.meter.key)
            .finish_non_exhaustive()
    }
}

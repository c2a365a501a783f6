//! What a limit says of requests, apart from its store.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::head::RequestHead;
use super::key::{KeyBy, KeyError};
use super::routes::{Matches, Pattern, Patterns};
use super::store::Profile;
use crate::key::KeyRef;
use crate::{Clock, ConfigError};

pub(super) type HeadFn<T> = Arc<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;

/// What a limit counts. One name can have a limit of each.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum LimitRole {
    Rate,
    InFlight,
    Bandwidth,
}

impl LimitRole {
    /// Tells the limits of one name apart, in headers, metrics and Redis.
    pub fn qualify(self, name: &str) -> String {
        match self {
            Self::Rate => name.into(),
            Self::InFlight => format!("{name}.in-flight"),
            Self::Bandwidth => format!("{name}.bandwidth"),
        }
    }
}

pub(super) struct Rule {
    pub name: String,
    pub role: LimitRole,
    pub queues: bool,
    pub clock: Clock,
    pub routes: Patterns<()>,
    pub methods: Vec<Method>,
    pub skips: Vec<HeadFn<bool>>,
    /// `None` if the store has no keys.
    pub key: Option<KeyBy>,
    pub route_costs: Patterns<u64>,
    pub cost: Option<HeadFn<u64>>,
    pub has_plans: bool,
    pub has_named_plans: bool,
    pub refund_if: Option<Box<dyn Fn(StatusCode) -> bool + Send + Sync>>,
    pub by_handler: bool,
}

/// A mistake in the settings, and where a rules file has it.
#[derive(Clone, Debug)]
pub(super) struct RuleFault {
    #[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "it is for rules files"))]
    pub place: (String, &'static str),
    pub error: ConfigError,
}

impl Rule {
    pub fn new(name: String, profile: Profile) -> Self {
        Self {
            name,
            role: if profile.gives_permits { LimitRole::InFlight } else { LimitRole::Rate },
            queues: profile.queues,
            clock: profile.clock,
            routes: Patterns::default(),
            methods: Vec::new(),
            skips: Vec::new(),
            key: profile.is_keyed.then(KeyBy::address),
            route_costs: Patterns::default(),
            cost: None,
            has_plans: false,
            has_named_plans: false,
            refund_if: None,
            by_handler: false,
        }
    }

    pub fn fault(&self, field: &'static str, error: ConfigError) -> RuleFault {
        RuleFault { place: (self.name.clone(), field), error }
    }

    pub fn reaches(&self, route: &Pattern) -> bool {
        self.routes.is_empty() || self.routes.overlap(route)
    }

    /// Whether some request is sure to be covered by both.
    pub fn meets(&self, other: &Self) -> bool {
        let covers_all = |rule: &Self| {
            rule.routes.is_empty() && rule.methods.is_empty() && rule.skips.is_empty()
        };
        let share_a_route =
            self.routes.is_empty() || self.routes.patterns().any(|route| other.reaches(route));
        let share_a_method = self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|method| other.methods.contains(method));
        let skip_nothing = self.skips.is_empty() && other.skips.is_empty();
        covers_all(self) || covers_all(other) || share_a_route && share_a_method && skip_nothing
    }

    /// Its key, if that is all that it reads of a request to one of its routes, and all that it
    /// asks for is one unit now.
    pub fn plain_key(&self) -> Option<&KeyBy> {
        let is_plain = self.methods.is_empty()
            && self.skips.is_empty()
            && self.route_costs.is_empty()
            && self.cost.is_none()
            && self.role == LimitRole::Rate
            && !(self.has_plans || self.by_handler || self.keeps_charge());
        self.key.as_ref().filter(|_| is_plain)
    }

    #[inline]
    pub fn keeps_charge(&self) -> bool {
        self.role == LimitRole::InFlight || self.refund_if.is_some()
    }

    /// Whether it covers a request to one of its routes.
    #[inline]
    pub fn covers(&self, request: &RequestHead<'_>) -> bool {
        (self.methods.is_empty() || self.methods.contains(request.method()))
            && !self.skips.iter().any(|skip| skip(request))
    }

    #[inline(always)]
    pub fn write_key<'a>(
        &self,
        place: usize,
        request: &RequestHead<'a>,
        matches: Option<&Matches<'a>>,
        key: &mut KeyRef<'a>,
    ) -> Result<(), KeyError> {
        self.key.as_ref().map_or(Ok(()), |by| by.write(request, &|| matches?.pattern(place), key))
    }

    #[inline]
    pub fn cost(
        &self,
        place: usize,
        request: &RequestHead<'_>,
        matches: Option<&Matches<'_>>,
    ) -> u64 {
        let other = || self.cost.as_ref().map_or(1, |cost| cost(request));
        match matches {
            Some(matches) if !self.route_costs.is_empty() => matches.cost(place, other),
            _ => other(),
        }
    }

    pub fn refunds(&self, status: StatusCode) -> bool {
        self.role == LimitRole::Rate && self.refund_if.as_ref().is_some_and(|refund| refund(status))
    }
}

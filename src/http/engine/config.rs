//! The settings in force.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{Method, Response};

use super::address::ClientAddress;
use super::denial::Denial;
use super::fields::HeaderFormat;
use super::head::RequestHead;
use super::key::KeyBy;
use super::meter::{Metering, PlanName};
use super::policy::HeaderPolicy;
use super::policy_lists::PolicyLists;
use super::ranges::Ranges;
use super::routes::{Patterns, Purpose, RouteTable};
use super::rule::{HeadFn, LimitRole, Rule, RuleFault};
use crate::ConfigError;
use crate::request::{Terms, Verb};

type OnDenied = Arc<dyn Fn(&Denial<'_>, &mut Response<Bytes>) + Send + Sync>;
type Observer = Arc<dyn Fn(&Denial<'_>) + Send + Sync>;

/// What the builder and a rules file set.
#[derive(Clone)]
pub(super) struct EngineSettings {
    pub limits: Vec<(Arc<Rule>, Arc<dyn Metering>)>,
    pub clients: ClientAddress,
    pub skipped_routes: Patterns<()>,
    pub skipped_clients: Ranges,
    pub skips_preflight: bool,
    pub skips: Vec<HeadFn<bool>>,
    pub formats: Vec<HeaderFormat>,
    pub plan_name: Option<PlanName>,
    pub on_denied: Option<OnDenied>,
    pub observer: Option<Observer>,
    pub max_delay: Duration,
    pub shadow: bool,
    pub exposes_decision: bool,
    pub exposes_limits: bool,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            limits: Vec::new(),
            clients: ClientAddress::default(),
            skipped_routes: Patterns::default(),
            skipped_clients: Ranges::default(),
            skips_preflight: false,
            skips: Vec::new(),
            formats: vec![HeaderFormat::Draft10],
            plan_name: None,
            on_denied: None,
            observer: None,
            max_delay: Duration::from_secs(60),
            shadow: false,
            exposes_decision: false,
            exposes_limits: false,
        }
    }
}

impl EngineSettings {
    #[inline]
    fn may_skip(&self) -> bool {
        !self.skipped_clients.is_empty() || self.skips_preflight || !self.skips.is_empty()
    }

    /// Refuses limits that cannot work together, or with the other settings.
    fn check(&self) -> Result<(), RuleFault> {
        let (mut names, mut leaky) = (HashSet::new(), Vec::<&Rule>::new());
        for (rule, _) in &self.limits {
            let fault = |field, part, found: &str, expected| {
                Err(rule.fault(field, ConfigError::syntax(part, found, expected)))
            };
            if !names.insert(rule.role.qualify(&rule.name)) {
                return fault("name", "policy name", &rule.name, "give each limit its own");
            }
            if rule.queues && rule.role == LimitRole::Rate && !rule.by_handler {
                if leaky.iter().any(|earlier| earlier.meets(rule)) {
                    let expected = "a request can pass through one leaky bucket at most";
                    return fault("limiter", "limit", &rule.name, expected);
                }
                leaky.push(rule);
            }
            let is_skipped =
                |route: &&_| self.skipped_routes.patterns().any(|skip| skip.includes(route));
            if let Some(route) = rule.routes.patterns().find(is_skipped) {
                let expected = "a limit names it, but `skip_route` lets it through unlimited";
                return fault("routes", "route pattern", route.text(), expected);
            }
            if rule.has_named_plans && self.plan_name.is_none() {
                let expected = "it has plans, so the program must set `plan_name`";
                return fault("plans", "limit", &rule.name, expected);
            }
        }
        Ok(())
    }
}

/// A limit in force. Its place is its index in [`Config::limits`].
pub(super) struct Active {
    pub rule: Arc<Rule>,
    pub meter: Arc<dyn Metering>,
    pub policy: HeaderPolicy,
    /// See [`Rule::plain_key`]. With it, a request need not read the rule.
    pub plain_key: Option<KeyBy>,
}

/// Settings that have been checked and indexed.
pub(super) struct Config {
    pub settings: EngineSettings,
    pub limits: Vec<Active>,
    pub routes: RouteTable,
    /// The places of the limits that name no route.
    pub unrouted: Vec<usize>,
    /// Whether any request is picked out by its route, or skipped.
    pub is_selective: bool,
    pub terms: Terms,
    /// Whether the IETF's lists are sent.
    pub has_lists: bool,
    pub policy_lists: PolicyLists,
    pub longest_state: usize,
    pub legacy_format: Option<HeaderFormat>,
    pub no_peer_logged: Once,
}

impl Config {
    pub fn new(mut settings: EngineSettings) -> Result<Self, RuleFault> {
        settings.check()?;
        let (mut routes, mut unrouted) = (RouteTable::default(), Vec::new());
        settings.skipped_routes.patterns().for_each(|route| routes.add(route, Purpose::Skip));
        let mut first_roles = HashMap::new();
        for (place, (rule, _)) in settings.limits.iter().enumerate() {
            unrouted.extend(rule.routes.is_empty().then_some(place));
            rule.routes.patterns().for_each(|route| routes.add(route, Purpose::Cover(place)));
            for (route, cost) in rule.route_costs.iter() {
                routes.add(route, Purpose::Cost(place, *cost));
            }
            let first = first_roles.entry(rule.name.clone()).or_insert(rule.role);
            *first = rule.role.min(*first);
            settings.exposes_limits |= rule.by_handler;
        }
        let limits = std::mem::take(&mut settings.limits).into_iter().map(|(rule, meter)| {
            let role =
                if first_roles[&rule.name] == rule.role { LimitRole::Rate } else { rule.role };
            let policy = HeaderPolicy::new(role.qualify(&rule.name));
            Active { policy, plain_key: rule.plain_key().cloned(), rule, meter }
        });
        let limits: Vec<_> = limits.collect();
        // A request that a leaky bucket queues keeps a ticket, and is charged as it leaves. In
        // shadow mode nothing is held, so it is charged as it comes.
        let verb = if settings.shadow { Verb::Check } else { Verb::Hold };
        let mut formats = settings.formats.iter().copied();
        Ok(Self {
            is_selective: !routes.is_empty() || settings.may_skip(),
            terms: Terms::new(verb, settings.max_delay.as_nanos().try_into().ok()),
            has_lists: settings.formats.contains(&HeaderFormat::Draft10),
            policy_lists: PolicyLists::new(limits.len()),
            longest_state: limits.iter().map(|own| own.policy.longest_state()).max().unwrap_or(0),
            legacy_format: formats.rfind(|format| *format != HeaderFormat::Draft10),
            no_peer_logged: Once::new(),
            settings,
            limits,
            routes,
            unrouted,
        })
    }

    /// Whether anything but its route lets the request through unlimited.
    #[inline]
    pub fn skips(&self, head: &RequestHead<'_>) -> bool {
        let EngineSettings { clients, skipped_clients, skips_preflight, skips, .. } =
            &self.settings;
        let is_skipped =
            |client| skipped_clients.contains(client) && !clients.stands_in(client, &head.view);
        !skipped_clients.is_empty() && head.client().is_ok_and(is_skipped)
            || *skips_preflight
                && head.method() == Method::OPTIONS
                && head.view.has_any(&[&ORIGIN])
                && head.view.has_any(&[&ACCESS_CONTROL_REQUEST_METHOD])
            || skips.iter().any(|skip| skip(head))
    }
}

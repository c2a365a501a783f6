use std::fmt::{self, Display};
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{Method, Response};

use super::gate::Gate;
use super::limit::Rule;
use super::{ClientAddress, Denial, HeaderFormat, Limit, RateLimitLayer, RequestHead, Store};
use crate::ConfigError;
use crate::time::nanos;

/// Sets up a [`RateLimitLayer`]. Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct RateLimitBuilder {
    gate: Gate,
    error: Option<ConfigError>,
}

impl RateLimitBuilder {
    pub(super) fn new() -> Self {
        let gate = Gate {
            rules: Vec::new(),
            clients: ClientAddress::default(),
            skipped_routes: Default::default(),
            skipped_clients: Default::default(),
            skips: Vec::new(),
            formats: vec![HeaderFormat::Draft10],
            on_denied: None,
            patience: nanos(Duration::from_secs(60)),
            shadow: false,
            expose_decision: false,
            no_peer_logged: Once::new(),
        };
        Self { gate, error: None }
    }

    fn attempt(mut self, change: impl FnOnce(&mut Gate) -> Result<(), ConfigError>) -> Self {
        self.error = self.error.or(change(&mut self.gate).err());
        self
    }

    /// Adds a limit. A request passes only if all limits that cover it allow it, and otherwise is
    /// charged to none.
    pub fn limit(self, limit: Limit<impl Store>) -> Self {
        self.attempt(|gate| {
            let rule = limit.into_rule()?;
            gate.rules.iter().try_for_each(|earlier| check_pair(earlier, &rule))?;
            gate.rules.push(rule);
            Ok(())
        })
    }

    /// How to tell which client sent a request. Set this behind a proxy or a load balancer.
    pub fn client_address(mut self, clients: ClientAddress) -> Self {
        self.gate.clients = clients;
        self
    }

    /// Lets a route through unlimited, such as a health check. Write its whole pattern, with the
    /// prefix of any router that it is nested in.
    pub fn skip_route(self, pattern: &str) -> Self {
        self.attempt(|gate| gate.skipped_routes.add(pattern, ()))
    }

    /// Lets clients at these addresses or ranges through unlimited.
    ///
    /// A trusted proxy's own requests can be skipped, but not those that it forwards without a
    /// readable client. A proxy that is not trusted is a client like any other.
    pub fn skip_clients(self, ranges: impl IntoIterator<Item: Display>) -> Self {
        self.attempt(|gate| gate.skipped_clients.add(ranges))
    }

    /// Lets CORS preflight requests through unlimited. Make sure that they are cheap to answer.
    pub fn skip_preflight(self) -> Self {
        self.skip_if(|request| {
            request.method() == Method::OPTIONS
                && request.headers().contains_key(ORIGIN)
                && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        })
    }

    /// Lets the requests for which `skip` is true through unlimited.
    pub fn skip_if(
        mut self,
        skip: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.gate.skips.push(Box::new(skip));
        self
    }

    /// The headers that describe the limit; `[]` for none. A denial has `Retry-After` in any case.
    pub fn headers(mut self, formats: impl IntoIterator<Item = HeaderFormat>) -> Self {
        self.gate.formats.clear();
        for format in formats {
            if !self.gate.formats.contains(&format) {
                self.gate.formats.push(format);
            }
        }
        self
    }

    /// Edits the response to a denied HTTP request, whose status, headers and problem body are
    /// filled in. gRPC responses are left as they are.
    pub fn on_denied(
        mut self,
        edit: impl Fn(&Denial<'_>, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.gate.on_denied = Some(Box::new(edit));
        self
    }

    /// The longest that a leaky bucket may hold a request. One that it would hold for longer is
    /// denied, and not charged. The default is a minute.
    pub fn max_delay(mut self, longest: Duration) -> Self {
        self.gate.patience = nanos(longest);
        self
    }

    /// Puts the [`Decision`](crate::Decision) in each request's extensions, for handlers to read.
    /// It costs an allocation a request.
    ///
    /// A request that no limit covers gets one with no quota, unless an outer layer left its own.
    pub fn expose_decision(mut self) -> Self {
        self.gate.expose_decision = true;
        self
    }

    /// Decides and counts, but lets everything through, unheld and with no headers.
    ///
    /// Would-be denials are logged at `info`, and show in the stores' metrics. To try a limit
    /// beside those in force, give it a layer of its own.
    pub fn shadow(mut self) -> Self {
        self.gate.shadow = true;
        self
    }

    /// Makes the layer.
    ///
    /// # Errors
    ///
    /// If there is no limit; if a name, route pattern or address range is wrong; if two limits
    /// have the same name; if an unkeyed store is given a key; if a limit's route is skipped, or
    /// a route with a cost is not covered; or if two leaky buckets are sure to meet on a request.
    pub fn build(mut self) -> Result<RateLimitLayer, ConfigError> {
        self.error.map_or(Ok(()), Err)?;
        if self.gate.rules.is_empty() {
            return Err(ConfigError::syntax("list of limits", "", "add at least one with `limit`"));
        }
        let routes = self.gate.rules.iter().flat_map(|rule| rule.scope.routes());
        if let Some(skipped) = { routes }.find(|route| self.gate.skipped_routes.include(route)) {
            let expected = "a limit names it, but `skip_route` lets it through unlimited";
            return Err(ConfigError::syntax("route pattern", skipped, expected));
        }
        if self.gate.shadow {
            self.gate.formats.clear();
        }
        if !self.gate.only_decides() {
            self.gate.rules[0].plain_check = None;
        }
        Ok(RateLimitLayer(Arc::new(self.gate)))
    }
}

fn check_pair(earlier: &Rule, rule: &Rule) -> Result<(), ConfigError> {
    if earlier.policy.name == rule.policy.name {
        Err(ConfigError::syntax("policy name", &rule.policy.name, "give each limit its own"))
    } else if earlier.profile.queues && rule.profile.queues && earlier.scope.meets(&rule.scope) {
        Err(ConfigError::syntax(
            "limit",
            &rule.policy.name,
            "a request can pass through one leaky bucket at most",
        ))
    } else {
        Ok(())
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitBuilder").field("error", &self.error).finish_non_exhaustive()
    }
}

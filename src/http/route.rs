//! Matching a request to route patterns.

use std::sync::Once;

use axum::extract::NestedPath;

use super::RequestHead;
use crate::ConfigError;

/// Values by route pattern, in axum's syntax.
pub(super) struct Routes<T> {
    patterns: Vec<Pattern<T>>,
    /// Finds the pattern where no router has: under hyper and tonic, and outside axum's router.
    matcher: matchit::Router<usize>,
}

struct Pattern<T> {
    text: String,
    value: T,
    is_literal: bool,
    miss_logged: Once,
}

/// How a pattern may be written for a layer inside a nested router.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    /// For skips, so that `/` cannot free the root of every nested router.
    Required,
    /// For limits, so that nesting a router cannot switch its limits off.
    Optional,
}

impl<T> Default for Routes<T> {
    fn default() -> Self {
        Self { patterns: Vec::new(), matcher: matchit::Router::new() }
    }
}

impl<T> Routes<T> {
    pub fn add(&mut self, pattern: &str, value: T) -> Result<(), ConfigError> {
        if is_foreign(pattern) || self.matcher.insert(pattern, self.patterns.len()).is_err() {
            let expected = "write it once, as the router does: /users/{id} or /files/{*path}";
            return Err(ConfigError::syntax("route pattern", pattern, expected));
        }
        let is_literal = !pattern.contains('{');
        self.patterns.push(Pattern {
            text: pattern.into(),
            value,
            is_literal,
            miss_logged: Once::new(),
        });
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().map(|pattern| &*pattern.text)
    }

    /// Whether one of these patterns takes in all that `pattern` does.
    pub fn include(&self, pattern: &str) -> bool {
        self.patterns().any(|own| covers(own, pattern))
    }

    /// Whether one of these patterns takes in `pattern`, or the other way round.
    pub fn overlap(&self, pattern: &str) -> bool {
        self.include(pattern) || self.patterns().any(|own| covers(pattern, own))
    }

    #[inline]
    pub fn find(&self, request: &RequestHead<'_>, prefix: Prefix) -> Option<&T> {
        if self.is_empty() { None } else { self.search(request, prefix) }
    }

    fn search(&self, request: &RequestHead<'_>, prefix: Prefix) -> Option<&T> {
        let (route, path) = (request.route(), request.uri().path());
        let found = match request.extensions().get::<NestedPath>() {
            None => self.narrowest(route, || self.at(path)),
            Some(nest) => self.narrowest_in(nest.as_str(), route, path, prefix),
        };
        Some(&found?.value)
    }

    /// axum has cut `nest` from the path, but left it on the route.
    fn narrowest_in(
        &self,
        nest: &str,
        route: Option<&str>,
        path: &str,
        prefix: Prefix,
    ) -> Option<&Pattern<T>> {
        let stem = nest.trim_end_matches('/');
        // A nested service's root has several spellings, and axum reports a route for each.
        let (whole, own_route) = if path == "/" {
            (self.narrowest(route.and(Some(nest)), || self.at(nest)), route.and(Some("/")))
        } else {
            let whole = self.narrowest(route, || self.at(&[stem, path].concat()));
            (whole, route.map(|route| route.strip_prefix(stem).unwrap_or(route)))
        };
        let own = match prefix {
            Prefix::Optional => self.narrowest(own_route, || self.at(path)),
            Prefix::Required => None,
        };
        match whole.zip(own) {
            Some((whole, own)) if own.narrowness(stem) > whole.narrowness("") => Some(own),
            _ => whole.or(own),
        }
    }

    fn at(&self, path: &str) -> Option<&Pattern<T>> {
        self.matcher.at(path).ok().map(|found| &self.patterns[*found.value])
    }

    fn narrowest<'a>(
        &'a self,
        route: Option<&str>,
        by_path: impl FnOnce() -> Option<&'a Pattern<T>>,
    ) -> Option<&'a Pattern<T>> {
        let Some(route) = route else { return by_path() };
        let by_route = || {
            let over = self.patterns.iter().filter(|pattern| pattern.covers(route));
            over.max_by_key(|pattern| pattern.narrowness(""))
        };
        if catch_all(route).is_some() {
            // It leaves the routing to its service, as tonic's does for a service's methods.
            let by_path = by_path();
            let found = by_path.filter(|pattern| covers(route, &pattern.text)).or_else(by_route);
            return found.or_else(|| by_path?.missed(route));
        }
        by_route().or_else(|| route.contains('{').then(by_path)??.missed(route))
    }
}

impl<T> Pattern<T> {
    fn covers(&self, route: &str) -> bool {
        if self.is_literal { self.text == route } else { covers(&self.text, route) }
    }

    /// A catch-all yields to a deeper one, and to any pattern that has none.
    fn narrowness(&self, stem: &str) -> (bool, usize) {
        let depth = stem.bytes().chain(self.text.bytes()).filter(|byte| *byte == b'/').count();
        (catch_all(&self.text).is_none(), depth)
    }

    /// The path fits this pattern, but the router chose `route`. If the pattern spells out one of
    /// its parameters, that is a mistake; comparing text would let `%37` escape a limit on `7`.
    fn missed(&self, route: &str) -> Option<&Self> {
        let mut pairs = self.text.split('/').zip(route.split('/'));
        if pairs.any(|(own, routed)| !own.contains('{') && routed.contains('{')) {
            self.miss_logged.call_once(|| {
                tracing::warn!(
                    pattern = self.text,
                    route,
                    "a rate limiter's pattern does not apply to a path that fits it, as the router \
                     has no such route; name the router's own pattern, or add the route"
                );
            });
        }
        None
    }
}

/// Whether `pattern` is written for another router, or holds what no path can.
fn is_foreign(pattern: &str) -> bool {
    !pattern.starts_with('/')
        || pattern.ends_with('*')
        || pattern.contains(|c: char| c.is_whitespace() || "?#<>".contains(c))
        || pattern.split('/').any(|segment| segment.starts_with([':', '*']))
}

/// What stands before the catch-all, if there is one.
fn catch_all(text: &str) -> Option<&str> {
    text.as_bytes().windows(2).position(|pair| pair == b"{*").map(|brace| &text[..brace])
}

/// Whether `route` is `pattern`, or lies under its catch-all. The names of parameters do not
/// count, so that `/users/{id}` cannot silently miss `/users/{user}`.
fn covers(pattern: &str, route: &str) -> bool {
    let mut segments = route.split('/');
    for wanted in pattern.split('/') {
        let Some(segment) = segments.next() else { return false };
        if let Some(prefix) = catch_all(wanted) {
            return segment.starts_with(prefix)
                && (segment.len() > prefix.len() || segments.next().is_some());
        }
        if without_name(wanted) != without_name(segment) {
            return false;
        }
    }
    segments.next().is_none()
}

/// A segment up to its parameter's name: `v{` for `v{version}`.
fn without_name(segment: &str) -> &str {
    match segment.find('{') {
        Some(brace) if !segment[brace + 1..].starts_with(['*', '{']) => &segment[..=brace],
        _ => segment,
    }
}

//! Matching a request to route patterns.

use super::RequestHead;
use crate::ConfigError;

/// Values by route pattern, in axum's syntax.
#[derive(Clone, Debug)]
pub(super) struct Routes<T> {
    patterns: Vec<(String, T)>,
    /// Finds the pattern where no router has: under hyper and tonic, and outside axum's router.
    matcher: matchit::Router<usize>,
}

impl<T> Default for Routes<T> {
    fn default() -> Self {
        Self { patterns: Vec::new(), matcher: matchit::Router::new() }
    }
}

impl<T> Routes<T> {
    pub fn add(&mut self, pattern: &str, value: T) -> Result<(), ConfigError> {
        let is_old_syntax = pattern.split('/').any(|segment| segment.starts_with([':', '*']));
        if !pattern.starts_with('/')
            || is_old_syntax
            || self.matcher.insert(pattern, self.patterns.len()).is_err()
        {
            let expected = "write it once, as the router does: /users/{id} or /files/{*path}";
            return Err(ConfigError::syntax("route pattern", pattern, expected));
        }
        self.patterns.push((pattern.into(), value));
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    #[inline]
    pub fn find(&self, request: &RequestHead<'_>) -> Option<&T> {
        if self.is_empty() { None } else { self.search(request) }
    }

    fn search(&self, request: &RequestHead<'_>) -> Option<&T> {
        let by_path = || self.matcher.at(request.uri().path()).ok().map(|found| *found.value);
        let index = match request.route() {
            None => by_path(),
            // A catch-all leaves the routing to its service, as tonic's does for a service's methods.
            Some(route) if route.contains("{*") => by_path()
                .filter(|index| covers(route, &self.patterns[*index].0))
                .or_else(|| self.narrowest_over(route)),
            Some(route) => self.narrowest_over(route),
        };
        Some(&self.patterns[index?].1)
    }

    /// A catch-all yields to a deeper one, and to any pattern that has none.
    fn narrowest_over(&self, route: &str) -> Option<usize> {
        let pattern = |index: &usize| self.patterns[*index].0.as_str();
        (0..self.patterns.len())
            .filter(|index| covers(pattern(index), route))
            .max_by_key(|index| (!pattern(index).contains("{*"), pattern(index).split('/').count()))
    }
}

/// Whether `route` is `pattern`, or lies under its catch-all. The names of parameters do not
/// count, so that `/users/{id}` cannot silently miss `/users/{user}`.
fn covers(pattern: &str, route: &str) -> bool {
    let mut segments = route.split('/');
    for wanted in pattern.split('/') {
        let Some(segment) = segments.next() else { return false };
        if let Some((prefix, _)) = wanted.split_once("{*") {
            return segment.len() > prefix.len() && segment.starts_with(prefix);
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

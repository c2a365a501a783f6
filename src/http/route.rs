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
        let index = match request.route() {
            Some(route) => {
                let covering = self
                    .patterns
                    .iter()
                    .enumerate()
                    .filter(|(_, (pattern, _))| covers(pattern, route));
                // A catch-all yields to any pattern that says more.
                covering.max_by_key(|(_, (pattern, _))| pattern.find("{*").unwrap_or(usize::MAX))?.0
            }
            None => *self.matcher.at(request.uri().path()).ok()?.value,
        };
        Some(&self.patterns[index].1)
    }
}

/// Whether a route that the router matched is `pattern`, or lies under its catch-all. The names of
/// parameters do not count, so that `/users/{id}` cannot silently miss `/users/{user}`.
fn covers(pattern: &str, route: &str) -> bool {
    let is_parameter = |segment: &str| segment.starts_with('{') && !segment.starts_with("{*");
    let mut segments = route.split('/');
    for wanted in pattern.split('/') {
        match segments.next() {
            Some(segment) if wanted.starts_with("{*") => return !segment.is_empty(),
            Some(segment) if segment == wanted || is_parameter(wanted) && is_parameter(segment) => {
            }
            _ => return false,
        }
    }
    segments.next().is_none()
}

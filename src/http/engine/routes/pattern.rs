//! Route patterns, in axum's syntax.

use percent_encoding::percent_decode_str;

use super::spelling;
use crate::ConfigError;

/// A pattern such as `/users/{id}` or `/files/{*path}`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// Decoded, and without the empty ones, as a path's are before they are compared.
    segments: Vec<Segment>,
}

/// The names of parameters do not count, so `/users/{id}` cannot miss the route `/users/{user}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Literal(Vec<u8>),
    Parameter { prefix: Vec<u8>, suffix: Vec<u8> },
    CatchAll { prefix: Vec<u8> },
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        // A doubled brace stands for itself.
        let text = text.replace("{{", "%7B").replace("}}", "%7D");
        let literal = |text: &str| -> Option<Vec<u8>> {
            (!text.contains(['{', '}'])).then(|| percent_decode_str(text).collect())
        };
        let Some((prefix, rest)) = text.split_once('{') else {
            return literal(&text).map(Self::Literal);
        };
        let (name, suffix) = rest.split_once('}')?;
        let (prefix, suffix) = (literal(prefix)?, literal(suffix)?);
        // A colon would start one of actix-web's regular expressions.
        let is_name = |name: &str| !name.is_empty() && !name.contains(['{', '*', ':']);
        match name.strip_prefix('*') {
            Some(name) => (is_name(name) && suffix.is_empty()).then_some(Self::CatchAll { prefix }),
            None => is_name(name).then_some(Self::Parameter { prefix, suffix }),
        }
    }

    /// Whether a path's segment fits. A catch-all also needs to know whether more follows.
    #[inline]
    pub fn fits(&self, segment: &[u8], has_more: impl FnOnce() -> bool) -> bool {
        match self {
            Self::Literal(literal) => literal == segment,
            Self::Parameter { prefix, suffix } => {
                // Routers let a whole parameter be empty in the middle of a path.
                prefix.is_empty() && suffix.is_empty()
                    || segment.len() > prefix.len() + suffix.len()
                        && segment.starts_with(prefix)
                        && segment.ends_with(suffix)
            }
            Self::CatchAll { prefix } => {
                segment.starts_with(prefix) && (segment.len() > prefix.len() || has_more())
            }
        }
    }

    #[inline]
    pub fn is_catch_all(&self) -> bool {
        matches!(self, Self::CatchAll { .. })
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let segments = text.split('/').filter(|segment| !segment.is_empty()).map(Segment::parse);
        let is_well_ended = |segments: &Vec<Segment>| {
            let catch_all = segments.iter().position(Segment::is_catch_all);
            catch_all.is_none_or(|index| index + 1 == segments.len() && !text.ends_with('/'))
        };
        match segments.collect::<Option<_>>().filter(is_well_ended) {
            Some(segments) if !is_foreign(text) => Ok(Self { text: text.into(), segments }),
            _ => Err(malformed(text)),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn has_catch_all(&self) -> bool {
        self.segments.last().is_some_and(Segment::is_catch_all)
    }

    /// Whether this takes in every path that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let mut theirs = other.segments.iter();
        for own in &self.segments {
            let Some(next) = theirs.next() else { return false };
            match (own, next) {
                (Segment::CatchAll { .. }, Segment::Literal(literal)) => {
                    return own.fits(literal, || theirs.len() > 0);
                }
                (
                    Segment::CatchAll { prefix },
                    Segment::Parameter { prefix: start, .. } | Segment::CatchAll { prefix: start },
                ) => return start.starts_with(prefix),
                _ if own != next => return false,
                _ => {}
            }
        }
        theirs.len() == 0
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.includes(other) || other.includes(self)
    }

    /// Whether a path that fits this once it is normalised also spells it letter for letter.
    pub fn is_spelt_by(&self, path: &str) -> bool {
        let mut segments = path.split('/');
        for written in self.text.split('/') {
            let Some(segment) = segments.next() else { return false };
            match written.split_once('{') {
                None if written == segment => {}
                Some((prefix, name)) if name.starts_with('*') => {
                    return segment.starts_with(prefix);
                }
                Some((prefix, _))
                    if segment.len() > prefix.len() && segment.starts_with(prefix) => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }

    /// Whether this has a parameter where `route` has a literal, as `/users/{id}` has for
    /// `/users/me`. A router that chose such a route has passed this pattern over.
    pub fn is_passed_over_for(&self, route: &str) -> bool {
        if self.text == route {
            return false;
        }
        let mut pairs =
            self.segments.iter().zip(spelling::segments(route).filter(|part| !part.is_empty()));
        pairs.any(|(own, routed)| matches!(own, Segment::Parameter { .. }) && !routed.contains('{'))
    }

    /// Orders the patterns that fit one path, for one that is written `depth` segments down. A
    /// catch-all yields to a deeper one and to any pattern that has none, and a parameter to a
    /// literal.
    pub fn narrowness(&self, depth: usize) -> (bool, usize, impl Ord + use<>) {
        let is_literal = |segment: &Segment| matches!(segment, Segment::Literal(_));
        let literals = std::iter::repeat_n(true, depth).chain(self.segments.iter().map(is_literal));
        let from_left = literals.take(64).fold(0_u64, |bits, bit| bits << 1 | u64::from(bit));
        (!self.has_catch_all(), depth + self.segments.len(), from_left)
    }
}

/// Patterns of which no two are the same.
#[derive(Clone, Debug)]
pub struct Patterns<T> {
    list: Vec<(Pattern, T)>,
    seen: std::collections::HashSet<(Vec<Segment>, bool)>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { list: Vec::new(), seen: Default::default() }
    }
}

impl<T> Patterns<T> {
    pub fn add(&mut self, text: &str, value: T) -> Result<(), ConfigError> {
        let pattern = Pattern::parse(text)?;
        if !self.seen.insert((pattern.segments.clone(), text.ends_with('/'))) {
            return Err(malformed(text));
        }
        self.list.push((pattern, value));
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Pattern, T)> {
        self.list.iter()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.iter().map(|(pattern, _)| pattern)
    }

    /// Whether one of these takes in `pattern`, or the other way round.
    pub fn overlap(&self, pattern: &Pattern) -> bool {
        self.seen.contains(&(pattern.segments.clone(), pattern.text.ends_with('/')))
            || self.patterns().any(|own| own.overlaps(pattern))
    }
}

fn malformed(text: &str) -> ConfigError {
    let expected = "write it once, as the router does: /users/{id} or /files/{*path}";
    ConfigError::syntax("route pattern", text, expected)
}

/// Whether `text` is written for another router, or holds what no path can.
fn is_foreign(text: &str) -> bool {
    !text.starts_with('/')
        || text.ends_with('*')
        || text.contains(|c: char| c.is_whitespace() || "?#<>".contains(c))
        || text.split('/').any(|segment| segment.starts_with([':', '*']))
}

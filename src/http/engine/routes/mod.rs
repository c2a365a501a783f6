//! Matching a request to the route patterns of all limits at once.

mod pattern;
mod spelling;

use std::borrow::Cow;
use std::collections::HashMap;

use smallvec::SmallVec;

use pattern::Segment;
pub(super) use pattern::{Pattern, Patterns};
use spelling::Segments;

/// So many segments are quicker to compare than one is to hash.
const FEW: usize = 4;

/// What a pattern is for. Limits are given by their places.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Skip,
    Cover(usize),
    Cost(usize, u64),
}

/// Where a request is going.
#[derive(Clone, Copy)]
pub(super) struct RouteTarget<'a> {
    pub path: &'a str,
    /// The pattern that a router has matched.
    pub route: Option<&'a str>,
    /// The prefix that a nested router has cut from `path`, but left on `route`.
    pub nest: Option<&'a str>,
}

/// A tree of segments. Unlike a router's, it finds every pattern that fits, not the best one.
#[derive(Default)]
pub(super) struct RouteTable {
    ends: Vec<(Pattern, Purpose)>,
    literals: Vec<(Vec<u8>, RouteTable)>,
    /// Where each of the literals is.
    index: HashMap<Vec<u8>, usize, ahash::RandomState>,
    wildcards: Vec<(Segment, RouteTable)>,
}

/// The patterns that fit a request.
#[derive(Default)]
pub(super) struct Matches<'a> {
    found: SmallVec<[Match<'a>; 4]>,
    /// A bit for each reading of the path that was tried.
    readings: u32,
    pub is_skipped: bool,
}

#[derive(Clone, Copy)]
struct Match<'a> {
    end: &'a (Pattern, Purpose),
    /// A bit for each reading under which it fits.
    readings: u32,
    /// The segments of the prefix that the pattern leaves out.
    depth: u32,
}

impl RouteTable {
    pub fn add(&mut self, pattern: &Pattern, purpose: Purpose) {
        let node = pattern.segments().iter().fold(self, |node, segment| match segment {
            Segment::Literal(literal) => {
                let index = *node.index.entry(literal.clone()).or_insert_with(|| {
                    node.literals.push((literal.clone(), Self::default()));
                    node.literals.len() - 1
                });
                &mut node.literals[index].1
            }
            _ => {
                let known = node.wildcards.iter().position(|(other, _)| other == segment);
                let index = known.unwrap_or_else(|| {
                    node.wildcards.push((segment.clone(), Self::default()));
                    node.wildcards.len() - 1
                });
                &mut node.wildcards[index].1
            }
        });
        node.ends.push((pattern.clone(), purpose));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.literals.is_empty() && self.wildcards.is_empty()
    }

    #[inline]
    pub fn find<'a>(
        &'a self,
        RouteTarget { path, route, nest }: RouteTarget<'_>,
        matches: &mut Matches<'a>,
    ) {
        match nest {
            None => self.find_under(path, route, None, matches),
            Some(nest) => self.find_nested(path, route, nest, matches),
        }
    }

    fn find_nested<'a>(
        &'a self,
        path: &str,
        route: Option<&str>,
        nest: &str,
        matches: &mut Matches<'a>,
    ) {
        let stem = nest.trim_end_matches('/');
        // A nested service's root has several spellings, and axum reports a route for each.
        let (whole, route) = match path {
            "/" => (Cow::from(nest), route.and(Some(nest))),
            _ => ([stem, path].concat().into(), route),
        };
        self.find_under(&whole, route, None, matches);
        // A limit may leave the prefix out, so that nesting a router cannot switch it off.
        let route = route.map(|route| route.strip_prefix(stem).unwrap_or(route));
        self.find_under(path, route, Some(spelling::segments(stem).count() as u32), matches);
    }

    /// A skip must be written whole, or `/` would free the root of every nested router. So it
    /// counts only with no `prefix_depth`.
    fn find_under<'a>(
        &'a self,
        path: &str,
        route: Option<&str>,
        prefix_depth: Option<u32>,
        matches: &mut Matches<'a>,
    ) {
        // A catch-all leaves the routing to its service, as tonic's does for a service's methods.
        let chosen = route.filter(|route| !has_catch_all(route));
        let decoded;
        let mut segments = Segments::new();
        let mut is_plain = spelling::split_plain(path, &mut segments);
        if let Some(route) = chosen.filter(|route| !is_plain || !spells(route, &segments)) {
            decoded = routed_segments(route, path);
            (is_plain, segments) = (true, decoded.iter().map(|segment| &**segment).collect());
        }
        let Matches { found, readings: tried, is_skipped } = matches;
        let mut note = |end: &'a (Pattern, Purpose), readings: u32| match end {
            (pattern, _) if chosen.is_some_and(|route| pattern.is_passed_over_for(route)) => {}
            (pattern, Purpose::Skip) => {
                *is_skipped |= prefix_depth.is_none()
                    && pattern.is_spelt_by(chosen.unwrap_or(path))
                    && (is_plain || !spelling::may_lead_elsewhere(path));
            }
            _ => found.push(Match { end, readings, depth: prefix_depth.unwrap_or(0) }),
        };
        let ends_in_slash = path.ends_with('/');
        *tried |= if is_plain { 1 } else { spelling::ALL_READINGS };
        if is_plain {
            self.walk(&segments, ends_in_slash, &mut |end| note(end, u32::MAX));
        } else {
            spelling::readings(path, |readings, segments| {
                self.walk(segments, ends_in_slash, &mut |end| note(end, readings));
            });
        }
        // Middleware may have rewritten the path since a catch-all matched it.
        let is_rewritten = |route: &&str| !path.starts_with(route.split('{').next().unwrap_or(""));
        if let Some(route) = route.filter(|_| chosen.is_none()).filter(is_rewritten) {
            let segments: Segments<'_> = spelling::segments(route).map(str::as_bytes).collect();
            self.walk(&segments, false, &mut |end| note(end, u32::MAX));
        }
    }

    /// The depth of recursion is that of the patterns, whatever the path's.
    fn walk<'a>(
        &'a self,
        mut segments: &[&[u8]],
        ends_in_slash: bool,
        note: &mut impl FnMut(&'a (Pattern, Purpose)),
    ) {
        let mut node = self;
        while let Some(&segment) = segments.split_off_first() {
            for (wildcard, child) in &node.wildcards {
                if !wildcard.fits(segment, || ends_in_slash || !segments.is_empty()) {
                    continue;
                }
                if wildcard.is_catch_all() {
                    child.ends.iter().for_each(&mut *note);
                } else {
                    child.walk(segments, ends_in_slash, note);
                }
            }
            let found = match node.literals.len() {
                ..=FEW => node.literals.iter().find(|(literal, _)| literal == segment),
                _ => node.index.get(segment).map(|index| &node.literals[*index]),
            };
            let Some((_, child)) = found else { return };
            node = child;
        }
        node.ends.iter().for_each(note);
    }
}

#[inline]
fn has_catch_all(route: &str) -> bool {
    // It can only be last, and the search for one character is quicker than that for two.
    route.ends_with('}') && route.contains('*') && route.contains("{*")
}

/// Whether [`routed_segments`] would give the segments of a plain path, as it does unless the path
/// was rewritten. False may be wrong, and only costs time.
#[inline]
fn spells(route: &str, segments: &[&[u8]]) -> bool {
    let rest = segments.iter().try_fold(route.as_bytes(), |rest, segment| {
        match rest.strip_prefix(b"/")? {
            [b'{', rest @ ..] => {
                Some(&rest[rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len())..])
            }
            rest => rest.strip_prefix(*segment),
        }
    });
    matches!(rest, Some([] | [b'/']))
}

/// The route's segments with the path's values for its parameters, so that `/export/pdf` can
/// cover a part of the route `/export/{format}`.
fn routed_segments<'a>(route: &'a str, path: &'a str) -> SmallVec<[Cow<'a, [u8]>; 8]> {
    let mut values = spelling::segments(path);
    let segments = spelling::segments(route).map(|segment| match (values.next(), segment) {
        (Some(value), segment) if segment.contains('{') => Some(value),
        (_, segment) => (!segment.is_empty()).then_some(segment),
    });
    segments.flatten().map(spelling::decode).collect()
}

impl<'a> Matches<'a> {
    /// The places of the limits that name a route of the request, in no order and with repeats.
    #[inline]
    pub fn limits(&self) -> impl Iterator<Item = usize> {
        self.found.iter().filter_map(|found| match found.end.1 {
            Purpose::Cover(place) => Some(place),
            _ => None,
        })
    }

    /// The narrowest pattern's cost, or else `other`. A path with several readings costs what the
    /// dearest does.
    #[inline]
    pub fn cost(&self, place: usize, other: impl FnOnce() -> u64) -> u64 {
        if let [Match { end: (_, Purpose::Cost(own, cost)), readings: u32::MAX, .. }] =
            self.found[..]
        {
            return if *own == place { *cost } else { other() };
        }
        let covering = self.found.iter().filter(|found| found.end.1 == Purpose::Cover(place));
        let covered = covering.map(|found| found.readings).reduce(|a, b| a | b);
        let mut readings = self.readings & covered.unwrap_or(u32::MAX);
        let (mut dearest, mut has_other) = (0, readings == 0);
        while readings != 0 {
            let reading = 1 << readings.trailing_zeros();
            readings ^= reading;
            let costs = self.found.iter().filter_map(|found| match found.end.1 {
                Purpose::Cost(own, cost) if own == place && found.readings & reading != 0 => {
                    Some((found, cost))
                }
                _ => None,
            });
            let order = |(found, cost): &(&Match<'_>, u64)| (found.narrowness(), *cost);
            match costs.max_by(|a, b| order(a).cmp(&order(b))) {
                Some((_, cost)) => dearest = dearest.max(cost),
                None => has_other = true,
            }
        }
        if has_other { dearest.max(other()) } else { dearest }
    }

    /// The narrowest of a limit's own patterns that fits.
    pub fn pattern(&self, place: usize) -> Option<&'a str> {
        let own = self.found.iter().filter(|found| {
            matches!(found.end.1, Purpose::Cover(own) | Purpose::Cost(own, _) if own == place)
        });
        own.max_by_key(|found| found.narrowness()).map(|found| found.end.0.text())
    }
}

impl Match<'_> {
    fn narrowness(&self) -> impl Ord + use<> {
        self.end.0.narrowness(self.depth as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_path_has_the_segments_of_every_other_reading() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str]| -> String {
            (0..random.usize(1..4)).map(|_| *random.choice(parts).unwrap()).collect()
        };
        let (mut plain, mut spelt) = (0, 0);
        for _ in 0..20_000 {
            let path = format!("/{}", text(&["a", "a/", "b/", "/", ".", "%61", ";", "\\"]));
            let route = format!("/{}", text(&["a", "a/", "b/", "/", "{x}", "{x}/", "%61"]));
            let mut segments = Segments::new();
            if !spelling::split_plain(&path, &mut segments) {
                continue;
            }
            plain += 1;
            spelling::readings(&path, |_, reading| assert_eq!(reading, &segments[..], "{path}"));
            if spells(&route, &segments) {
                spelt += 1;
                assert_eq!(routed_segments(&route, &path)[..], segments[..], "{route} {path}");
            }
        }
        assert!(plain > 2000 && spelt > 200, "{plain} {spelt}");
    }
}

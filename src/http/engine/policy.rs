//! One limit's members in the IETF's two lists.

use std::time::Duration;

use crate::time::saturate;
use crate::{ConfigError, Decision, Quota};

/// The largest integer in a structured field.
const LARGEST: u64 = 999_999_999_999_999;
const LONGEST_NAME: usize = 128;
const SECOND: u64 = 1_000_000_000;

/// A limit's name, ready for headers.
pub(super) struct HeaderPolicy {
    pub name: String,
    quoted: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    Rate(Quota),
    InFlight(u64),
}

impl Bound {
    /// `None` for a request that is exempt.
    #[inline]
    pub fn of(decision: &Decision) -> Option<Self> {
        decision.quota().map(Self::Rate).or_else(|| decision.max_in_flight().map(Self::InFlight))
    }

    #[inline]
    pub fn limit(self) -> u64 {
        match self {
            Self::Rate(quota) => quota.limit(),
            Self::InFlight(most) => most,
        }
    }
}

pub(super) fn check_name(name: &str) -> Result<(), ConfigError> {
    let is_printable = name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && (1..=LONGEST_NAME).contains(&name.len()) {
        return Ok(());
    }
    Err(ConfigError::syntax("policy name", name, "write 1 to 128 printable ASCII characters"))
}

impl HeaderPolicy {
    /// The most that its member in a `RateLimit` takes, with a separator and two parameters.
    pub fn longest_state(&self) -> usize {
        2 + self.quoted.len() + 2 * (4 + LARGEST.ilog10() as usize)
    }

    pub fn new(name: String) -> Self {
        let quoted = format!("\"{}\"", name.replace('\\', r"\\").replace('"', r#"\""#));
        Self { name, quoted }
    }
}

/// `RateLimit-Policy` for these limits.
pub(super) fn policies<'a>(members: impl Iterator<Item = (&'a HeaderPolicy, Bound)>) -> String {
    let write = |(HeaderPolicy { quoted, .. }, bound): (&HeaderPolicy, Bound)| match bound {
        Bound::Rate(quota) => {
            let (limit, window) = in_whole_seconds(quota);
            format!("{quoted};q={};w={}", limit.min(LARGEST), window.min(LARGEST))
        }
        Bound::InFlight(most) => {
            format!(r#"{quoted};q={};qu="concurrent-requests""#, most.min(LARGEST))
        }
    };
    members.map(write).collect::<Vec<_>>().join(", ")
}

/// A `RateLimit` that is being written.
pub(super) struct States<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl<'a> States<'a> {
    #[inline(always)]
    pub fn new(room: &'a mut [u8]) -> Self {
        Self { room, len: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, policy: &HeaderPolicy, decision: &Decision, remaining: u64) {
        if self.len > 0 {
            self.push(", ");
        }
        self.push(&policy.quoted);
        self.push(";r=");
        self.push(itoa::Buffer::new().format(remaining.min(LARGEST)));
        if let Some(quota) = decision.quota() {
            self.push(";t=");
            self.push(itoa::Buffer::new().format(span(decision, quota, remaining).min(LARGEST)));
        }
    }

    #[inline(always)]
    fn push(&mut self, text: &str) {
        self.room[self.len..][..text.len()].copy_from_slice(text.as_bytes());
        self.len += text.len();
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

/// The seconds over which `remaining` is a fair budget, since a client may pace itself at `r / t`.
///
/// That is the time in which the quota earns as much, and at least until more comes. What is left
/// of a fixed window lapses at its end, so it is fair to spend it by then.
#[inline(always)]
fn span(decision: &Decision, quota: Quota, remaining: u64) -> u64 {
    // A bucket's next unit comes no later than it earns one, which saves two divisions.
    let is_sooner = remaining > 0 && decision.is_of_bucket();
    let refill = if is_sooner { 0 } else { whole_seconds(decision.refill_after()) };
    let span = if decision.is_of_fixed_window() && refill > 0 {
        refill
    } else {
        let limit = quota.limit.max(1);
        let nanos = remaining.checked_mul(quota.period).map_or_else(
            || saturate((u128::from(remaining) * u128::from(quota.period)).div_ceil(limit.into())),
            |product| product.div_ceil(limit),
        );
        refill.max(nanos.div_ceil(SECOND))
    };
    // `Retry-After` must not be earlier than the `t` of a policy that is violated.
    decision.retry_after().map_or(span, |retry| span.min(whole_seconds(retry)))
}

/// The limit and its window, which spans as many periods as make whole seconds.
fn in_whole_seconds(quota: Quota) -> (u64, u64) {
    let common = gcd(quota.period, SECOND);
    let (limit, period) = (u128::from(quota.limit), u128::from(quota.period));
    let scaled = saturate(limit * u128::from(SECOND / common));
    match quota.period / common {
        window if scaled.max(window) <= LARGEST => (scaled, window),
        _ => {
            let window = quota.period.div_ceil(SECOND);
            (saturate(limit * u128::from(window * SECOND) / period), window)
        }
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Rounded up, so that a client that waits this long has waited long enough.
#[inline]
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}

//! The response headers that describe a limit.

use std::sync::OnceLock;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::time::saturate;
use crate::{Clock, ConfigError, Decision, Quota};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// The largest integer in a structured field.
const LARGEST: u64 = 999_999_999_999_999;
const LONGEST_NAME: usize = 128;
const SECOND: u64 = 1_000_000_000;

/// A family of response headers that describe the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderFormat {
    /// `RateLimit` and `RateLimit-Policy`, as in draft 10 of the IETF's specification, with a
    /// member for each limit. This is the default.
    Draft10,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` for the limit that binds, with the reset as
    /// Unix time in seconds, as GitHub sends it.
    XRateLimitEpoch,
    /// The same, with the reset as seconds from now, as Envoy sends it.
    XRateLimitSeconds,
}

/// A limit's name, ready for headers.
pub(super) struct Policy {
    pub name: String,
    quoted: String,
    /// The policy header for the first quota seen, which for most limits is the only one.
    usual: OnceLock<(Quota, HeaderValue)>,
}

/// A structured list with a member for each policy.
#[derive(Default)]
struct List(Vec<u8>);

impl List {
    #[inline(always)]
    fn member(&mut self, policy: &Policy, [(first, a), (second, b)]: [(&[u8; 3], u64); 2]) {
        let (mut a_digits, mut b_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (a, b) = (a_digits.format(a.min(LARGEST)), b_digits.format(b.min(LARGEST)));
        // With no room to spare, the header value takes this allocation over and makes no other.
        let length = policy.quoted.len() + first.len() + a.len() + second.len() + b.len();
        if self.0.is_empty() {
            self.0 = Vec::with_capacity(length);
        } else {
            self.0.reserve_exact(2 + length);
            self.0.extend_from_slice(b", ");
        }
        self.0.extend_from_slice(policy.quoted.as_bytes());
        self.0.extend_from_slice(first);
        self.0.extend_from_slice(a.as_bytes());
        self.0.extend_from_slice(second);
        self.0.extend_from_slice(b.as_bytes());
    }

    #[inline(always)]
    fn state(&mut self, policy: &Policy, decision: &Decision) {
        // A cost of 0 can pass before anything remains, and `Retry-After` must not be earlier than `t`.
        let refill = decision.refill_after().min(decision.retry_after().unwrap_or(Duration::MAX));
        self.member(policy, [(b";r=", decision.remaining()), (b";t=", whole_seconds(refill))]);
    }

    fn policy(&mut self, policy: &Policy, quota: Quota) {
        // The window must be whole seconds, so it spans as many periods as that takes.
        let common = gcd(quota.period, SECOND);
        let scaled = saturate(u128::from(quota.limit) * u128::from(SECOND / common));
        let (limit, window) = match quota.period / common {
            window if scaled.max(window) <= LARGEST => (scaled, window),
            _ => {
                let window = quota.period.div_ceil(SECOND);
                (
                    saturate(
                        u128::from(quota.limit) * u128::from(window * SECOND)
                            / u128::from(quota.period),
                    ),
                    window,
                )
            }
        };
        self.member(policy, [(b";q=", limit), (b";w=", window)]);
    }

    #[inline]
    fn value(self) -> HeaderValue {
        HeaderValue::try_from(self.0).expect("policy names are printable ASCII")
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

impl Policy {
    pub fn new(name: String) -> Result<Self, ConfigError> {
        if !(1..=LONGEST_NAME).contains(&name.len())
            || !name.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        {
            return Err(ConfigError::syntax(
                "policy name",
                &name,
                "write 1 to 128 printable ASCII characters",
            ));
        }
        let quoted = format!("\"{}\"", name.replace('\\', r"\\").replace('"', r#"\""#));
        Ok(Self { name, quoted, usual: OnceLock::new() })
    }

    #[inline]
    fn header(&self, quota: Quota) -> HeaderValue {
        let write = || {
            let mut list = List::default();
            list.policy(self, quota);
            list.value()
        };
        match self.usual.get_or_init(|| (quota, write())) {
            (usual, header) if *usual == quota => header.clone(),
            _ => write(),
        }
    }
}

/// The headers for one response.
#[derive(Default)]
pub(super) struct Fields {
    /// `RateLimit-Policy`. It is set unless `states` is empty.
    policies: Option<HeaderValue>,
    /// `RateLimit`.
    states: List,
    /// The limit, what remains, and the reset.
    legacy: Option<Box<[u64; 3]>>,
}

impl Fields {
    #[inline]
    pub fn add_draft<'a>(&mut self, each: impl Iterator<Item = (&'a Policy, &'a Decision)>) {
        let mut limited =
            each.filter_map(|(policy, decision)| Some((policy, decision, decision.quota()?)));
        let (states, mut policies) = (&mut self.states, List::default());
        let Some((first, decision, first_quota)) = limited.next() else { return };
        states.state(first, decision);
        for (policy, decision, quota) in limited {
            if policies.0.is_empty() {
                policies.policy(first, first_quota);
            }
            policies.policy(policy, quota);
            states.state(policy, decision);
        }
        self.policies =
            Some(if policies.0.is_empty() { first.header(first_quota) } else { policies.value() });
    }

    /// With a clock, the reset is Unix time.
    pub fn add_legacy(&mut self, binding: &Decision, epoch: Option<&Clock>) {
        let now = Duration::from_nanos(epoch.map_or(0, |clock| clock.now().wall()));
        let reset = whole_seconds(now.saturating_add(binding.reset_after()));
        self.legacy =
            binding.quota().map(|quota| Box::new([quota.limit(), binding.remaining(), reset]));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.policies.is_none() && self.legacy.is_none()
    }

    /// Adds to what an inner layer has written: the lists join, and the tighter legacy limit stays.
    pub fn write(&mut self, headers: &mut HeaderMap) {
        if let Some(policies) = self.policies.take() {
            let states = std::mem::take(&mut self.states).value();
            headers.append(RATELIMIT_POLICY, policies);
            headers.append(RATELIMIT, states);
        }
        if let Some(figures) = self.legacy.take() {
            write_legacy(*figures, headers);
        }
    }
}

fn write_legacy(figures @ [_, remaining, _]: [u64; 3], headers: &mut HeaderMap) {
    let inner = headers.get(X_REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    if inner.is_none_or(|inner| inner > remaining) {
        for (name, figure) in [X_LIMIT, X_REMAINING, X_RESET].into_iter().zip(figures) {
            headers.insert(name, figure.into());
        }
    }
}

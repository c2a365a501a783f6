use std::time::Duration;

use crate::Quota;

/// A limit that cannot be configured as asked.
///
/// ```
/// use sluicegate::AnyLimiter;
///
/// let error = "fixed-window 10/min burst 5".parse::<AnyLimiter>().unwrap_err();
/// assert_eq!(error.to_string(), "fixed-window has no burst; only token-bucket and leaky-bucket do");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The limit is above [`Quota::MAX_LIMIT`].
    #[error("the limit {0} is above the largest supported, {max}", max = Quota::MAX_LIMIT)]
    Limit(u64),
    /// The period is zero or above [`Quota::MAX_PERIOD`].
    #[error("the period must be between 1 ns and 3660 days, not {0:?}")]
    Period(Duration),
    /// The burst is zero or above [`Quota::MAX_LIMIT`].
    #[error("the burst must be between 1 and {max}, not {0}", max = Quota::MAX_LIMIT)]
    Burst(u64),
    /// The bucket would take longer to refill than a [`Duration`] can safely express.
    #[error("a burst of {burst} at {quota} takes over 43 billion years to refill")]
    Refill {
        /// The burst asked for.
        burst: u64,
        /// The rate at which it refills.
        quota: Quota,
    },
    /// The text form gives a burst to the window algorithm named.
    #[error("{0} has no burst; only token-bucket and leaky-bucket do")]
    BurstOnWindow(&'static str),
    /// A piece of text is missing, wrong or ambiguous.
    #[error("cannot use the {part} {found:?}: {expected}")]
    Syntax {
        /// The part at fault, such as `algorithm`, `period` or `route pattern`.
        part: &'static str,
        /// What stood there.
        found: String,
        /// What would have been understood.
        expected: &'static str,
    },
}

impl ConfigError {
    pub(crate) fn syntax(part: &'static str, found: &str, expected: &'static str) -> Self {
        let found = found.trim().chars().take(60).collect();
        Self::Syntax { part, found, expected }
    }
}

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::ConfigError;

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// So many units in a period. A limit of 0 blocks everything.
///
/// Periods are fixed lengths counted from the Unix epoch: `30d` is no calendar month, and a `7d`
/// window turns over on Thursdays at midnight UTC.
///
/// ```
/// use sluicegate::Quota;
///
/// assert_eq!("100 per minute".parse(), Ok(Quota::per_minute(100)));
/// assert_eq!(Quota::per_minute(100).to_string(), "100/min");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    pub(crate) limit: u64,
    /// In nanoseconds, and never zero.
    pub(crate) period: u64,
}

impl Quota {
    /// The largest limit or burst.
    pub const MAX_LIMIT: u64 = 999_999_999_999_999;
    /// The longest period: 3,660 days.
    pub const MAX_PERIOD: Duration = Duration::from_nanos(3660 * DAY);

    /// `limit` units every `period`.
    ///
    /// # Errors
    ///
    /// If the limit is above [`MAX_LIMIT`](Self::MAX_LIMIT), or the period is zero or above
    /// [`MAX_PERIOD`](Self::MAX_PERIOD).
    pub fn new(limit: u64, period: Duration) -> Result<Self, ConfigError> {
        if limit > Self::MAX_LIMIT {
            return Err(ConfigError::Limit(limit));
        }
        if period.is_zero() || period > Self::MAX_PERIOD {
            return Err(ConfigError::Period(period));
        }
        Ok(Self { limit, period: period.as_nanos() as u64 })
    }

    /// `limit` units a second.
    pub const fn per_second(limit: u32) -> Self {
        Self { limit: limit as u64, period: SECOND }
    }

    /// `limit` units a minute.
    pub const fn per_minute(limit: u32) -> Self {
        Self { limit: limit as u64, period: MINUTE }
    }

    /// `limit` units an hour.
    pub const fn per_hour(limit: u32) -> Self {
        Self { limit: limit as u64, period: HOUR }
    }

    /// `limit` units a day.
    pub const fn per_day(limit: u32) -> Self {
        Self { limit: limit as u64, period: DAY }
    }

    /// The units allowed in one period.
    pub const fn limit(&self) -> u64 {
        self.limit
    }

    /// The length of the period.
    pub const fn period(&self) -> Duration {
        Duration::from_nanos(self.period)
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [
            (DAY, "d"),
            (HOUR, "h"),
            (MINUTE, "min"),
            (SECOND, "s"),
            (1_000_000, "ms"),
            (1_000, "us"),
        ];
        let (length, unit) = units
            .into_iter()
            .find(|(length, _)| self.period.is_multiple_of(*length))
            .unwrap_or((1, "ns"));
        match self.period / length {
            1 => write!(f, "{}/{unit}", self.limit),
            count => write!(f, "{}/{count}{unit}", self.limit),
        }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Quota {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (limit, period) =
            text.split_once('/').or_else(|| split_at_word(text, "per")).ok_or_else(|| {
                ConfigError::syntax("quota", text, "write LIMIT/PERIOD, as in 100/min")
            })?;
        Self::new(parse_count("limit", limit)?, parse_period(period)?)
    }
}

/// The text before and after `word`, in whatever letter case it is written.
pub(crate) fn split_at_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let start = text.to_ascii_lowercase().find(word)?;
    Some((&text[..start], &text[start + word.len()..]))
}

/// A whole number, plain or with its thousands marked by `,` or `_`.
pub(crate) fn parse_count(part: &'static str, text: &str) -> Result<u64, ConfigError> {
    let groups: Vec<&str> = text.trim().split([',', '_']).collect();
    let leads_thousands = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    let well_grouped =
        groups.len() == 1 || leads_thousands && groups[1..].iter().all(|group| group.len() == 3);
    groups.concat().parse().ok().filter(|_| well_grouped).ok_or_else(|| {
        ConfigError::syntax(part, text, "write a whole number from 0 to 999999999999999")
    })
}

fn parse_period(text: &str) -> Result<Duration, ConfigError> {
    let error = |expected| ConfigError::syntax("period", text, expected);
    let mut words = text.split(|c: char| !c.is_alphabetic());
    if words.clone().any(|word| word == "M") {
        return Err(error("M could be a minute or a month; write min or 30d"));
    }
    if words.any(|word| ["mo", "y"].iter().any(|start| word.to_lowercase().starts_with(start))) {
        return Err(error("months and years vary in length; write days, as in 30d"));
    }
    let period = text.trim().to_lowercase();
    let is_bare_unit = period.chars().all(char::is_alphabetic) && !period.is_empty();
    let count = if is_bare_unit { "1" } else { "" };
    sum_of_terms(&format!("{count}{period}"))
        .ok_or_else(|| error("write a period such as s, min, h, d, 6s, 250ms or 30d"))
}

/// Reads `1h30m` a term at a time, since `humantime` can panic when its own sum overflows.
fn sum_of_terms(mut text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic)?;
        let end = text[unit..].find(char::is_numeric).map_or(text.len(), |next| unit + next);
        sum = sum.checked_add(humantime::parse_duration(&text[..end]).ok()?)?;
        text = &text[end..];
        if text.is_empty() {
            return Some(sum);
        }
    }
}

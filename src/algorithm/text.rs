//! The text form: `ALGORITHM LIMIT/PERIOD [burst N]`.

use std::fmt;
use std::str::FromStr;

use crate::quota::{parse_count, split_at_word};
use crate::{
    AnyLimiter, ConfigError, FixedWindow, LeakyBucket, Limiter, Quota, SlidingCounter, SlidingLog,
    TokenBucket,
};

/// With room for stray spaces and dashes. It keeps the search for a name linear in the text.
const MOST_WORDS_IN_NAME: usize = 32;

impl AnyLimiter {
    /// The algorithm's name in the text form, such as `token-bucket`.
    pub fn algorithm(&self) -> &'static str {
        match self {
            Self::FixedWindow(_) => "fixed-window",
            Self::SlidingLog(_) => "sliding-log",
            Self::SlidingCounter(_) => "sliding-counter",
            Self::TokenBucket(_) => "token-bucket",
            Self::LeakyBucket(_) => "leaky-bucket",
        }
    }
}

impl fmt::Display for AnyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.algorithm(), self.quota())?;
        if self.capacity() != self.quota().limit() {
            write!(f, " burst {}", self.capacity())?;
        }
        Ok(())
    }
}

fn constructor(name: &str) -> Result<fn(Quota) -> AnyLimiter, ConfigError> {
    let letters: String = name.chars().filter(|c| c.is_alphanumeric()).collect();
    let error = |expected| Err(ConfigError::syntax("algorithm", name, expected));
    match letters.to_lowercase().as_str() {
        "fixedwindow" => Ok(|quota| FixedWindow::new(quota).into()),
        "slidinglog" | "slidingwindowlog" => Ok(|quota| SlidingLog::new(quota).into()),
        "slidingcounter" | "slidingwindowcounter" => Ok(|quota| SlidingCounter::new(quota).into()),
        "tokenbucket" => Ok(|quota| TokenBucket::new(quota).into()),
        "leakybucket" => Ok(|quota| LeakyBucket::new(quota).into()),
        "slidingwindow" => error("it could mean sliding-log or sliding-counter"),
        _ => error(
            "start with fixed-window, sliding-log, sliding-counter, token-bucket or leaky-bucket",
        ),
    }
}

/// The algorithm's name, and what follows it.
fn split_name(text: &str) -> (&str, &str) {
    // A word with a digit is never part of the name, so `-5` keeps its sign.
    let is_name = |word: &&str| !word.contains(|c: char| c.is_numeric() || c == '/');
    let words = text.split_inclusive(char::is_whitespace).take_while(is_name);
    let ends = words.scan(0, |end, word| {
        *end += word.len();
        Some(*end)
    });
    // A known name may stop sooner, so that in `token-bucket ten per minute` the limit is at fault.
    let known =
        ends.clone().take(MOST_WORDS_IN_NAME).filter(|end| constructor(&text[..*end]).is_ok());
    text.split_at(known.last().or(ends.last()).unwrap_or(0))
}

impl FromStr for AnyLimiter {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (name, rest) = split_name(text);
        let construct = constructor(name)?;
        let Some((quota, burst)) = split_at_word(rest, "burst") else {
            return rest.parse().map(construct);
        };
        let limiter = construct(quota.trim_end().trim_end_matches([',', ';']).parse()?);
        let burst = parse_count("burst", burst.trim_start().trim_start_matches(['=', ':']))?;
        match limiter {
            Self::TokenBucket(bucket) => bucket.try_with_burst(burst).map(Self::from),
            Self::LeakyBucket(bucket) => bucket.try_with_burst(burst).map(Self::from),
            window => Err(ConfigError::BurstOnWindow(window.algorithm())),
        }
    }
}

macro_rules! algorithm_text {
    ($($algorithm:ident $expected:literal),*) => {$(
        impl fmt::Display for $algorithm {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                AnyLimiter::from(*self).fmt(f)
            }
        }

        impl FromStr for $algorithm {
            type Err = ConfigError;

            fn from_str(text: &str) -> Result<Self, ConfigError> {
                match text.parse()? {
                    AnyLimiter::$algorithm(limiter) => Ok(limiter),
                    other => Err(ConfigError::syntax(
                        "algorithm",
                        other.algorithm(),
                        concat!("this limiter must be ", $expected),
                    )),
                }
            }
        }
    )*};
}

algorithm_text!(
    FixedWindow "fixed-window",
    SlidingLog "sliding-log",
    SlidingCounter "sliding-counter",
    TokenBucket "token-bucket",
    LeakyBucket "leaky-bucket"
);

//! The text form, and errors in configuration.

use std::time::Duration;

use proptest::prelude::*;
use sluicegate::{AnyLimiter, ConfigError, FixedWindow, Quota, TokenBucket};

use crate::fixtures::{NANO, limiter, secs};
use crate::strategies::{any_limiter, config};

#[test]
fn what_people_type_parses_to_the_plain_form() {
    for (typed, plain) in [
        ("token-bucket 1000/min burst 200", "token-bucket 1000/min burst 200"),
        ("token_bucket 100 per minute", "token-bucket 100/min"),
        ("TokenBucket 100/Min", "token-bucket 100/min"),
        ("  Token Bucket\t100 PER Hour, Burst=5\n", "token-bucket 100/h burst 5"),
        ("token-bucket 100/60s burst 100", "token-bucket 100/min"),
        ("sliding-window-log 1,000 / day", "sliding-log 1000/d"),
        ("sliding window counter 1_000_000/30d", "sliding-counter 1000000/30d"),
        ("fixed-window 5 per 10 seconds", "fixed-window 5/10s"),
        ("fixed-window: 5/1h30m", "fixed-window 5/90min"),
        ("fixed-window 5/week", "fixed-window 5/7d"),
        ("leaky-bucket 1/250ms burst 5", "leaky-bucket 1/250ms burst 5"),
        ("leaky-bucket 1/1.5s", "leaky-bucket 1/1500ms"),
        ("sliding-log 1000000000000/366d", "sliding-log 1000000000000/366d"),
    ] {
        assert_eq!(limiter(typed).to_string(), plain);
    }
}

#[test]
fn an_error_names_the_part_at_fault() {
    for (typed, expected) in [
        ("", "the algorithm \"\""),
        ("100/min", "the algorithm \"\""),
        ("tokn-bucket 100/min", "the algorithm \"tokn-bucket\""),
        ("sliding-window 100/min", "sliding-log or sliding-counter"),
        ("token-bucket", "the quota \"\""),
        ("token-bucket 100", "the quota \"100\""),
        ("token-bucket fast", "the quota \"fast\""),
        ("token-bucket ten per minute", "the limit \"ten\""),
        ("token-bucket -5/min", "the limit \"-5\""),
        ("token-bucket 1.5/min", "the limit \"1.5\""),
        ("token-bucket 1,5/min", "the limit \"1,5\""),
        ("token-bucket 99999999999999999999/s", "the limit"),
        ("token-bucket 1000000000000000/s", "the limit 1000000000000000 is above"),
        ("token-bucket 5/", "the period \"\""),
        ("token-bucket 5/60", "the period \"60\""),
        ("token-bucket 5/fortnight", "the period \"fortnight\""),
        ("token-bucket 5/min 20s", "the period \"min 20s\""),
        ("token-bucket 5/M", "a minute or a month"),
        ("token-bucket 5/month", "write days"),
        ("token-bucket 5 per year", "write days"),
        ("token-bucket 5/0s", "the period must be"),
        ("token-bucket 5/3661d", "the period must be"),
        ("token-bucket 5/18446744073709551615s 1000000000ns", "the period"),
        ("token-bucket 5/s burst", "the burst \"\""),
        ("token-bucket 5/s burst 0", "the burst must be"),
        ("token-bucket 5/s burst 1 burst 2", "the burst"),
        ("token-bucket 1/3660d burst 999999999999999", "to refill"),
        ("sliding-log 5/s burst 5", "sliding-log has no burst"),
    ] {
        let error = typed.parse::<AnyLimiter>().expect_err(typed).to_string();
        assert!(error.contains(expected), "{typed:?} gave: {error}");
    }
}

#[test]
fn a_concrete_type_parses_only_its_own_algorithm() {
    assert_eq!("fixed-window 5/s".parse(), Ok(FixedWindow::new(Quota::per_second(5))));
    let error = "fixed-window 5/s".parse::<TokenBucket>().unwrap_err();
    assert!(error.to_string().contains("must be token-bucket"), "{error}");
}

#[test]
fn constructors_refuse_what_is_out_of_range() {
    assert!(Quota::new(Quota::MAX_LIMIT, Quota::MAX_PERIOD).is_ok());
    assert_eq!(Quota::new(u64::MAX, secs(1)), Err(ConfigError::Limit(u64::MAX)));
    for period in [Duration::ZERO, Quota::MAX_PERIOD + NANO, Duration::MAX] {
        assert_eq!(Quota::new(1, period), Err(ConfigError::Period(period)));
    }
    let bucket = TokenBucket::new(Quota::per_second(1));
    for burst in [0, u64::MAX] {
        assert_eq!(bucket.try_with_burst(burst), Err(ConfigError::Burst(burst)));
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn display_round_trips(limiter in any_limiter()) {
        prop_assert_eq!(limiter.to_string().parse(), Ok(limiter));
    }

    #[test]
    fn any_text_parses_or_gets_a_short_error(
        text in "(token-bucket |fixed window|İ)?([0-9]{1,3}/)?([0-9]{1,21}|[ /,._µİ-]|per|burst|ns|s|min|d|\\PC){0,8}",
    ) {
        match text.parse::<AnyLimiter>() {
            Ok(limiter) => prop_assert_eq!(limiter.to_string().parse(), Ok(limiter)),
            Err(error) => prop_assert!(error.to_string().len() < 1000),
        }
    }
}

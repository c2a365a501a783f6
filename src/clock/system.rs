use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use crate::Time;
use crate::time::nanos;

/// How long the counter runs free. At 100 ppm it drifts 25 us in that time.
const ANCHOR_INTERVAL: u64 = 250_000_000;
/// The wall clock has stepped when it is this far off. Less is noise, and following noise would
/// make a window's edge jitter.
const STEP: u64 = 20_000_000;

/// The processor's counter, held to the operating system's clocks by whichever caller finds that
/// the anchor is old. The counter drifts, and jumps either way across a suspend.
pub(super) struct SystemClock {
    counter: quanta::Clock,
    /// Nanoseconds in 2^32 ticks. Scaling by it takes a quarter of the instructions that quanta's does.
    scale: u64,
    anchor: Anchor,
    started: Instant,
    epoch_to_start: u64,
    anchoring: Mutex<()>,
}

#[derive(Default)]
struct Anchor {
    /// The counter's reading when the other fields were set.
    counted: AtomicU64,
    /// Added to the counter, with wrapping, this gives steady time.
    offset: AtomicU64,
    ahead: AtomicU64,
    behind: AtomicU64,
}

impl Anchor {
    /// Steady time, unless the anchor is too old to be trusted.
    #[inline(always)]
    fn read(&self, count: impl FnOnce() -> u64) -> Option<u64> {
        // In this order, a reading from before a jump never meets an offset from after it.
        let anchored = self.counted.load(Ordering::Acquire);
        let offset = self.offset.load(Ordering::Relaxed);
        let counted = count();
        (counted.wrapping_sub(anchored) < ANCHOR_INTERVAL).then_some(counted.wrapping_add(offset))
    }

    #[inline(always)]
    fn time(&self, steady: u64) -> Time {
        let ahead = self.ahead.load(Ordering::Relaxed);
        Time { steady, ahead, behind: self.behind.load(Ordering::Relaxed) }
    }

    fn set(&self, counted: u64, steady: u64, wall: u64) {
        let Time { ahead, behind, .. } = self.time(steady);
        let expected = steady.wrapping_add(ahead).wrapping_sub(behind);
        if wall.abs_diff(expected) > STEP {
            let steps = if wall > expected { &self.ahead } else { &self.behind };
            steps.fetch_add(wall.abs_diff(expected), Ordering::Relaxed);
        }
        self.offset.store(steady.wrapping_sub(counted), Ordering::Relaxed);
        self.counted.store(counted, Ordering::Release);
    }
}

impl SystemClock {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<SystemClock> = OnceLock::new();
        SHARED.get_or_init(|| {
            let counter = quanta::Clock::new();
            let clock = Self {
                scale: counter.delta_as_nanos(0, 1 << 32),
                counter,
                anchor: Anchor::default(),
                started: Instant::now(),
                epoch_to_start: wall(),
                anchoring: Mutex::new(()),
            };
            clock.anchor.set(clock.count(), clock.steady(), wall());
            clock
        })
    }

    #[inline(always)]
    pub fn nanos(&self) -> u64 {
        self.anchor.read(|| self.count()).unwrap_or_else(|| self.anchor_again())
    }

    #[inline(always)]
    pub fn time(&self, steady: u64) -> Time {
        self.anchor.time(steady)
    }

    #[inline(always)]
    fn count(&self) -> u64 {
        ((u128::from(self.counter.raw()) * u128::from(self.scale)) >> 32) as u64
    }

    fn steady(&self) -> u64 {
        self.epoch_to_start + nanos(self.started.elapsed())
    }

    #[cold]
    fn anchor_again(&self) -> u64 {
        let steady = self.steady();
        if let Some(_alone) = self.anchoring.try_lock() {
            let (counted, wall) = (self.count(), wall());
            // Readings with a preemption between them would look like a step.
            if self.steady() - steady < 100_000 {
                self.anchor.set(counted, steady, wall);
            }
        }
        steady
    }
}

fn wall() -> u64 {
    Time::from_nanos(SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)).nanos()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{FixedWindow, Limiter, Quota, TokenBucket};

    const SECOND: u64 = 1_000_000_000;
    const DAY: u64 = 86_400 * SECOND;
    const MIDNIGHT: u64 = 20_000 * DAY;

    fn read_after(anchor: &Anchor, steady: u64, wall: u64) -> Time {
        anchor.set(7, steady, wall);
        anchor.time(anchor.read(|| 7).unwrap())
    }

    #[test]
    fn an_old_anchor_or_a_jump_of_the_counter_is_not_trusted() {
        let anchor = Anchor::default();
        anchor.set(10 * SECOND, MIDNIGHT, MIDNIGHT);
        assert_eq!(anchor.read(|| 10 * SECOND + 5), Some(MIDNIGHT + 5));
        assert_eq!(anchor.read(|| 11 * SECOND), None);
        assert_eq!(anchor.read(|| 0), None);
    }

    #[test]
    fn a_day_ends_at_midnight_after_months_of_drift() {
        let anchor = Anchor::default();
        let window = FixedWindow::new(Quota::per_day(1));
        for day in 0..200 {
            let wall = MIDNIGHT + day * DAY + DAY / 2;
            let drift = (wall - MIDNIGHT) / 1_000_000 * 83;
            let now = read_after(&anchor, wall + drift, wall);
            let reset = window.check(&mut Default::default(), now, 1).reset_after();
            assert_eq!(reset, Duration::from_nanos(DAY / 2));
        }
    }

    #[test]
    fn a_step_forwards_earns_no_tokens() {
        let anchor = Anchor::default();
        let (bucket, mut state) = (TokenBucket::new(Quota::per_hour(1)), Default::default());
        assert!(bucket.check(&mut state, read_after(&anchor, MIDNIGHT, MIDNIGHT), 1).is_allowed());
        let stepped = read_after(&anchor, MIDNIGHT, MIDNIGHT + DAY);
        assert!(!bucket.check(&mut state, stepped, 1).is_allowed());
    }

    #[test]
    fn a_step_backwards_neither_freezes_a_window_nor_reopens_it() {
        let anchor = Anchor::default();
        let (window, mut state) = (FixedWindow::new(Quota::per_minute(1)), Default::default());
        assert!(window.check(&mut state, read_after(&anchor, MIDNIGHT, MIDNIGHT), 1).is_allowed());
        let wall = MIDNIGHT - DAY - 10 * SECOND;
        let denied = window.check(&mut state, read_after(&anchor, MIDNIGHT, wall), 1);
        assert_eq!(denied.retry_after(), Some(Duration::from_secs(70)));
        let later = read_after(&anchor, MIDNIGHT + 70 * SECOND, wall + 70 * SECOND);
        assert!(window.check(&mut state, later, 1).is_allowed());
    }

    #[test]
    fn the_system_clock_reads_the_wall_time() {
        let clock = SystemClock::shared();
        let (before, now, after) = (wall(), clock.time(clock.nanos()).aligned_to(DAY), wall());
        assert!((before - SECOND..after + SECOND).contains(&now));
    }
}

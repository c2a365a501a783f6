//! The lock on a shard.

use std::time::Duration;

use spin::mutex::SpinMutex;
pub(crate) use spin::mutex::SpinMutexGuard as Guard;

/// A shard is held for nanoseconds, so nearly every wait ends within these.
const SPINS: u32 = 100;
const YIELDS: u32 = 20;
const NAP: Duration = Duration::from_micros(50);

/// A lock that is released with a plain store, where a parking lock needs a second atomic
/// operation to look for sleepers. In return, a thread that cannot get it has to poll: it spins,
/// then yields, then naps, so a holder that was preempted always gets to run.
///
/// Aligned so that two shards never share a pair of cache lines.
#[repr(align(128))]
pub(crate) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        match self.0.try_lock() {
            Some(guard) => guard,
            None => self.lock_contended(),
        }
    }

    #[cold]
    #[inline(never)]
    fn lock_contended(&self) -> Guard<'_, T> {
        let mut tries = 0_u32;
        loop {
            match tries.checked_sub(SPINS) {
                // Backing off leaves the cache line with the holder.
                None => (0..2 << tries.min(4)).for_each(|_| std::hint::spin_loop()),
                Some(..YIELDS) => std::thread::yield_now(),
                Some(_) => std::thread::sleep(NAP),
            }
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
            tries = tries.saturating_add(1);
        }
    }
}

use super::bucket::{Bucket, BucketState, bucket_constructors, bucket_steps};
use crate::{Limiter, Quota, Receipt, Time};

/// A queue that lets requests leave at an even pace. Hold each for its
/// [`delay`](crate::Decision::delay).
///
/// It admits a cost `n` when `n` places are free. A request leaves when all before it have
/// drained at `limit / period`, and keeps its place until its own cost has drained.
///
/// ```
/// use std::time::Duration;
/// use sluicegate::{LeakyBucket, ManualClock, Quota, Unkeyed};
///
/// let bucket = LeakyBucket::new(Quota::per_minute(10)).with_burst(2);
/// let limiter = Unkeyed::builder(bucket).clock(ManualClock::new()).build();
/// assert_eq!(limiter.check().delay(), Duration::ZERO);
/// assert_eq!(limiter.check().delay(), Duration::from_secs(6));
/// assert!(!limiter.check().is_allowed());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeakyBucket(pub(crate) Bucket);

impl LeakyBucket {
    bucket_constructors!();
}

impl Limiter for LeakyBucket {
    bucket_steps!();

    #[inline]
    fn queues(&self) -> bool {
        true
    }

    /// Only the last place, and only before it leaves: any other gap would break the spacing.
    fn refund(&self, state: &mut BucketState, now: Time, receipt: &Receipt, units: u64) {
        let is_last = receipt.quota == self.0.quota && receipt.mark == state.0;
        if is_last && self.0.level(state, now) > self.0.height(receipt.cost) {
            self.0.lower(state, now, self.0.height(units));
        }
    }
}

use super::bucket::{Bucket, BucketState, bucket_constructors, bucket_steps};
use crate::{Limiter, Quota, Receipt, Time};

/// Allows a burst, then a steady rate. The best choice when in doubt.
///
/// It starts full, refills continuously at `limit / period`, and admits a cost `n` when `n`
/// tokens are there.
///
/// ```
/// use std::time::Duration;
/// use sluicegate::{ManualClock, Quota, TokenBucket, Unkeyed};
///
/// let bucket = TokenBucket::new(Quota::per_minute(1000)).with_burst(200);
/// let limiter = Unkeyed::builder(bucket).clock(ManualClock::new()).build();
/// assert!(limiter.check_n(200).is_allowed());
/// assert_eq!(limiter.check().retry_after(), Some(Duration::from_millis(60)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenBucket(pub(crate) Bucket);

impl TokenBucket {
    bucket_constructors!();
}

impl Limiter for TokenBucket {
    bucket_steps!();

    /// At most what the bucket owed just after the charge, less what it has earned since.
    fn refund(&self, state: &mut BucketState, now: Time, receipt: &Receipt, units: u64) {
        let mut owed = BucketState(receipt.mark);
        if receipt.quota != self.0.quota {
            // When the rate changed is not known, so the faster of the two counts throughout.
            let (old, charged) = (Bucket::new(receipt.quota), now.at(receipt.at));
            let (mut early, mut late) = (owed, owed);
            self.0.carry_over(&old, &mut early, charged);
            self.0.carry_over(&old, &mut late, now);
            owed = if early.0.get() < late.0.get() { early } else { late };
        }
        self.0.lower(state, now, self.0.level(&owed, now).min(self.0.height(units)));
    }

    /// One token and no more, so that those who waited out a pause do not all go at once.
    fn resume(&self, state: &BucketState, now: Time) -> Option<BucketState> {
        let all_but_one = self.0.height(self.0.capacity.saturating_sub(1));
        Some(self.0.at_level(self.0.level(state, now).max(all_but_one), now))
    }
}

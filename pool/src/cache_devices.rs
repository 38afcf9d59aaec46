//! Lets the engine tend the [tier](crate::tier) on a pool's cache devices.

use crate::pool::Pool;
use crate::tier::TierStats;

impl Pool {
    /// Reads what new cache devices hold, forgets those that have gone, and fits the index into
    /// half of the cache's budget.
    pub fn attach_tier(&self) {
        self.store.tier.attach(&self.store.members, self.cache().budget_bytes());
        self.cache().trim();
    }

    pub fn has_tier(&self) -> bool {
        self.store.tier.is_active()
    }

    /// Writes what the tier holds only in memory, and stops using devices that have failed.
    pub fn save_tier(&self) {
        self.store.tier.detach_lost(&self.store.members);
        self.store.tier.save(&self.store.members);
    }

    pub fn tier_stats(&self) -> TierStats {
        self.store.tier.stats()
    }
}

//! Promises space to an operation before it is acknowledged, so that its commit cannot run out.
//!
//! A promise is an upper bound, and lapses when its group has been committed. An operation that
//! finds too little forces commits, which turn bounds into facts, before it gives up.

use cenote_pool::{Charge, Error as PoolError, Measures, Meter};

use crate::budget::{Budget, Claim, Needs};
use crate::dataset::{Allowance, Overlay, Prepared, State};
use crate::error::{Error, Result};
use crate::shared::Shared;

/// How many commits an operation forces while others keep taking what each one frees.
const MAX_FORCED_COMMITS: usize = 8;

fn charge_quotas(open: &mut Overlay, allowance: &Allowance, added: u64) {
    if !allowance.quotas.is_empty() {
        let total = open.under_quotas.first().map_or(0, Charge::bytes) + added;
        open.under_quotas = allowance.quotas.iter().map(|quota| quota.0.charge(total)).collect();
    }
}

impl Shared {
    pub fn budget(&self) -> Budget {
        **self.budget.load()
    }

    pub fn set_budget(&self, measures: Measures) {
        self.budget.store(Budget::new(measures, &self.env.limits).into());
    }

    /// Fails unless `bytes`, with all that is promised already, leave the claim's share free.
    pub fn require_room(&self, bytes: u64, claim: Claim) -> Result<()> {
        // Promises are read first: a commit that ends in between can only make this too careful.
        let promised = self.meters.reserved.bytes().saturating_add(bytes);
        let kept = self.budget().kept_bytes(claim);
        let fits = promised.saturating_add(kept) <= self.pool.space().free_bytes;
        if fits { Ok(()) } else { Err(PoolError::NoSpace.into()) }
    }

    pub fn reserve(
        &self,
        state: &mut State,
        allowance: &Allowance,
        prepared: &Prepared<'_>,
        claim: Claim,
    ) -> Result<()> {
        let Needs { total, for_paths, for_growth, added } = self.budget().needs(state, prepared);
        self.require_quota(allowance, added, claim)?;
        let (before, open) = (state.open.reserved.bytes(), &mut state.open);
        open.reserved.set(total);
        if total > before {
            let held_back = if claim == Claim::Freeing { 0 } else { allowance.held_back };
            self.require_room(held_back, claim).inspect_err(|_| open.reserved.set(before))?;
        }
        (open.reserved_for_paths, open.reserved_for_growth) = (for_paths, for_growth);
        charge_quotas(open, allowance, added);
        Ok(())
    }

    /// A quota never stops deleting, renaming or changing attributes. Stores through a mapping,
    /// whose owner can no longer be told, may pass it by their share of the reserve.
    pub fn require_quota(&self, allowance: &Allowance, added: u64, claim: Claim) -> Result<()> {
        let grace = match claim {
            Claim::Ordinary => 0,
            Claim::Writeback => self.budget().reserve_bytes / 4,
            Claim::Housekeeping | Claim::Freeing => return Ok(()),
        };
        let is_over = |(taken, left): &(Meter, u64)| taken.bytes() + added > left + grace;
        if added > 0 && allowance.quotas.iter().any(is_over) {
            Err(Error::QuotaExceeded)
        } else {
            Ok(())
        }
    }

    fn has_promises(&self) -> bool {
        self.meters.reserved.bytes() > 0
    }

    /// Retries `attempt` for as long as committing may make room for it. Call with no pin held.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut commits, mut can_help) = (0, true);
        loop {
            match attempt() {
                Err(Error::Pool(PoolError::NoSpace)) if can_help => {}
                // Compression and deletions count once they are committed.
                Err(Error::QuotaExceeded)
                    if commits < MAX_FORCED_COMMITS / 4 && self.has_promises() =>
                {
                    commits += 1;
                    self.commit_through(self.open_txg())?;
                    continue;
                }
                outcome => return outcome,
            }
            let is_freeing = self.catalogue.read().has_doomed();
            // Waits out a commit that has ended its promises and not yet listed its frees.
            drop(self.committer.lock());
            let is_pending = self.has_promises() || self.pool.has_retired_space();
            can_help = is_freeing || (is_pending && commits < MAX_FORCED_COMMITS);
            if can_help {
                commits += usize::from(!is_freeing);
                self.commit_through(self.open_txg())?;
                self.pool.wait_for_readers();
            } else {
                can_help = self.make_room()?;
            }
        }
    }

    /// What new files can surely take: the free rows, less the reserve and their own metadata.
    pub fn available_bytes(&self) -> u64 {
        let unwritten = self.meters.dirty.bytes();
        let kept = self.budget().reserve_bytes + unwritten + 4 * self.budget().catalogue_bytes();
        self.pool.space().free_bytes.saturating_sub(kept) / 64 * 63
    }
}

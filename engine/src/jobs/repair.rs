//! Verifies and repairs the segments that a move would not copy. Only the trees have the sums that
//! can stand in for parity, or tell which column of a row is wrong. So this walks them all, and
//! reads what lies in those segments.

use cenote_pool::{Regions, Scope, Txg};

use super::scrub::WalkStep;
use crate::error::Result;
use crate::format::notes::Position;
use crate::job_state::{Doubt, Doubts, Repair};
use crate::shared::Shared;

impl Shared {
    /// Says whether there was anything to repair.
    pub(super) fn begin_repair(&self, doubts: &mut Doubts) -> Result<bool> {
        let mut regions = Regions::default();
        doubts.repairable().for_each(|(&segment, _)| regions.add(segment));
        if !regions.is_empty() {
            let segments = doubts.repairable().count();
            tracing::warn!(
                segments,
                "parity does not vouch for some data; checking it by its sums"
            );
            doubts.repair = Some(self.repair_of(regions)?);
        }
        Ok(doubts.repair.is_some())
    }

    fn repair_of(&self, regions: Regions) -> Result<Repair> {
        // Whatever was written ahead of its commit is then in a tree, or gone.
        self.commit_twice()?;
        let scope = Scope { floor: Txg(0), ceiling: self.pool.durable_txg(), regions };
        Ok(Repair { scope, position: Position::default(), suspects: self.new_suspects() })
    }

    /// Says whether a repair was under way.
    pub(super) fn repair_step(&self, doubts: &mut Doubts) -> Result<bool> {
        let Some(Repair { scope, position, suspects }) = &mut doubts.repair else {
            return Ok(false);
        };
        let step = WalkStep { scope, after: Txg(0), items: self.env.limits.step_items };
        let verify = |work| {
            self.pool.work_on(&work, suspects);
            work.into_lost()
        };
        if self.walk_step(step, position, verify).is_none() && !self.reclaim_step()? {
            self.settle_walk(suspects)?;
            let (unsound, mut again) = (suspects.unsound(), Regions::default());
            suspects.end_pass(&mut again);
            for (&segment, doubt) in doubts.repairable() {
                doubt.is_unsound |= unsound.overlaps(segment);
                if again.is_empty() {
                    if !doubt.is_unsound {
                        self.pool.note_verified(segment);
                    }
                    *doubt = Doubt { repairs: doubt.repairs + 1, ..Doubt::default() };
                }
            }
            doubts.repair = (!again.is_empty()).then(|| self.repair_of(again)).transpose()?;
        }
        Ok(true)
    }
}

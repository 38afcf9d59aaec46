//! What a walk of the trees needs of the pool, to scrub it, resilver it or repair a part of it.

use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::headers;
use crate::layout::Layout;
use crate::members::Member;
use crate::pool::Pool;
use crate::record::{Regions, Suspects, Verification};
use crate::segments::Place;
use crate::units::{Run, SECTOR, Txg};

/// The records that a walk verifies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Those born or moved after this,
    pub floor: Txg,
    /// and born no later than this,
    pub ceiling: Txg,
    /// that share a row with these regions, if there are any.
    pub regions: Regions,
}

impl Pool {
    pub fn is_in_scope(&self, scope: &Scope, pointer: &Pointer) -> bool {
        if pointer.birth > scope.ceiling
            || (pointer.birth > scope.floor && scope.regions.is_empty())
        {
            return pointer.birth <= scope.ceiling;
        }
        let Ok(places) = self.store.resolve(pointer.runs.iter().copied()) else { return true };
        places.iter().any(|Place { segment, run, forward }| {
            let start = segment.row_start(segment.locate(run.start).0);
            let rows = Run::within(start, 0..run.end().0 - start.0);
            forward.as_ref().map_or(pointer.birth, |at| at.moved.max(pointer.birth)) > scope.floor
                && (scope.regions.is_empty() || scope.regions.overlaps(rows))
        })
    }

    /// Whether records older than a commit have been moved since, and so are no longer where
    /// their births say.
    pub fn has_moved_since(&self, txg: Txg) -> bool {
        self.store.map.read().forwards.values().any(|forward| forward.moved > txg)
    }

    pub fn plan_verification(&self, pointers: Vec<Pointer>) -> Verification {
        Verification::new(&self.store, pointers)
    }

    /// Returns when no part of it is left to start.
    pub fn work_on(&self, verification: &Verification, suspects: &Suspects) {
        verification.work(&self.store, suspects);
    }

    /// Verifies every copy and all parity of some records, repairs what it can, and returns the
    /// indexes of those that are lost. The caller holds a pin.
    pub fn verify(&self, pointers: &[&Pointer], suspects: &Suspects) -> Vec<usize> {
        let verification = self.plan_verification(pointers.iter().copied().cloned().collect());
        self.work_on(&verification, suspects);
        verification.into_lost()
    }

    /// Verifies the space log and the forwarding log, and says whether they are whole. One that is
    /// not is written afresh by the next commits.
    pub fn verify_space_log(&self, suspects: &Suspects) -> bool {
        let _pin = self.pin();
        let records: Vec<_> = self.committed.lock().chain_records().cloned().collect();
        let is_whole = self.verify(&records.iter().collect::<Vec<_>>(), suspects).is_empty();
        if !is_whole {
            let mut committed = self.committed.lock();
            committed.space_log.demand_sweep();
            committed.forward_log.demand_sweep();
        }
        is_whole
    }

    /// Mends the rows that had to wait.
    pub fn retry_suspects(&self, suspects: &Suspects) {
        let _pin = self.pin();
        suspects.retry(&self.store);
    }

    /// Renews the labels and the table, and makes every repair durable. Looking for unreadable
    /// sectors in the log means reading all of it.
    pub fn renew_headers(&self, with_log: bool) -> Result<()> {
        let members = &self.store.members;
        // No device may grow while its labels are judged.
        let mut committed = self.committed.lock();
        let labels = headers::write_bad_labels(members, committed.root.pool_id)?;
        committed.table_changes = None;
        drop(committed);
        let log_sectors = if with_log { self.log.renew_unreadable(members)? } else { 0 };
        self.store.repaired_sectors.fetch_add(labels + log_sectors, Relaxed);
        members.flush_all()
    }

    pub fn repaired_bytes(&self) -> u64 {
        self.store.repaired_sectors.load(Relaxed) * SECTOR
    }

    /// What a scrub has to read, without parity.
    pub fn used_bytes(&self) -> u64 {
        let room = self.store.allocator.lock().room(Layout::data);
        (room.capacity + room.deficit).saturating_sub(room.later + room.stranded) * SECTOR
    }

    /// The oldest commit that a working member may have missed.
    pub fn stale_since(&self) -> Option<Txg> {
        self.store.members.roster().working().filter_map(|member| member.missed_from).min()
    }

    /// Whether a stale member is not one that the running walk will complete.
    pub fn needs_new_walk(&self) -> bool {
        self.store.members.roster().working().any(is_left_out)
    }

    /// Notes that a walk begins, which will give the stale members all that they missed.
    pub fn begin_catching_up(&self) {
        self.store.members.replace(|old, install| {
            if old.working().any(is_left_out) {
                let mut roster = old.clone();
                for member in roster.members.iter_mut().filter(|member| member.is_working()) {
                    member.is_catching_up = member.missed_from.is_some();
                }
                install(roster);
            }
        });
    }
}

fn is_left_out(member: &Member) -> bool {
    member.missed_from.is_some() && !member.is_catching_up
}

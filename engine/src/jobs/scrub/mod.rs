//! Scrub: verifies and repairs everything the pool holds. A resilver is a scrub of just the
//! records that a stale member missed, and either ends with the stale members complete.
//!
//! Its place is noted in every root. Rows that wait to be mended are in memory only, and only so
//! many. If any are forgotten, for lack of room or in a crash, another pass covers their regions.

mod crew;
mod target;
mod walk;

use std::sync::Arc;

use cenote_pool::{Order, Pointer, Scope, Suspects, Transition, Txg};
use parking_lot::MutexGuard;
pub use walk::WalkStep;

use crate::catalogue::{MAX_DAMAGED_OBJECTS, METADATA};
use crate::error::Result;
use crate::format::catalogue::DatasetId;
use crate::format::notes::{Checkpoint, Notes, Position, Stage};
use crate::job_state::Scrub;
use crate::jobs::Pace;
use crate::report::{JobKind, JobState, ScrubStatus};
use crate::shared::Shared;

/// A commit is forced after this many bytes for each item of a step, to save the scrub's place.
const CHECKPOINT_BYTES_PER_ITEM: u64 = 64 << 10;

impl Notes {
    /// The scrub or resilver that is under way.
    pub fn scrub(&self) -> Option<ScrubStatus> {
        let job = self.job(JobKind::Scrub).filter(|job| job.state.is_under_way())?;
        Some(ScrubStatus {
            resilver: job.kind == JobKind::Resilver,
            started: job.started,
            finished: None,
            total_bytes: job.total_bytes,
            scanned_bytes: job.done_bytes,
            repaired_bytes: self.walk.repaired_bytes,
            errors: self.walk.errors,
        })
    }
}

impl Shared {
    /// Starts afresh, in place of whichever walk was under way.
    pub fn begin_walk(&self, scrub: &mut Scrub, kind: JobKind) {
        let since = self.pool.stale_since().filter(|_| kind == JobKind::Resilver);
        let scope = Scope { floor: Txg(since.map_or(0, |txg| txg.0 - 1)), ..Scope::default() };
        *scrub = Scrub::default();
        *self.jobs.suspects.lock() = Arc::new(self.new_suspects());
        self.begin_job(kind, self.pool.used_bytes(), |notes| {
            notes.walk = Checkpoint { scope, ..Checkpoint::default() };
        });
    }

    pub fn new_suspects(&self) -> Suspects {
        Suspects::new(4 * self.env.limits.step_items.max(8))
    }

    /// Says whether there is more to do.
    pub fn scrub_step(&self, pace: Pace) -> Result<bool> {
        let mut scrub = self.jobs.scrub.lock();
        let Some(kind) = self.running_job(JobKind::Scrub) else { return Ok(false) };
        self.pool.require_writable()?;
        let Checkpoint { scope, position, .. } = self.jobs.notes.lock().walk.clone();
        if kind == JobKind::Resilver && self.pool.stale_since().is_none() {
            // Its members have gone, or a crash came just after they were complete.
            let is_done = position.stage == Stage::Done;
            self.set_job_state(
                kind,
                if is_done { JobState::Finished } else { JobState::Cancelled },
            );
        } else if scope.ceiling == Txg(0) {
            self.set_ceiling()?;
        } else if !self.scan(&mut scrub, &scope, position, pace)? && !self.reclaim_step()? {
            self.finish_pass(&mut scrub, kind)?;
        }
        MutexGuard::unlock_fair(scrub);
        Ok(self.running_job(JobKind::Scrub).is_some())
    }

    fn set_ceiling(&self) -> Result<()> {
        // Copies made before now might never be looked at.
        self.jobs.mover.lock().abandon();
        // Records that share a row are adopted at most one commit apart, and a row can be mended
        // only if all of them are in scope. After the first commit no root has an older walk's
        // place, which would not hold for the members that are now to catch up.
        self.commit_through(self.open_txg())?;
        self.pool.begin_catching_up();
        self.commit_through(self.open_txg())?;
        let _no_commit = self.committer.lock();
        self.note(|notes| notes.walk.scope.ceiling = self.pool.durable_txg());
        Ok(())
    }

    /// Returns false if the pass has been through all the trees.
    fn scan(
        &self,
        scrub: &mut Scrub,
        scope: &Scope,
        mut position: Position,
        pace: Pace,
    ) -> Result<bool> {
        let floor = || if self.pool.has_moved_since(scope.floor) { Txg(0) } else { scope.floor };
        let after = *scrub.after.get_or_insert_with(floor);
        let step_items = self.env.limits.step_items;
        let items = if pace == Pace::Full { step_items } else { 1 };
        let (suspects, repaired_before) =
            (self.jobs.suspects.lock().clone(), self.pool.repaired_bytes());
        let verify = |work| self.verify_together(work, suspects.clone(), pace == Pace::Full);
        let Some(walked) = self.walk_step(WalkStep { scope, after, items }, &mut position, verify)
        else {
            return Ok(false);
        };
        let room = MAX_DAMAGED_OBJECTS.saturating_sub(scrub.found.len());
        scrub.found.extend(walked.damage.into_iter().take(room));
        self.note(|notes| {
            notes.advance(JobKind::Scrub, walked.bytes);
            (notes.walk.position, notes.walk.unsettled) = (position, suspects.regions());
            notes.walk.unsettled.add_all(&scrub.forgotten);
            notes.walk.repaired_bytes += self.pool.repaired_bytes() - repaired_before;
            notes.walk.errors += walked.errors;
        });
        scrub.unsaved_bytes += walked.bytes;
        if scrub.unsaved_bytes >= step_items as u64 * CHECKPOINT_BYTES_PER_ITEM {
            scrub.unsaved_bytes = 0;
            self.commit_through(self.open_txg())?;
        }
        Ok(true)
    }

    /// Verifies records that a commit is giving a later birth, and that the walk under way could
    /// therefore miss.
    pub fn verify_for_walk(&self, mut pointers: Vec<Pointer>) {
        let notes = self.jobs.notes.lock();
        let Some(scope) = notes.scrub().map(|_| notes.walk.scope.clone()) else { return };
        drop(notes);
        let (_pin, suspects) = (self.pool.pin(), self.jobs.suspects.lock().clone());
        pointers.retain(|pointer| self.pool.is_in_scope(&scope, pointer));
        if !pointers.is_empty() {
            let lost = self.pool.verify(&pointers.iter().collect::<Vec<_>>(), &suspects);
            self.note(|notes| {
                notes.walk.errors += lost.len() as u64;
                notes.walk.unsettled.add_all(&suspects.regions());
            });
        }
    }

    fn finish_pass(&self, scrub: &mut Scrub, kind: JobKind) -> Result<()> {
        let (suspects, repaired_before) =
            (self.jobs.suspects.lock().clone(), self.pool.repaired_bytes());
        let is_whole = self.settle_walk(&suspects)?;
        if !is_whole {
            scrub.found.insert((DatasetId::POOL, METADATA));
            self.note_damage(DatasetId::POOL, METADATA);
        }
        self.pool.renew_headers(kind == JobKind::Scrub)?;
        let mut again = std::mem::take(&mut scrub.forgotten);
        let bad_rows = suspects.end_pass(&mut again) as u64;
        let walk = self.note(|Notes { walk, .. }| {
            walk.repaired_bytes += self.pool.repaired_bytes() - repaired_before;
            walk.errors += u64::from(!is_whole);
            walk.bad_rows += bad_rows;
            if walk.errors == 0 && !again.is_empty() {
                // Cloned blocks have later births by now, so the ceiling is set anew.
                walk.scope = Scope { floor: walk.scope.floor, ceiling: Txg(0), regions: again };
                (walk.position, walk.unsettled) = Default::default();
            }
            walk.clone()
        });
        if walk.scope.ceiling == Txg(0) { Ok(()) } else { self.finish_walk(scrub, kind, &walk) }
    }

    fn finish_walk(&self, scrub: &Scrub, kind: JobKind, walk: &Checkpoint) -> Result<()> {
        let Checkpoint { errors, bad_rows, .. } = *walk;
        if bad_rows > 0 {
            tracing::warn!(
                rows = bad_rows,
                "bad parity was left alone: its rows hold unverified sectors"
            );
        }
        let is_complete = errors + bad_rows == 0;
        if is_complete && self.pool.stale_since().is_some() {
            self.reconfigure(
                &mut self.jobs.mover.lock(),
                Order::Transition(Transition::CaughtUp),
                |_| {},
            )?;
        }
        let status = self.jobs.notes.lock().scrub().unwrap_or_default();
        let mut catalogue = self.catalogue.write();
        if kind == JobKind::Scrub {
            catalogue.retain_damage(|damage| scrub.found.contains(damage));
        }
        catalogue.set_last_scrub(ScrubStatus { finished: Some(self.env.clock.now()), ..status });
        drop(catalogue);
        if is_complete || self.pool.stale_since().is_none() {
            self.finish_job(kind)?;
        } else {
            self.note(|notes| notes.walk = Checkpoint::default());
            self.commit_twice()?;
            let reason = "some data could not be read, so the devices are not complete; delete the \
                          files that `pool status -v` lists, then run `pool clear`";
            self.set_job_state(kind, JobState::Blocked(reason.to_owned()));
        }
        self.unblock_move(&mut self.jobs.mover.lock());
        Ok(())
    }
}

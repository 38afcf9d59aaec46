//! Drives the pool's move: for a remove, a reshape or a rebalance, and to compact stranded space.

use cenote_pool::{Error as PoolError, Goal, MoveStep, Obstacle, Order, Transition};
use parking_lot::MutexGuard;

use crate::budget::Claim;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::job_state::Mover;
use crate::report::{JobKind, JobState};
use crate::shared::Shared;

/// Compaction starts by itself when there is less than this many times as much free as stranded.
const FREE_PER_STRANDED: u64 = 8;
/// How much of a segment must be stranded to be worth copying the rest: in the background, for a
/// write that would fail otherwise, and when even deleting is running out of room.
const IN_BACKGROUND: Goal = Goal::Compact { one_in: 4 };
const ON_DEMAND: Goal = Goal::Compact { one_in: 16 };
const AS_LAST_RESORT: Goal = Goal::Compact { one_in: 256 };

enum Advance {
    Working,
    /// A move has been committed.
    Moved,
    Stuck(Obstacle),
}

impl Shared {
    /// What no move or discard may take.
    pub(super) fn kept_from_jobs(&self) -> impl Fn() -> u64 {
        let kept = self.budget().kept_bytes(Claim::Freeing);
        move || kept + self.meters.reserved.bytes()
    }

    /// One step of the move in progress, or else the start of one for `goal`.
    fn advance(&self, mover: &mut Mover, goal: Goal) -> Result<Advance> {
        let Some((goal, current)) = &mut mover.current else { return self.begin_move(mover, goal) };
        let is_job = !matches!(goal, Goal::Compact { .. });
        match current.step().inspect_err(|_| self.pool.suspend())? {
            MoveStep::Copied { bytes } if is_job => {
                self.note(|notes| notes.advance(JobKind::Remove, bytes))
            }
            MoveStep::Copied { .. } => {}
            MoveStep::Draining => self.commit_through(self.open_txg())?,
            MoveStep::Doubted(segment) => mover.doubts.add(segment),
            MoveStep::Ready if current.is_empty() => mover.abandon(),
            MoveStep::Ready => {
                self.pool.finish_move(mover.current.take().expect("it is ready").1);
                self.commit_through(self.open_txg())?;
                return Ok(Advance::Moved);
            }
        }
        Ok(Advance::Working)
    }

    /// Segments in doubt are repaired together, once no other can be moved.
    fn begin_move(&self, mover: &mut Mover, goal: Goal) -> Result<Advance> {
        if self.repair_step(&mut mover.doubts)? {
            return Ok(Advance::Working);
        }
        let begin =
            || self.pool.begin_move(goal, |at| mover.doubts.contains(at), self.kept_from_jobs());
        let mut begun = begin();
        if goal != IN_BACKGROUND && matches!(begun, Err(Obstacle::NoRoom)) {
            self.free_what_is_due()?;
            begun = begin();
        }
        match begun {
            Ok(begun) => mover.current = Some((goal, begun)),
            Err(Obstacle::NothingLeft) => return Ok(Advance::Stuck(Obstacle::NothingLeft)),
            Err(_) if self.begin_repair(&mut mover.doubts)? => {}
            Err(obstacle) => return Ok(Advance::Stuck(obstacle)),
        }
        Ok(Advance::Working)
    }

    /// Turns promises into facts, and frees what the last commits gave up.
    pub fn free_what_is_due(&self) -> Result<()> {
        self.commit_twice()?;
        self.pool.wait_for_readers();
        Ok(())
    }

    /// Makes a job's check of its space, and again if it fails: promises are upper bounds, and
    /// what has been deleted may not be free yet.
    pub(super) fn if_it_fits<T>(&self, check: impl Fn() -> cenote_pool::Result<T>) -> Result<T> {
        if let Err(PoolError::WouldNotFit { .. }) = check() {
            while self.reclaim_step()? {}
            self.free_what_is_due()?;
        }
        Ok(check()?)
    }

    pub(super) fn wants_compaction(&self) -> bool {
        let space = self.pool.space();
        space.free_bytes < FREE_PER_STRANDED * space.stranded_bytes
    }

    /// Says whether there is more to do.
    pub(super) fn move_step(&self) -> Result<bool> {
        let mut mover = self.jobs.mover.lock();
        let job = self.running_job(JobKind::Remove);
        let goal = match job {
            _ if self.pool.require_writable().is_err() => return Ok(false),
            // Until it ends, its devices' columns cannot be checked.
            Some(_) if self.running_job(JobKind::Scrub) == Some(JobKind::Resilver) => {
                return Ok(true);
            }
            Some(JobKind::Rebalance) => {
                Goal::Rebalance { before: self.jobs.notes.lock().rebalance_before }
            }
            Some(_) => Goal::Evacuate,
            None if mover.current.is_some()
                || mover.doubts.is_repairing()
                || self.wants_compaction() =>
            {
                IN_BACKGROUND
            }
            None => return Ok(false),
        };
        let advance = match (self.advance(&mut mover, goal)?, job) {
            (Advance::Stuck(Obstacle::NoRoom), Some(_)) => {
                match self.advance(&mut mover, ON_DEMAND)? {
                    Advance::Stuck(_) => Advance::Stuck(Obstacle::NoRoom),
                    advance => advance,
                }
            }
            (advance, _) => advance,
        };
        match (advance, job) {
            (Advance::Stuck(obstacle), Some(kind)) => {
                self.stop_moving(&mut mover, kind, obstacle)?
            }
            (Advance::Stuck(_), None) => return Ok(false),
            (Advance::Moved, Some(kind)) => {
                let left = self.pool.bytes_to_move(goal);
                self.note(|notes| {
                    let job = notes.jobs[kind.track()].iter_mut();
                    job.for_each(|job| job.total_bytes = job.done_bytes + left);
                });
            }
            _ => {}
        }
        MutexGuard::unlock_fair(mover);
        Ok(true)
    }

    fn stop_moving(&self, mover: &mut Mover, kind: JobKind, obstacle: Obstacle) -> Result<()> {
        let reason = match obstacle {
            Obstacle::NothingLeft if kind == JobKind::Rebalance => return self.finish_job(kind),
            Obstacle::NothingLeft => {
                // Neither a protected root nor a reader may still reach the old places.
                self.free_what_is_due()?;
                self.reconfigure(mover, Order::Transition(Transition::Evacuated), |_| {})?;
                return self.finish_job(kind);
            }
            Obstacle::Skipped => {
                "some data is damaged, and would be lost for good if it were moved; repair or delete \
                 the files that `pool status -v` lists, then run `pool clear`"
            }
            Obstacle::NoRoom => {
                "there is no room to move data to; delete some, then run `pool clear`"
            }
            Obstacle::Degraded => {
                "with a device out, the data cannot be checked as it moves; bring the device back, \
                 or replace it"
            }
        };
        self.set_job_state(kind, JobState::Blocked(reason.to_owned()));
        Ok(())
    }

    pub fn unblock_move(&self, mover: &mut Mover) {
        mover.forgive();
        if let Some(job) = self.open_job(JobKind::Remove).filter(|job| !job.state.is_under_way()) {
            self.set_job_state(job.kind, JobState::Running);
        }
    }

    /// Moves segments for a caller that has run out of room, and says whether that has helped. It
    /// does so even for a job that is paused. Call with no pin held.
    pub fn make_room(&self) -> Result<bool> {
        let before = self.pool.space();
        let mut mover = self.jobs.mover.lock();
        let is_dire = before.free_bytes < self.budget().kept_bytes(Claim::Writeback);
        let goals = [Goal::Evacuate, if is_dire { AS_LAST_RESORT } else { ON_DEMAND }];
        let has_helped = || {
            let now = self.pool.space();
            now.free_bytes > before.free_bytes
                || now.stranded_bytes < before.stranded_bytes
                || now.held_back_bytes < before.held_back_bytes
        };
        if has_helped() && mover.current.is_none() {
            return Ok(true);
        }
        for goal in goals.into_iter().skip(usize::from(before.held_back_bytes == 0)) {
            loop {
                match self.advance(&mut mover, goal)? {
                    Advance::Working => {}
                    Advance::Stuck(_) => break,
                    Advance::Moved => {
                        self.commit_through(self.open_txg())?;
                        self.pool.wait_for_readers();
                        if goal == Goal::Evacuate || has_helped() {
                            return Ok(true);
                        }
                        break;
                    }
                }
            }
        }
        Ok(has_helped())
    }
}

impl Engine {
    /// Starts evening out the members and groups, and compacting stranded space.
    pub fn rebalance(&self) -> Result<()> {
        let shared = &self.shared;
        shared.pool.require_writable()?;
        let mut mover = shared.jobs.mover.lock();
        if let Some(job) = shared.open_job(JobKind::Rebalance) {
            let kind = job.kind;
            return Err(Error::Rejected(format!(
                "a {kind} is in progress; wait for it, or cancel it"
            )));
        }
        mover.forgive();
        mover.abandon();
        let before = shared.pool.next_address();
        let goal = Goal::Rebalance { before };
        shared.if_it_fits(|| shared.pool.require_movable(goal, shared.kept_from_jobs()))?;
        let total_bytes = shared.pool.bytes_to_move(goal);
        shared.begin_job(JobKind::Rebalance, total_bytes, |notes| notes.rebalance_before = before);
        shared.commit_through(shared.open_txg())
    }
}

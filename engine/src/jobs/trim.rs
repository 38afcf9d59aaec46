//! Discards free space: all of it on request, and in the background what has been free a while.

use cenote_pool::{Discarded, Discards, Error as PoolError};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::report::{JobKind, JobState};
use crate::shared::Shared;

/// The pool property that turns background discards off.
const AUTOTRIM: &str = "autotrim";

impl Shared {
    /// Says whether there is more to do.
    pub(super) fn trim_step(&self) -> Result<bool> {
        let mut mover = self.jobs.mover.lock();
        let discard = |which, from| self.pool.discard(which, from, self.kept_from_jobs());
        if self.running_job(JobKind::Trim).is_none() {
            let Some(from) = mover.discard_from else { return Ok(false) };
            mover.discard_from = match discard(Discards::LongFreed, from) {
                Err(PoolError::NoSpace) => None,
                outcome => outcome?.map(|discarded| discarded.next),
            };
            return Ok(mover.discard_from.is_some());
        }
        let from = self.jobs.notes.lock().trim_from;
        let mut outcome = discard(Discards::All, from);
        if let Err(PoolError::NoSpace) = outcome {
            mover.abandon();
            self.free_what_is_due()?;
            outcome = discard(Discards::All, from);
        }
        match outcome {
            Ok(Some(Discarded { next, raw_bytes, refusal })) => {
                self.note(|notes| {
                    notes.trim_from = next;
                    notes.advance(JobKind::Trim, raw_bytes);
                });
                if let Some(refusal) =
                    refusal.filter(|_| !std::mem::replace(&mut mover.has_warned, true))
                {
                    tracing::warn!("{refusal}");
                }
            }
            Ok(None) => self.finish_job(JobKind::Trim)?,
            Err(PoolError::NoSpace) => {
                let reason =
                    "the pool is too full to set any space aside; delete some data, then resume it";
                self.set_job_state(JobKind::Trim, JobState::Blocked(reason.to_owned()));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    pub fn start_discard_round(&self) {
        let mut mover = self.jobs.mover.lock();
        if mover.discard_from.is_none() && self.wants_discards() {
            self.pool.age_freed_space();
            mover.discard_from = Some(0);
        }
    }

    pub fn wants_discards(&self) -> bool {
        let is_off =
            self.catalogue.read().pool_properties().get(AUTOTRIM).is_some_and(|at| at == "off");
        !is_off && self.pool.require_writable().is_ok() && self.pool.has_freed_space()
    }
}

impl Engine {
    /// Starts discarding all free space, or resumes doing so.
    pub fn trim(&self) -> Result<()> {
        let shared = &self.shared;
        shared.pool.require_writable()?;
        let mut mover = shared.jobs.mover.lock();
        match shared.open_job(JobKind::Trim).map(|job| job.state) {
            Some(JobState::Running) => {
                return Err(Error::rejected("currently trimming; wait for it, or cancel it"));
            }
            Some(_) => shared.set_job_state(JobKind::Trim, JobState::Running),
            None => {
                // What has just been deleted is to be discarded too.
                while shared.reclaim_step()? {}
                shared.free_what_is_due()?;
                let status = shared.pool.status();
                let free_bytes = status.raw_size_bytes - status.raw_allocated_bytes;
                mover.has_warned = false;
                shared.begin_job(JobKind::Trim, free_bytes, |notes| notes.trim_from = 0);
            }
        }
        shared.commit_through(shared.open_txg())
    }

    /// Has the next steps discard the space that was freed before the last call, and is still free.
    pub fn start_discard_round(&self) {
        self.shared.start_discard_round();
    }
}

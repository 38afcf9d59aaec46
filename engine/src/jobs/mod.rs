//! The long jobs: what they share, and how they are paused, resumed and cancelled.
//!
//! There are three *tracks*, each with one job at a time: scrub or resilver; remove, reshape or
//! rebalance; and trim. A job is a series of bounded steps, each under its track's lock, and keeps
//! its place in the notes that every root stores.

mod devices;
mod mover;
mod repair;
mod scrub;
mod trim;

use cenote_pool::{Order, Transition};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::notes::Notes;
use crate::job_state::{Mover, Scrub};
use crate::report::{JobKind, JobState, JobStatus};
use crate::shared::Shared;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Full,
    /// Files are in use, so steps are short, and take one thread.
    Yielding,
}

impl Notes {
    /// The current or last job on the same track as `kind`.
    pub fn job(&self, kind: JobKind) -> Option<&JobStatus> {
        self.jobs[kind.track()].as_ref()
    }

    pub fn advance(&mut self, kind: JobKind, bytes: u64) {
        if let Some(job) = &mut self.jobs[kind.track()] {
            job.done_bytes += bytes;
            job.total_bytes = job.total_bytes.max(job.done_bytes);
        }
    }
}

impl Shared {
    /// Changes the notes, which the next commit stores.
    pub fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> T {
        let mut notes = self.jobs.notes.lock();
        let outcome = change(&mut notes);
        self.pool.set_notes(notes.encode());
        outcome
    }

    /// The job that is running on the same track as `kind`.
    pub fn running_job(&self, kind: JobKind) -> Option<JobKind> {
        let notes = self.jobs.notes.lock();
        notes.job(kind).filter(|job| job.state == JobState::Running).map(|job| job.kind)
    }

    /// No job runs in a pool that cannot be written, so nobody should wait for one.
    pub fn as_reported(&self, job: JobStatus) -> JobStatus {
        match self.pool.require_writable() {
            Err(error) if job.state == JobState::Running => {
                JobStatus { state: JobState::Blocked(error.to_string()), ..job }
            }
            _ => job,
        }
    }

    /// The job on the same track as `kind` that has not ended.
    fn open_job(&self, kind: JobKind) -> Option<JobStatus> {
        self.jobs.notes.lock().job(kind).filter(|job| !job.state.has_ended()).cloned()
    }

    pub fn begin_job(&self, kind: JobKind, total_bytes: u64, prepare: impl FnOnce(&mut Notes)) {
        let (state, started) = (JobState::Running, self.env.clock.now());
        let job = JobStatus { kind, state, started, ended: None, done_bytes: 0, total_bytes };
        self.note(|notes| {
            prepare(notes);
            notes.jobs[kind.track()] = Some(job);
        });
        tracing::info!("{kind} started");
        self.signals.want_maintenance();
    }

    pub fn set_job_state(&self, kind: JobKind, state: JobState) {
        match &state {
            JobState::Blocked(reason) => tracing::warn!("{kind} cannot go on: {reason}"),
            state => tracing::info!(?state, "{kind}"),
        }
        self.note(|notes| self.put_state(notes, kind, state));
        self.signals.want_maintenance();
    }

    fn put_state(&self, notes: &mut Notes, kind: JobKind, state: JobState) {
        if let Some(job) = &mut notes.jobs[kind.track()] {
            job.ended = state.has_ended().then(|| self.env.clock.now());
            job.total_bytes =
                if state == JobState::Finished { job.done_bytes } else { job.total_bytes };
            job.state = state;
        }
    }

    /// Whoever sees that a job has finished can count on that being durable.
    pub fn finish_job(&self, kind: JobKind) -> Result<()> {
        self.commit_through(self.open_txg())?;
        let mut turn = self.take_turn()?;
        let mut finished = self.jobs.notes.lock().clone();
        self.put_state(&mut finished, kind, JobState::Finished);
        self.pool.set_notes(finished.encode());
        self.commit(&mut turn)?;
        self.set_job_state(kind, JobState::Finished);
        Ok(())
    }

    /// Takes up the jobs that the last import left, and starts those that the members call for.
    pub fn resume_jobs(&self) {
        let mut scrub = self.jobs.scrub.lock();
        let walk = self.open_job(JobKind::Scrub);
        if self.pool.needs_new_walk() || (walk.is_none() && self.pool.stale_since().is_some()) {
            self.begin_walk(&mut scrub, JobKind::Resilver);
        }
        if self.open_job(JobKind::Remove).is_none() {
            self.begin_evacuation();
        }
    }

    /// One step of each job that is due. Says whether there is more to do.
    pub fn job_step(&self, pace: Pace) -> Result<bool> {
        self.use_spare()?;
        Ok(self.scrub_step(pace)? | self.move_step()? | self.trim_step()?)
    }

    /// Whether a commit has left work that no running job knows of.
    pub fn wants_job_step(&self) -> bool {
        self.wants_compaction() || self.pool.wanted_replacement().is_some()
    }

    /// Changes the state of a job that has not ended, between two of its steps.
    fn control(
        &self,
        kind: JobKind,
        change: impl FnOnce(&mut Scrub, &mut Mover) -> Result<()>,
    ) -> Result<()> {
        self.pool.require_writable()?;
        let (mut scrub, mut mover) = (self.jobs.scrub.lock(), self.jobs.mover.lock());
        let job = self.open_job(kind).filter(|job| job.kind == kind);
        job.ok_or_else(|| Error::Rejected(format!("there is no active {kind}")))?;
        change(&mut scrub, &mut mover)?;
        self.commit_through(self.open_txg())
    }
}

impl Engine {
    /// Takes over from a resilver, if one is running, and resumes a scrub that is paused.
    pub fn start_scrub(&self) -> Result<()> {
        let shared = &self.shared;
        shared.pool.require_writable()?;
        let mut scrub = shared.jobs.scrub.lock();
        match shared.open_job(JobKind::Scrub).map(|job| (job.kind, job.state)) {
            Some((JobKind::Scrub, JobState::Running)) => {
                return Err(Error::rejected(
                    "currently scrubbing; stop that scrub first, or wait for it",
                ));
            }
            Some((JobKind::Scrub, JobState::Paused)) => {
                shared.set_job_state(JobKind::Scrub, JobState::Running)
            }
            _ => shared.begin_walk(&mut scrub, JobKind::Scrub),
        }
        shared.commit_through(shared.open_txg())
    }

    /// The pause lasts across imports.
    pub fn pause_job(&self, kind: JobKind) -> Result<()> {
        self.shared.control(kind, |_, mover| {
            mover.abandon();
            self.shared.set_job_state(kind, JobState::Paused);
            Ok(())
        })
    }

    /// Also lets one that is blocked try again.
    pub fn resume_job(&self, kind: JobKind) -> Result<()> {
        self.shared.control(kind, |_, mover| {
            mover.forgive();
            self.shared.set_job_state(kind, JobState::Running);
            Ok(())
        })
    }

    /// A removal that is cancelled keeps its device. Data that has changed its layout is moved back.
    pub fn cancel_job(&self, kind: JobKind) -> Result<()> {
        let shared = &self.shared;
        shared.control(kind, |scrub, mover| match kind {
            JobKind::Resilver => Err(Error::rejected(
                "a resilver cannot be cancelled; pause it, or detach or offline its device",
            )),
            JobKind::Remove | JobKind::Reshape => {
                shared.reconfigure(mover, Order::Transition(Transition::TurnBack), |_| {
                    shared.set_job_state(kind, JobState::Cancelled);
                    shared.begin_evacuation();
                })
            }
            JobKind::Scrub | JobKind::Rebalance | JobKind::Trim => {
                mover.abandon();
                shared.set_job_state(kind, JobState::Cancelled);
                if kind == JobKind::Scrub && shared.pool.stale_since().is_some() {
                    shared.begin_walk(scrub, JobKind::Resilver);
                }
                Ok(())
            }
        })
    }

    pub fn scrub_step(&self) -> Result<bool> {
        self.shared.scrub_step(Pace::Full)
    }

    /// One step of each job that is due, compaction and hot spares included.
    pub fn job_step(&self) -> Result<bool> {
        self.shared.job_step(Pace::Full)
    }
}

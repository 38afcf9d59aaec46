//! The loops of the worker threads. All timing lives here, so a simulator can do without it.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::jobs::Pace;
use crate::report::JobKind;
use crate::shared::Shared;
use crate::signals::Worker;

/// Writes have paused when a whole tick passes without one, so at most two ticks after the last.
const TICK: Duration = Duration::from_millis(25);
const MAX_GROUP_AGE: Duration = Duration::from_secs(2);
/// While files are in use, a job rests for this many times as long as it has just worked. A
/// resilver is more urgent than the others.
const REST_PER_WORK: u32 = 9;
const RESILVER_REST_PER_WORK: u32 = 2;
const MAX_REST: Duration = Duration::from_secs(1);
/// Freed space is discarded after one to two of these, unless it is used again by then.
const DISCARD_ROUND: Duration = Duration::from_secs(10);
/// File data leaves the cache after one to two of these in which none was read again.
const CACHE_IDLE: Duration = Duration::from_secs(600);
/// What a crash can take from the cache tier.
const TIER_SAVE: Duration = Duration::from_secs(5);

impl Shared {
    pub fn work(&self, worker: Worker) {
        let outcome = match worker {
            Worker::Commit => self.keep_committing(),
            Worker::Stream => self.keep_streaming(),
            Worker::Maintain => self.keep_maintaining(),
            Worker::Verify => self.keep_verifying(),
            Worker::Cache => return self.keep_tending_cache(),
        };
        if let Err(error) = outcome {
            tracing::error!(?worker, %error, "background work has stopped");
        }
        self.signals.wait(worker, None, || false);
    }

    fn keep_committing(&self) -> Result<()> {
        let signals = &self.signals;
        let has_work = || signals.changes() > 0 || self.pool.has_retired_space();
        while signals.wait(Worker::Commit, None, has_work) {
            let (txg, opened) = (self.open_txg(), Instant::now());
            loop {
                let before = signals.changes();
                if !signals.wait(Worker::Commit, Some(TICK), || signals.is_commit_wanted()) {
                    return Ok(());
                }
                let is_due = signals.is_commit_wanted() || opened.elapsed() + TICK >= MAX_GROUP_AGE;
                if is_due || signals.changes() == before || self.open_txg() != txg {
                    break;
                }
            }
            let has_changes = signals.changes() > 0 || signals.is_commit_wanted();
            if has_changes || !self.pool.waits_only_for_readers() {
                self.commit_through(txg)?;
            }
            if self.wants_job_step() || self.wants_discards() {
                signals.want_maintenance();
            }
        }
        Ok(())
    }

    fn keep_streaming(&self) -> Result<()> {
        let has_batch = || self.stream.queued_bytes() >= self.env.limits.stream_bytes;
        while self.signals.wait(Worker::Stream, None, has_batch) {
            self.stream_step()?;
        }
        Ok(())
    }

    fn keep_maintaining(&self) -> Result<()> {
        let (signals, mut round_began) = (&self.signals, None::<Instant>);
        let (mut requests, mut pace) = (self.pool.requests(), Pace::Full);
        loop {
            round_began = self.wants_discards().then(|| round_began.unwrap_or_else(Instant::now));
            let timeout = round_began.map(|began| DISCARD_ROUND.saturating_sub(began.elapsed()));
            if !signals.wait(Worker::Maintain, timeout, || signals.is_maintenance_wanted()) {
                return Ok(());
            }
            signals.take_maintenance();
            if round_began.take_if(|began| began.elapsed() >= DISCARD_ROUND).is_some() {
                self.start_discard_round();
            }
            let (is_freeing, began) = (self.reclaim_step()?, Instant::now());
            let is_working = self.job_step(pace)?;
            let is_busy = std::mem::replace(&mut requests, self.pool.requests()) != requests;
            pace = if is_busy { Pace::Yielding } else { Pace::Full };
            if is_working && is_busy {
                let is_urgent = self.running_job(JobKind::Resilver) == Some(JobKind::Resilver);
                let rest = began.elapsed()
                    * if is_urgent { RESILVER_REST_PER_WORK } else { REST_PER_WORK };
                signals.wait(Worker::Maintain, Some(rest.min(MAX_REST)), || false);
            }
            if is_freeing || is_working {
                signals.want_maintenance();
            }
        }
    }

    fn keep_tending_cache(&self) {
        let mut looked = Instant::now();
        loop {
            let has_tier = self.pool.has_tier();
            let period = if has_tier { TIER_SAVE } else { CACHE_IDLE };
            if !self.signals.wait(Worker::Cache, Some(period), || self.pool.has_tier() != has_tier)
            {
                return;
            }
            self.pool.save_tier();
            if looked.elapsed() >= CACHE_IDLE {
                self.pool.cache().release_idle();
                looked = Instant::now();
            }
        }
    }

    fn keep_verifying(&self) -> Result<()> {
        while self.signals.wait(Worker::Verify, None, || self.take_opening()) {
            self.help_verify();
        }
        Ok(())
    }
}

//! The loops of the worker threads. All timing lives here, so a simulator can do without it.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::shared::Shared;
use crate::signals::Worker;

/// Writes have paused when a whole tick passes without one, so at most two ticks after the last.
const TICK: Duration = Duration::from_millis(25);
const MAX_GROUP_AGE: Duration = Duration::from_secs(2);

impl Shared {
    pub fn work(&self, worker: Worker) {
        let outcome = match worker {
            Worker::Commit => self.keep_committing(),
            Worker::Stream => self.keep_streaming(),
            Worker::Maintain => self.keep_maintaining(),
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
            self.commit_through(txg)?;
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
        while self.signals.wait(Worker::Maintain, None, || self.signals.take_maintenance()) {
            if self.reclaim_step()? | self.scrub_step()? {
                self.signals.want_maintenance();
            }
        }
        Ok(())
    }
}

//! Runs one operation on a dataset: attempt it under the lock, load what it missed, try again.

use std::sync::atomic::Ordering::SeqCst;

use cenote_pool::Pin;

use crate::budget::Claim;
use crate::dataset::{Attempt, Dataset, Loaded, Prepared, State, Stop, Transaction, View};
use crate::error::{Error, Result};
use crate::shared::Shared;

impl Shared {
    fn until_loaded<T>(&self, mut attempt: impl FnMut(&Loaded) -> Attempt<T>) -> Result<T> {
        let mut loaded = Loaded::default();
        loop {
            match attempt(&loaded) {
                Ok(value) => return Ok(value),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::MissLeaves(leaves)) => loaded.load_leaves(&self.pool, &leaves),
                Err(Stop::Miss(class, pointer, _held)) => loaded.load(&self.pool, class, &pointer),
            }
        }
    }

    /// Reads one moment of the dataset. Pointers that it returns are good while the pin lives.
    pub fn inspect<T>(
        &self,
        dataset: &Dataset,
        mut read: impl FnMut(&View<'_>) -> Attempt<T>,
    ) -> Result<(T, Pin)> {
        let pin = self.pool.pin();
        let value = self
            .until_loaded(|loaded| read(&View::new(&self.pool, &dataset.state.read(), loaded)))?;
        Ok((value, pin))
    }

    /// Gathers an operation's changes and, if `admit` agrees, applies them.
    pub fn transact<'d, T>(
        &self,
        dataset: &Dataset,
        mut operation: impl FnMut(&mut Transaction<'_, 'd>) -> Attempt<T>,
        mut admit: impl FnMut(&mut State, &Prepared<'d>, &T) -> Result<()>,
    ) -> Result<T> {
        let _pin = self.pool.pin();
        let (value, finished) = self.until_loaded(|loaded| {
            let state = &mut *dataset.state.write();
            let mut transaction = Transaction::new(View::new(&self.pool, state, loaded));
            let value = operation(&mut transaction)?;
            let prepared = transaction.finish();
            if prepared.changes().len() == 0 {
                return Ok((value, Vec::new()));
            }
            admit(state, &prepared, &value)?;
            dataset.operations.fetch_add(1, SeqCst);
            self.signals.note_change();
            Ok((
                value,
                prepared.apply(
                    &mut state.open,
                    dataset.settings.load().compression,
                    &self.meters.dirty,
                ),
            ))
        })?;
        self.enqueue(finished);
        Ok(value)
    }

    /// A user's operation, which says with its result how much of the reserve it may use.
    pub fn change<'d, T>(
        &self,
        dataset: &Dataset,
        mut operation: impl FnMut(&mut Transaction<'_, 'd>) -> Attempt<(T, Claim)>,
    ) -> Result<T> {
        self.pool.require_writable()?;
        self.throttle()?;
        let admit = |state: &mut State, prepared: &Prepared<'d>, outcome: &(T, Claim)| {
            self.reserve(state, &dataset.allowance.load(), prepared, outcome.1)?;
            state.backlog.add(self.open_txg(), prepared.changes(), self.env.limits.backlog_bytes);
            Ok::<_, Error>(())
        };
        Ok(self.with_room(|| self.transact(dataset, &mut operation, admit))?.0)
    }

    /// Keeps unwritten changes within their budget of memory.
    fn throttle(&self) -> Result<()> {
        while self.is_stream_behind() {
            self.stream_step()?;
        }
        let (dirty, limit) = (&self.meters.dirty, self.env.limits.dirty_bytes as u64);
        if dirty.bytes() > limit {
            let mut turn = self.take_turn()?;
            if dirty.bytes() > limit {
                self.commit(&mut turn)?;
            }
        } else if dirty.bytes() > limit / 2 && !self.committer.is_locked() {
            self.signals.want_commit();
        }
        Ok(())
    }
}

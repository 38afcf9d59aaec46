//! `fsync`: writes a dataset's backlog to the intent log, and replays the log after a crash.
//!
//! Whoever gets the turn writes one entry for everyone waiting, so concurrent callers share a
//! write and a flush.

use std::sync::{Arc, Weak};

use cenote_pool::{Error as PoolError, Txg};

use crate::dataset::{Attempt, Dataset, Stop, Transaction};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;
use crate::format::items::Record;
use crate::format::key::Kind;
use crate::format::log::{self, Change};
use crate::shared::Shared;

impl Shared {
    pub fn sync_dataset(&self, dataset: &Arc<Dataset>) -> Result<()> {
        let backlog = || {
            let backlog = &dataset.state.read().backlog;
            (backlog.sequence, backlog.latest, backlog.logged, backlog.unloggable)
        };
        let (sequence, txg, ..) = backlog();
        let is_durable = || backlog().2 >= sequence || self.pool.durable_txg() >= txg;
        while !is_durable() {
            self.commit_through(backlog().3.min(txg))?;
            self.log_waiting.lock().insert(dataset.id, Arc::downgrade(dataset));
            let _turn = self.log_turn.lock();
            if !is_durable() {
                self.write_entry()?;
            }
        }
        Ok(self.pool.require_writable()?)
    }

    fn write_entry(&self) -> Result<()> {
        let waiting = std::mem::take(&mut *self.log_waiting.lock());
        let waiting: Vec<_> = waiting.values().filter_map(Weak::upgrade).collect();
        let (mut entry, mut included) = (Vec::new(), Vec::new());
        for dataset in &waiting {
            let backlog = &mut dataset.state.write().backlog;
            if backlog.unloggable <= self.pool.durable_txg() {
                backlog.drain_into(&mut entry, dataset.id);
                included.push((dataset, backlog.sequence));
            }
        }
        if entry.is_empty() {
            return Ok(());
        }
        let appended = self.pool.append_log(&entry);
        for (dataset, sequence) in included {
            let backlog = &mut dataset.state.write().backlog;
            if appended == Ok(true) { backlog.logged = sequence } else { backlog.give_up() }
        }
        if self.pool.log_is_half_full() {
            self.signals.want_commit();
        }
        Ok(appended.map(drop)?)
    }

    /// Puts the logged operations that the imported trees lack into the open group. Writes nothing.
    ///
    /// An operation that meets damaged metadata fails the replay, unless `may_discard`; then its
    /// dataset stays as it was just before.
    pub fn replay(&self, after: Txg, may_discard: bool) -> Result<()> {
        let mut stopped: Vec<DatasetId> = Vec::new();
        for entry in self.pool.read_log() {
            let entry = match entry {
                Ok(entry) if entry.builds_on <= after => entry,
                Err(error) if !may_discard => return Err(error.into()),
                // A rewind has discarded the commit that the rest of the log builds on.
                _ => break,
            };
            for operation in log::decode_entry(&entry.body)? {
                let kind = self.catalogue.read().get(operation.dataset).map(|record| record.kind);
                let is_wanted = operation.txg > after && kind == Some(DatasetKind::Filesystem);
                if !is_wanted || stopped.contains(&operation.dataset) {
                    continue;
                }
                let (dataset, _) = self.open(operation.dataset)?;
                match self.transact(
                    &dataset,
                    |transaction| redo_all(&dataset, transaction, &operation.changes),
                    |_, _, ()| Ok(()),
                ) {
                    Ok(()) => {}
                    Err(_) if may_discard => stopped.push(operation.dataset),
                    Err(_) => return Err(PoolError::LogDamaged.into()),
                }
            }
        }
        Ok(())
    }
}

fn redo_all<'d>(
    dataset: &Dataset,
    transaction: &mut Transaction<'_, 'd>,
    changes: &[Change<'d>],
) -> Attempt<()> {
    changes.iter().try_for_each(|change| match change {
        Change::Put(key, value) => {
            match key.kind {
                Kind::INODE => dataset.ids.lock().note_used(key.object),
                Kind::ENTRY => dataset.ids.lock().note_used(key.offset),
                _ => {}
            }
            transaction.put(*key, value.clone())
        }
        Change::Delete(key) => transaction.delete(*key),
        Change::Clear(keys) => transaction.clear(keys.clone()),
        Change::Patch(patch) => {
            let old = transaction.view.record(patch.key)?;
            match transaction.patch(*patch, old) {
                // Keeping the old record could serve stale bytes, should it ever be readable again.
                Err(Stop::Failed(Error::Pool(PoolError::Damaged))) => {
                    transaction.put(patch.key, Record::Lost(patch.new_bytes).encode())
                }
                outcome => outcome,
            }
        }
    })
}

//! A dataset's operations that are neither committed nor in the intent log.

use cenote_pool::Txg;

use crate::format::catalogue::DatasetId;
use crate::format::log::{Change, put_operation, put_section};

#[derive(Default)]
pub struct Backlog {
    /// Encoded operations by transaction group, oldest first.
    groups: Vec<(Txg, Vec<u8>)>,
    /// Counts operations.
    pub sequence: u64,
    /// How many of them the log has made durable.
    pub logged: u64,
    /// The group of the latest operation.
    pub latest: Txg,
    /// This group has operations that were not kept. Nothing later may be logged until it has
    /// been committed, or a crash could keep an operation and lose an earlier one.
    pub unloggable: Txg,
}

impl Backlog {
    /// Past `limit_bytes` the group is left to its commit, so bulk data is never written twice.
    pub fn add<'a>(
        &mut self,
        txg: Txg,
        changes: impl ExactSizeIterator<Item = &'a Change<'a>> + Clone,
        limit_bytes: usize,
    ) {
        self.sequence += 1;
        self.latest = txg;
        if self.unloggable == txg {
            return;
        }
        if self.groups.last().is_none_or(|group| group.0 != txg) {
            self.groups.push((txg, Vec::new()));
        }
        let held: usize = self.groups.iter().map(|group| group.1.len()).sum();
        let is_long = held + changes.clone().map(Change::max_bytes).sum::<usize>() > limit_bytes;
        if is_long || !changes.clone().all(Change::can_be_logged) {
            self.give_up();
        } else if let Some((_, operations)) = self.groups.last_mut() {
            put_operation(operations, changes);
        }
    }

    /// Leaves every operation so far to the commit.
    pub fn give_up(&mut self) {
        self.unloggable = self.latest;
        self.groups.clear();
    }

    pub fn forget_through(&mut self, committed: Txg) {
        self.groups.retain(|group| group.0 > committed);
    }

    /// Moves everything into a log entry.
    pub fn drain_into(&mut self, entry: &mut Vec<u8>, dataset: DatasetId) {
        for (txg, operations) in self.groups.drain(..) {
            put_section(entry, dataset, txg, &operations);
        }
    }
}

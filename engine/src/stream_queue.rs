//! The full records that wait to be written ahead of their commit.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::dataset::DirtyRecord;

#[derive(Default)]
struct Waiting {
    /// A record that has been overwritten or deleted since is simply gone.
    records: VecDeque<(Weak<DirtyRecord>, u32)>,
    bytes: usize,
}

#[derive(Default)]
pub struct StreamQueue {
    waiting: Mutex<Waiting>,
    /// Shared by each batch from claim to completion, so that a commit can wait for them all.
    pub in_flight: RwLock<()>,
}

impl StreamQueue {
    pub fn queued_bytes(&self) -> usize {
        self.waiting.lock().bytes
    }

    /// Takes records with their sizes, and returns the bytes that are then queued.
    pub fn push(&self, records: Vec<(Weak<DirtyRecord>, u32)>) -> usize {
        let mut waiting = self.waiting.lock();
        waiting.bytes += records.iter().map(|record| record.1 as usize).sum::<usize>();
        waiting.records.extend(records);
        waiting.bytes
    }

    pub fn take_batch(&self, batch_bytes: usize) -> Vec<Arc<DirtyRecord>> {
        let (mut waiting, mut batch, mut taken) = (self.waiting.lock(), Vec::new(), 0);
        while taken < batch_bytes
            && let Some((record, bytes)) = waiting.records.pop_front()
        {
            waiting.bytes -= bytes as usize;
            if let Some(record) = record.upgrade().filter(|record| !record.is_claimed()) {
                batch.push(record);
                taken += bytes as usize;
            }
        }
        batch
    }
}

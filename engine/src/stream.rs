//! Compresses, hashes and writes file records: full ones as they arrive, the rest at their commit.

use std::sync::{Arc, Weak};

use cenote_pool::Series;

use crate::dataset::DirtyRecord;
use crate::error::Result;
use crate::shared::Shared;
use crate::signals::Worker;

/// With this many batches waiting, writers lend a hand rather than run further ahead.
const MAX_QUEUED_BATCHES: usize = 4;

impl Shared {
    pub fn enqueue(&self, records: Vec<(Weak<DirtyRecord>, u32)>) {
        if !records.is_empty() && self.stream.push(records) >= self.env.limits.stream_bytes {
            self.signals.wake(Worker::Stream);
        }
    }

    pub fn is_stream_behind(&self) -> bool {
        self.stream.queued_bytes() > MAX_QUEUED_BATCHES * self.env.limits.stream_bytes
    }

    /// Writes one batch, and says whether more is waiting.
    pub fn stream_step(&self) -> Result<bool> {
        let _in_flight = self.stream.in_flight.read();
        self.write_batch(&self.stream.take_batch(self.env.limits.stream_bytes))?;
        Ok(self.stream.queued_bytes() > 0)
    }

    fn write_batch(&self, batch: &[Arc<DirtyRecord>]) -> Result<()> {
        let large = batch
            .iter()
            .filter(|record| record.plain_bytes as usize > self.env.limits.inline_bytes);
        let mut series = Series::default();
        let (claimed, encoded): (Vec<_>, Vec<_>) = large
            .filter_map(|record| {
                Some((record, series.encode(record.claim()?, record.compression, record.hash_form)))
            })
            .unzip();
        if !claimed.is_empty() {
            // These records were acknowledged, so no later commit may go ahead without them.
            let written = self.pool.write(encoded).inspect_err(|_| self.pool.suspend())?;
            claimed
                .into_iter()
                .zip(written)
                .for_each(|(record, written)| record.set_written(written));
        }
        Ok(())
    }

    /// Returns once each of these records is on the devices, unless it is small enough for a leaf.
    pub fn write_all<'a>(&self, records: impl Iterator<Item = &'a Arc<DirtyRecord>>) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for record in records.filter(|record| !record.is_claimed()) {
            bytes += record.plain_bytes as usize;
            batch.push(record.clone());
            if bytes >= self.env.limits.stream_bytes {
                self.write_batch(&std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.write_batch(&batch)?;
        drop(self.stream.in_flight.write());
        Ok(self.pool.require_writable()?)
    }
}

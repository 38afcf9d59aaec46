//! Many reads or writes of one file, whose device reads go out together.
//!
//! Each request is atomic, and succeeds or fails by itself.

use std::sync::Arc;

use cenote_pool::{Buffer, Fetch, Pool, SECTOR_BYTES};
use rustc_hash::FxHashMap;

use super::Filesystem;
use super::write::pieces;
use crate::dataset::FileRecord;
use crate::error::Result;
use crate::format::key::Kind;
use crate::types::{ObjectId, WriteOptions};

/// Reads this long run at the devices' speed, and keeping them would cost more than it saves.
const UNCACHED_BYTES: usize = 256 << 10;

/// Memory for the whole sectors around a read that the devices cannot fill in place.
fn bounce_buffer(offset: u64, into: &[u8]) -> Option<Buffer> {
    let skipped = (offset % SECTOR_BYTES as u64) as usize;
    let is_aligned = (skipped | into.len() | into.as_ptr().addr()).is_multiple_of(SECTOR_BYTES);
    (!is_aligned).then(|| Buffer::zeroed((skipped + into.len()).next_multiple_of(SECTOR_BYTES)))
}

impl Filesystem {
    /// The records at `offsets`, at one moment. The caller holds a pin.
    fn records(
        &self,
        id: ObjectId,
        offsets: impl Iterator<Item = u64> + Clone,
    ) -> Result<Vec<Option<FileRecord>>> {
        self.inspect(id, |view| {
            offsets.clone().map(|offset| view.record(Kind::RECORD.key(id.0, offset))).collect()
        })
    }

    /// Past the end of the file it reads zeros. `record_bytes` is the file's.
    pub(crate) fn read_many(
        &self,
        id: ObjectId,
        record_bytes: u32,
        reads: &mut [(u64, &mut [u8])],
    ) -> Vec<Result<()>> {
        let (_pin, sector) = (self.shared.pool.pin(), SECTOR_BYTES as u64);
        let spans = |offset: u64, len: usize| {
            let end = (offset + len as u64).next_multiple_of(sector);
            pieces(offset / sector * sector..end, record_bytes)
        };
        let long = UNCACHED_BYTES.max(record_bytes as usize);
        let are_long = reads.iter().all(|(_, into)| into.len() >= long);
        let (records, mut bounces): (Vec<_>, Vec<_>) = (reads.iter())
            .map(|(offset, into)| {
                let starts = spans(*offset, into.len()).map(|piece| piece.0);
                (self.records(id, starts), bounce_buffer(*offset, into))
            })
            .unzip();

        let mut fetches = Vec::new();
        let plans: Vec<Result<_>> = (reads.iter_mut().zip(&records).zip(&mut bounces))
            .map(|(((offset, into), records), bounce)| {
                let pieces = spans(*offset, into.len()).map(|piece| piece.1);
                let pieces = pieces.zip(records.as_ref().map_err(Clone::clone)?);
                let (first, into) = (fetches.len(), bounce.as_deref_mut().unwrap_or(into));
                fetches.extend(self.plan_read(pieces, into)?);
                Ok(first..fetches.len())
            })
            .collect();
        let fetch = if are_long { Pool::fetch } else { Pool::fetch_cached };
        let fetched = fetch(&self.shared.pool, &mut fetches);

        for ((offset, into), bounce) in reads.iter_mut().zip(bounces) {
            if let Some(bounce) = bounce {
                into.copy_from_slice(&bounce[(*offset % sector) as usize..][..into.len()]);
            }
        }
        let outcome = |plan: Result<std::ops::Range<usize>>| {
            Ok(fetched[plan?].iter().cloned().collect::<Result<(), _>>()?)
        };
        plans.into_iter().map(|plan| self.reporting(id, outcome(plan))).collect()
    }

    /// Applies the writes in order. `record_bytes` is the file's.
    pub(crate) fn write_many(
        &self,
        id: ObjectId,
        record_bytes: u32,
        writes: &[(u64, &[u8])],
    ) -> Vec<Result<()>> {
        let mut loaded = self.load_edges(id, record_bytes, writes);
        let write = |&(offset, data): &(u64, &[u8])| {
            self.write_with(id, offset, data, WriteOptions::default(), |transaction, old| {
                // Left in memory, scattered writes would force a commit every few thousand.
                transaction.stream_all();
                let content = match &old {
                    Some(FileRecord::OnDevices(pointer, _)) => loaded.remove(&pointer.hash),
                    _ => None,
                };
                content.map(FileRecord::InMemory).or(old)
            })
        };
        writes.iter().map(write).collect()
    }

    /// The content, by its hash, of stored records that the writes cover only in part. One that
    /// cannot be read is left out, for its write to fail on.
    fn load_edges(
        &self,
        id: ObjectId,
        record_bytes: u32,
        writes: &[(u64, &[u8])],
    ) -> FxHashMap<[u8; 32], Arc<Buffer>> {
        let mut edges: Vec<_> = (writes.iter())
            .flat_map(|&(offset, data)| pieces(offset..offset + data.len() as u64, record_bytes))
            .filter_map(|(start, within)| (within != (0..record_bytes)).then_some(start))
            .collect();
        edges.dedup();
        let _pin = self.shared.pool.pin();
        let lookup = |start| self.records(id, std::iter::once(start)).unwrap_or_default();
        let records: Vec<_> = edges.into_iter().flat_map(lookup).collect();
        let mut stored: Vec<_> = (records.iter())
            .filter_map(|record| match record {
                Some(FileRecord::OnDevices(pointer, _)) => {
                    Some((pointer, Buffer::zeroed(pointer.padded_bytes())))
                }
                _ => None,
            })
            .collect();
        if stored.is_empty() {
            return FxHashMap::default();
        }
        let fetches = stored.iter_mut().map(|(pointer, into)| Fetch { pointer, offset: 0, into });
        let fetched = self.shared.pool.fetch(&mut fetches.collect::<Vec<_>>());
        let whole = stored.into_iter().zip(fetched).filter(|(_, outcome)| outcome.is_ok());
        let entries = whole.map(|((pointer, mut content), _)| {
            content.resize(pointer.plain_bytes as usize);
            (pointer.hash, Arc::new(content))
        });
        entries.collect()
    }
}

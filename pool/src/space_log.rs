//! The stored form of free space: a chain of records that list what each commit changed.
//!
//! When the chain has doubled, a *sweep* condenses it a few segments per commit. Each segment is
//! restated (all free, then its live runs), and once all have been, the records from before the
//! sweep are dropped. So no commit's cost grows with the pool.

use std::collections::VecDeque;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::pointer::{HashForm, Pointer};
use crate::format::space::{self, CHANGE_BYTES, MAX_CHANGES, SpaceChange};
use crate::record::{Compression, Encoded, Writer, read_whole};
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, SectorAddr, Txg};

/// How many changes a commit spends on a sweep, unless it has more than that of its own.
const SWEEP_CHANGES: usize = 4 * MAX_CHANGES;

struct Sweep {
    /// How many records precede it.
    older_records: usize,
    next_segment: SectorAddr,
    changes: usize,
}

pub(crate) struct SpaceLog {
    /// Oldest first.
    chain: VecDeque<Pointer>,
    sweep: Option<Sweep>,
    /// About how many sectors a condensed log takes.
    condensed_sectors: usize,
    min_records: usize,
}

impl SpaceLog {
    pub fn new(min_records: usize) -> Self {
        Self { chain: VecDeque::new(), sweep: None, condensed_sectors: 0, min_records }
    }

    pub fn records(&self) -> impl Iterator<Item = &Pointer> {
        self.chain.iter()
    }

    pub fn newest(&self) -> Option<(Pointer, u32)> {
        Some((self.chain.back()?.clone(), self.chain.len() as u32))
    }

    /// Replaces the whole chain from memory, starting with the next commit that changes anything.
    pub fn demand_sweep(&mut self) {
        let older_records = self.chain.len();
        self.sweep = Some(Sweep { older_records, next_segment: SectorAddr(0), changes: 0 });
    }

    /// Brings an empty allocator to the state that the chain describes.
    pub fn load(&mut self, store: &Store, newest: Option<(Pointer, u32)>) -> Result<()> {
        let Some((newest, count)) = newest else { return Ok(()) };
        let (mut next, mut records) = (Some(newest), Vec::new());
        for _ in 0..count {
            let pointer = next.ok_or(Error::Malformed("space record"))?;
            let (previous, changes) = space::decode(&read_whole(store, &pointer)?)?;
            records.push(changes);
            self.chain.push_front(pointer);
            next = previous;
        }
        let mut allocator = store.allocator.lock();
        records.into_iter().rev().flatten().for_each(|change| allocator.replay(change));
        self.chain.iter().flat_map(|pointer| &pointer.runs).try_for_each(|&run| allocator.hold(run))
    }

    /// Appends a commit's changes, and returns the runs of the records that this made obsolete.
    pub fn append(
        &mut self,
        store: &Store,
        writer: &mut Writer<'_>,
        txg: Txg,
        mut changes: Vec<SpaceChange>,
    ) -> Result<Vec<Run>> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let obsolete_records = self.sweep(store, &mut changes);
        for chunk in changes.chunks(MAX_CHANGES) {
            let plain = Buffer::copy_of(&space::encode(self.chain.back(), chunk));
            let pointer =
                writer.push(Encoded::new(plain.into(), Compression::Lz4, HashForm::Whole))?;
            self.chain.push_back(Pointer { birth: txg, ..pointer });
        }
        Ok(self.chain.drain(..obsolete_records).flat_map(|pointer| pointer.runs).collect())
    }

    /// Adds this commit's share of a sweep; returns how many records a finished sweep replaces.
    fn sweep(&mut self, store: &Store, changes: &mut Vec<SpaceChange>) -> usize {
        let sectors: usize = self.chain.iter().map(|pointer| pointer.sums.len()).sum();
        if self.sweep.is_none() && sectors >= self.min_records + 2 * self.condensed_sectors {
            self.demand_sweep();
        }
        let Some(sweep) = &mut self.sweep else { return 0 };
        let enough = changes.len() + SWEEP_CHANGES.max(changes.len());
        while changes.len() < enough {
            let Some((segment, live)) = store.allocator.lock().live_runs(sweep.next_segment) else {
                self.condensed_sectors = sweep.changes * CHANGE_BYTES / SECTOR_BYTES;
                return self.sweep.take().map_or(0, |sweep| sweep.older_records);
            };
            sweep.next_segment = segment.end();
            sweep.changes += 1 + live.len();
            changes.push(SpaceChange { run: segment, live: false });
            changes.extend(live.into_iter().map(|run| SpaceChange { run, live: true }));
        }
        0
    }
}

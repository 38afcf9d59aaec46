//! The stored form of free space and of forwards: a chain of records that list what each commit
//! changed.
//!
//! When a chain has doubled, a *sweep* condenses it, a few ranges of addresses per commit. Each
//! range is restated, and once all have been, the records from before the sweep are dropped. So no
//! commit's cost grows with the pool.

use std::collections::VecDeque;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::link::{self, Entry};
use crate::format::pointer::{HashForm, Pointer};
use crate::record::{Compression, Encoded, Writer, read_whole};
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, SectorAddr, Txg};

/// How many records a commit spends on a sweep, unless it has more than that of its own.
const SWEEP_RECORDS: usize = 4;

struct Sweep {
    /// How many records precede it.
    older_records: usize,
    next: SectorAddr,
    bytes: usize,
}

pub(crate) struct Chain {
    /// Oldest first.
    records: VecDeque<Pointer>,
    sweep: Option<Sweep>,
    /// About how many sectors it takes when condensed.
    condensed_sectors: usize,
    min_records: usize,
}

impl Chain {
    pub fn new(min_records: usize) -> Self {
        Self { records: VecDeque::new(), sweep: None, condensed_sectors: 0, min_records }
    }

    pub fn records(&self) -> impl Iterator<Item = &Pointer> {
        self.records.iter()
    }

    pub fn newest(&self) -> Option<(Pointer, u32)> {
        Some((self.records.back()?.clone(), self.records.len() as u32))
    }

    /// Replaces the whole chain from memory, starting with the next commit.
    pub fn demand_sweep(&mut self) {
        let older_records = self.records.len();
        self.sweep = Some(Sweep { older_records, next: SectorAddr(0), bytes: 0 });
    }

    /// Visits each record's entries, newest record first, before reading the one before it.
    pub fn load<T: Entry>(
        &mut self,
        store: &Store,
        newest: Option<(Pointer, u32)>,
        mut visit: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let Some((newest, count)) = newest else { return Ok(()) };
        let mut next = Some(newest);
        for _ in 0..count {
            let pointer = next.ok_or(Error::Malformed(T::WHAT))?;
            let (previous, entries) = link::decode(&read_whole(store, &pointer)?)?;
            visit(entries)?;
            self.records.push_front(pointer);
            next = previous;
        }
        Ok(())
    }

    /// Appends a commit's entries, and returns the runs of the records that this made obsolete.
    /// `restate` describes the first range at or after an address, and says where that range ends.
    pub fn append<T: Entry>(
        &mut self,
        writer: &mut Writer<'_>,
        txg: Txg,
        mut entries: Vec<T>,
        restate: impl Fn(SectorAddr) -> Option<(SectorAddr, Vec<T>)>,
    ) -> Result<Vec<Run>> {
        if entries.is_empty() && self.sweep.is_none() {
            return Ok(Vec::new());
        }
        let obsolete_records = self.sweep(&mut entries, restate);
        for chunk in entries.chunks(T::MOST) {
            let plain = Buffer::copy_of(&link::encode(self.records.back(), chunk));
            let pointer =
                writer.push(Encoded::new(plain.into(), Compression::Lz4, HashForm::Whole))?;
            self.records.push_back(Pointer { birth: txg, ..pointer });
        }
        Ok(self.drop_oldest(obsolete_records))
    }

    /// Drops every record, and returns their runs.
    pub fn clear(&mut self) -> Vec<Run> {
        (self.sweep, self.condensed_sectors) = (None, 0);
        self.drop_oldest(self.records.len())
    }

    fn drop_oldest(&mut self, count: usize) -> Vec<Run> {
        self.records.drain(..count).flat_map(|pointer| pointer.runs).collect()
    }

    /// Adds this commit's share of a sweep; returns how many records a finished sweep replaces.
    fn sweep<T: Entry>(
        &mut self,
        entries: &mut Vec<T>,
        restate: impl Fn(SectorAddr) -> Option<(SectorAddr, Vec<T>)>,
    ) -> usize {
        let sectors: usize = self.records.iter().map(|pointer| pointer.sums.len()).sum();
        if self.sweep.is_none() && sectors >= self.min_records + 2 * self.condensed_sectors {
            self.demand_sweep();
        }
        let Some(sweep) = &mut self.sweep else { return 0 };
        let enough = entries.len() + (SWEEP_RECORDS * T::MOST).max(entries.len());
        while entries.len() < enough {
            let Some((end, restated)) = restate(sweep.next) else {
                self.condensed_sectors = sweep.bytes / SECTOR_BYTES;
                return self.sweep.take().map_or(0, |sweep| sweep.older_records);
            };
            sweep.next = end;
            sweep.bytes += link::encode(None, &restated).len();
            entries.extend(restated);
        }
        0
    }
}

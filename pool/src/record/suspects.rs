//! Rows whose parity disagrees, waiting for the rest of their records to be verified.
//!
//! Repair must not launder damage. Records share rows, so parity that disagrees may mean a rotten
//! neighbour, and rewriting it would destroy that neighbour's last good image. A row is therefore
//! mended only once each of its sectors that is in use has passed its own sum.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::codec::sector_sum;
use super::regions::Regions;
use super::row::{Row, bits};
use super::rows::{Ask, Rows};
use crate::store::Store;
use crate::units::{Run, SectorAddr};

/// About 6 MiB of memory.
const DEFAULT_MOST_ROWS: usize = 1 << 16;

#[derive(Default)]
struct Waiting {
    /// Each row by its first address, with the sums of the columns that have passed.
    rows: BTreeMap<SectorAddr, Vec<(usize, u32)>>,
    /// Where the rows are that there was no room for. They are the highest, so a pass over these
    /// regions always leaves fewer.
    forgotten: Regions,
    /// Where the records are that could not be repaired.
    lost: Regions,
}

pub struct Suspects {
    waiting: Mutex<Waiting>,
    most_rows: usize,
}

impl Default for Suspects {
    fn default() -> Self {
        Self::new(DEFAULT_MOST_ROWS)
    }
}

fn first_sector(start: SectorAddr) -> Run {
    Run { start, sectors: 1 }
}

impl Suspects {
    pub fn new(most_rows: usize) -> Self {
        Self { waiting: Mutex::default(), most_rows }
    }

    /// Where the rows are that are waiting, or were forgotten.
    pub fn regions(&self) -> Regions {
        let waiting = self.waiting.lock();
        let mut regions = waiting.forgotten.clone();
        waiting.rows.keys().for_each(|&start| regions.add(first_sector(start)));
        regions
    }

    /// Where this pass has left anything wrong: those rows, and the records that are lost.
    pub fn unsound(&self) -> Regions {
        let mut regions = self.regions();
        regions.add_all(&self.waiting.lock().lost);
        regions
    }

    /// Takes a run in its segment's own addresses.
    pub(super) fn note_lost(&self, run: Run) {
        self.waiting.lock().lost.add(run);
    }

    /// Ends a pass. Adds the rows that were forgotten to `again`, and counts the others that are
    /// still waiting outside it, which another pass would not help.
    pub fn end_pass(&self, again: &mut Regions) -> usize {
        let Waiting { rows, forgotten, .. } = std::mem::take(&mut *self.waiting.lock());
        again.add_all(&forgotten);
        rows.keys().filter(|&&start| !again.overlaps(first_sector(start))).count()
    }

    /// Looks at the waiting rows again; their unverified neighbours may have been freed since.
    pub(crate) fn retry(&self, store: &Store) {
        let starts: Vec<_> = self.waiting.lock().rows.keys().copied().collect();
        for chunk in starts.chunks(256) {
            let kept: Vec<_> = chunk.iter().filter(|&&start| self.keep(store, start)).collect();
            let map = store.map.read();
            let kept = kept.into_iter().map(|&start| first_sector(start));
            let kept = kept.filter_map(|run| Some((map.segment(run)?.clone(), run))).collect();
            drop(map);
            self.settle(store, &mut Rows::load(store, kept, Ask::Working), true);
        }
    }

    /// Drops a row unless a sector that passed earlier is still live. That keeps the row from being
    /// reused under a caller who holds a pin. A row that has been moved was sound when it was.
    fn keep(&self, store: &Store, start: SectorAddr) -> bool {
        let (mut waiting, allocator) = (self.waiting.lock(), store.allocator.lock());
        let mut passed = waiting.rows.get(&start).into_iter().flatten();
        let is_in_use = passed.any(|&(column, _)| allocator.is_live(start.plus(column as u64)));
        if !is_in_use {
            waiting.rows.remove(&start);
        }
        is_in_use
    }

    /// Mends the rows that can be, and writes all corrections. A walk also `fills` understudies.
    pub(super) fn settle(&self, store: &Store, rows: &mut Rows<'_>, fills: bool) {
        let mut waiting = self.waiting.lock();
        rows.for_each(|start, working, mut row| {
            row.state.is_settled = waiting.examine(store, start, working, &mut row);
        });
        while waiting.rows.len() > self.most_rows
            && let Some((start, _)) = waiting.rows.pop_last()
        {
            waiting.forgotten.add(first_sector(start));
        }
        drop(waiting);
        rows.write_corrections(fills);
    }
}

impl Waiting {
    /// Mends the row if that is safe, or else remembers it. Says whether it is sound now.
    fn examine(
        &mut self,
        store: &Store,
        start: SectorAddr,
        working: u32,
        row: &mut Row<'_>,
    ) -> bool {
        let remembered = self.rows.remove(&start).unwrap_or_default();
        let has_gaps = row.state.unread & working & !row.state.corrected != 0;
        if row.layout.parity() == 0 || (!has_gaps && row.is_consistent()) {
            return true;
        }
        let sectors = row.layout.data() as u32;
        let busy = store.allocator.lock().busy_columns(Run { start, sectors });
        for (column, sum) in remembered {
            if (busy & !row.state.verified) >> column & 1 != 0 {
                row.verify(column, sum);
            }
        }
        let trusted = row.state.verified & !row.state.tainted;
        let is_safe = busy & !trusted == 0 && trusted == row.state.verified;
        let is_mended = busy & trusted != 0 && is_safe && row.mend();
        if busy & trusted != 0 && !is_mended {
            let sums = bits(trusted).map(|column| (column, sector_sum(row.columns[column])));
            self.rows.insert(start, sums.collect());
        }
        is_mended
    }
}

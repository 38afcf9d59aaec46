//! The thorough read path: every copy and all parity of a record, checked and repaired.
//!
//! Repair must not launder damage. Records share rows, so parity that disagrees may mean a rotten
//! neighbour, and rewriting it would destroy that neighbour's last good image. A row is therefore
//! mended only once each of its sectors that is in use has passed its own sum.

use std::collections::BTreeMap;

use super::codec::{decode, sector_sum};
use super::row::{Row, bits};
use super::rows::{Faulted, Rows};
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::pointer::Pointer;
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, SectorAddr};

/// How much of a scrub is in memory at once, before parity.
const CHUNK_BYTES: u64 = 2 << 20;

/// Inconsistent rows that wait for the rest of their records to be verified, each with the sums
/// of the columns that have passed.
#[derive(Default)]
pub struct Suspects(BTreeMap<SectorAddr, Vec<(usize, u32)>>);

impl Suspects {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Mends the row if that is safe, or else remembers it.
    fn examine(&mut self, store: &Store, start: SectorAddr, working: u32, mut row: Row<'_>) {
        let remembered = self.0.remove(&start).unwrap_or_default();
        let has_gaps = row.state.unread & working & !row.state.corrected != 0;
        if row.layout.parity() == 0 || (!has_gaps && row.is_consistent()) {
            return;
        }
        let is_busy = |column: usize| store.allocator.lock().is_busy(start.plus(column as u64));
        let busy = (0..row.layout.data()).filter(|&column| is_busy(column));
        let busy = busy.fold(0, |set, column| set | 1 << column);
        for (column, sum) in remembered {
            if (busy & !row.state.verified) >> column & 1 != 0 {
                row.verify(column, sum);
            }
        }
        let trusted = row.state.verified & !row.state.tainted;
        let is_safe = busy & !trusted == 0 && trusted == row.state.verified;
        if busy & trusted != 0 && !(is_safe && row.mend()) {
            let sums = bits(trusted).map(|column| (column, sector_sum(row.columns[column])));
            self.0.insert(start, sums.collect());
        }
    }

    /// Looks at the waiting rows again; their unverified neighbours may have been freed since.
    pub(crate) fn retry(&mut self, store: &Store) {
        let starts: Vec<_> = self.0.keys().map(|&start| Run { start, sectors: 1 }).collect();
        for chunk in starts.chunks(256) {
            let (kept, dropped): (Vec<Run>, Vec<Run>) =
                chunk.iter().partition(|row| self.is_in_use(store, row.start));
            dropped.iter().for_each(|row| drop(self.0.remove(&row.start)));
            self.settle(store, Rows::load(store, kept, Faulted::Skip));
        }
    }

    /// Whether a sector that passed earlier is still live. That keeps the row from being reused
    /// under a caller who holds a pin.
    fn is_in_use(&self, store: &Store, start: SectorAddr) -> bool {
        let mut allocator = store.allocator.lock();
        self.0[&start].iter().any(|&(column, _)| allocator.is_live(start.plus(column as u64)))
    }

    fn settle(&mut self, store: &Store, mut rows: Rows<'_>) {
        rows.for_each(|start, working, row| self.examine(store, start, working, row));
        rows.write_corrections();
    }
}

/// Verifies each sector of each copy, mends one copy from the other, and decodes the record.
fn assemble(rows: &mut Rows<'_>, pointer: &Pointer) -> Result<Buffer> {
    let addresses: Vec<_> = pointer.addresses().collect();
    let sectors = pointer.sums.len();
    let mut stored = Buffer::zeroed(sectors * SECTOR_BYTES);
    let mut have = vec![false; sectors];
    let mut failed: Vec<usize> = (0..addresses.len()).collect();
    // A sector rebuilt late in a row may be the one that an earlier sector was waiting for.
    loop {
        let before = failed.len();
        failed.retain(|&index| {
            let Some((mut row, column)) = rows.at(addresses[index]) else { return true };
            let index = index % sectors;
            let sector = &mut stored[index * SECTOR_BYTES..][..SECTOR_BYTES];
            if row.verify(column, pointer.sums[index]) {
                sector.copy_from_slice(row.columns[column]);
            } else if have[index] {
                row.correct(column, sector);
            } else {
                return true;
            }
            have[index] = true;
            false
        });
        if failed.is_empty() || failed.len() == before {
            break;
        }
    }
    let plain = if failed.is_empty() { decode(pointer, stored) } else { Err(Error::Damaged) };
    if plain.is_err() {
        for &address in &addresses {
            if let Some((row, column)) = rows.at(address) {
                row.state.tainted |= 1 << column;
            }
        }
        for index in failed {
            if rows.at(addresses[index]).is_some_and(|(row, at)| row.state.unread >> at & 1 == 0) {
                rows.count_lost(addresses[index]);
            }
        }
    }
    plain
}

/// Reads a record that the fast path could not, repairing what it can on the way.
pub(super) fn recover(store: &Store, pointer: &Pointer) -> Result<Buffer> {
    let attempt = |faulted| {
        let mut rows = Rows::load(store, pointer.runs.to_vec(), faulted);
        let plain = assemble(&mut rows, pointer)?;
        Suspects::default().settle(store, rows);
        Ok(plain)
    };
    let has_faulted = store.members.all.iter().any(|at| at.slot.is_some() && !at.is_working());
    attempt(Faulted::Skip)
        .or_else(|error| if has_faulted { attempt(Faulted::Ask) } else { Err(error) })
}

/// Verifies and repairs records in address order, and returns the indexes of those that are lost.
pub(crate) fn verify(store: &Store, pointers: &[&Pointer], suspects: &mut Suspects) -> Vec<usize> {
    let mut order: Vec<usize> = (0..pointers.len()).collect();
    order.sort_by_key(|&index| pointers[index].runs[0].start);
    let (mut lost, mut rest) = (Vec::new(), &order[..]);
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|&&index| {
            bytes += pointers[index].allocated_bytes();
            bytes <= CHUNK_BYTES
        });
        let chunk;
        (chunk, rest) = rest.split_at(fitting.count().max(1));
        let runs = chunk.iter().flat_map(|&index| pointers[index].runs.iter().copied());
        let mut rows = Rows::load(store, runs.collect(), Faulted::Skip);
        lost.extend(chunk.iter().filter(|&&index| assemble(&mut rows, pointers[index]).is_err()));
        suspects.settle(store, rows);
    }
    lost
}

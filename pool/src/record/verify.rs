//! The thorough read path: every copy and all parity of a record, checked and repaired.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::codec::decode;
use super::rows::{Ask, Rows};
use super::suspects::Suspects;
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::pointer::Pointer;
use crate::segments::Places;
use crate::store::Store;
use crate::units::{SECTOR_BYTES, SectorAddr};

/// How much of a scrub one thread has in memory at once, before parity.
const CHUNK_BYTES: u64 = 512 << 10;

/// Verifies each sector of each copy, mends one copy from the other, and decodes the record.
fn assemble(
    rows: &mut Rows<'_>,
    pointer: &Pointer,
    places: &Places,
    blames: bool,
) -> Result<Buffer> {
    let addresses: Vec<_> = places.iter().flat_map(|place| place.run.addresses()).collect();
    let sectors = pointer.sums.len();
    let mut stored = Buffer::with_capacity(sectors * SECTOR_BYTES);
    let mut have = vec![false; sectors];
    let mut failed: Vec<usize> = (0..addresses.len()).collect();
    // A sector rebuilt late in a row may be the one that an earlier sector was waiting for.
    loop {
        let before = failed.len();
        failed.retain(|&index| {
            let Some((mut row, column)) = rows.at(addresses[index]) else { return true };
            let index = index % sectors;
            if row.verify(column, pointer.sums[index]) {
                stored.write_at(index * SECTOR_BYTES, row.columns[column]);
            } else if have[index] {
                row.correct(column, &stored[index * SECTOR_BYTES..][..SECTOR_BYTES]);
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
        failed.into_iter().filter(|_| blames).for_each(|index| rows.count_lost(addresses[index]));
    }
    plain
}

/// Reads records in one batch, repairs what it can, and passes on the content of each that is
/// whole. Returns the indexes of the others. Devices that are unlikely to help are asked only for
/// what could not be had without them.
fn examine(
    store: &Store,
    pointers: &[&Pointer],
    walk: Option<&Suspects>,
    mut found: impl FnMut(usize, Buffer),
) -> Vec<usize> {
    let roster = store.members.roster();
    // A walk gives a blank member everything. A read leaves what that has already.
    let has_blank = walk.is_some() && roster.working().any(|member| member.is_blank());
    let has_faulted =
        roster.members.iter().any(|member| member.slot.is_some() && member.is_faulted);
    let asks = [(Ask::NotBlank, has_blank), (Ask::Working, true), (Ask::All, has_faulted)];
    let mut rest: Vec<usize> = (0..pointers.len()).collect();
    for (ask, _) in asks.into_iter().filter(|ask| ask.1) {
        let resolve = |&index: &usize| store.resolve(pointers[index].runs.iter().copied());
        let places: Vec<_> = rest.iter().map(resolve).collect();
        let runs = places.iter().flatten().flatten().map(|at| (at.segment.clone(), at.run));
        let (mut rows, mut places) = (Rows::load(store, runs.collect(), ask), places.iter());
        rest.retain(|&index| {
            let Some(Ok(places)) = places.next() else { return true };
            let plain = assemble(&mut rows, pointers[index], places, ask == Ask::Working);
            plain.map(|plain| found(index, plain)).is_err()
        });
        walk.unwrap_or(&Suspects::default()).settle(store, &mut rows, walk.is_some());
        if rest.is_empty() {
            break;
        }
    }
    rest
}

/// Reads records that the fast path could not, repairing what it can on the way.
pub(super) fn recover(store: &Store, pointers: &[&Pointer]) -> Vec<Result<Buffer>> {
    // A record that is in no commit yet is kept by its owner, but the place it is moved from is not.
    let _pin = store.retired.pin();
    let mut contents: Vec<_> = pointers.iter().map(|_| Err(Error::Damaged)).collect();
    examine(store, pointers, None, |index, plain| contents[index] = Ok(plain));
    contents
}

/// Records to verify and repair in address order. Any number of threads may share the work, while
/// whoever picked the records up holds a pin.
pub struct Verification {
    /// Each with its index as given.
    pointers: Vec<(usize, Pointer)>,
    chunks: Vec<Range<usize>>,
    next_chunk: AtomicUsize,
    lost: Mutex<Vec<usize>>,
}

impl Verification {
    pub(crate) fn new(store: &Store, pointers: Vec<Pointer>) -> Self {
        let place = |pointer: &Pointer| -> Option<SectorAddr> {
            Some(store.resolve([pointer.runs[0]]).ok()?[0].run.start)
        };
        let mut pointers: Vec<_> = pointers.into_iter().enumerate().collect();
        pointers.sort_by_cached_key(|(_, pointer)| place(pointer));
        let (mut chunks, mut bytes) = (Vec::<Range<usize>>::new(), 0);
        for (index, (_, pointer)) in pointers.iter().enumerate() {
            bytes += pointer.allocated_bytes();
            match chunks.last_mut().filter(|_| bytes <= CHUNK_BYTES) {
                Some(chunk) => chunk.end += 1,
                None => {
                    chunks.push(index..index + 1);
                    bytes = pointer.allocated_bytes();
                }
            }
        }
        Self { pointers, chunks, next_chunk: 0.into(), lost: Mutex::default() }
    }

    /// How many threads could be busy with it.
    pub fn parts(&self) -> usize {
        self.chunks.len()
    }

    pub(crate) fn work(&self, store: &Arc<Store>, suspects: &Suspects) {
        while let Some(chunk) = self.chunks.get(self.next_chunk.fetch_add(1, Relaxed)) {
            let chunk = &self.pointers[chunk.clone()];
            let pointers: Vec<_> = chunk.iter().map(|(_, pointer)| pointer).collect();
            let lost = examine(store, &pointers, Some(suspects), |_, _| {});
            let runs = lost.iter().flat_map(|&index| pointers[index].runs.iter().copied());
            let places = runs.filter_map(|run| store.resolve([run]).ok()).flatten();
            places.for_each(|place| suspects.note_lost(place.run));
            self.lost.lock().extend(lost.into_iter().map(|index| chunk[index].0));
        }
    }

    /// The indexes of the records that are lost.
    pub fn into_lost(self) -> Vec<usize> {
        self.lost.into_inner()
    }
}

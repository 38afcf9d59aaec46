//! Packs records back to back into free rows, and writes those with their parity.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::codec::Encoded;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::format::table::Segment;
use crate::members::{Roster, Writes};
use crate::parity;
use crate::space::Lane;
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, push_run};

/// Consecutive rows of one segment, and what is to go in them.
struct Stripe {
    segment: Arc<Segment>,
    rows: Run,
    parts: Vec<(Arc<Buffer>, Range<usize>)>,
    used_sectors: u32,
}

impl Stripe {
    fn unused(&self) -> Run {
        let start = self.rows.start.plus(self.used_sectors.into());
        Run { start, sectors: self.rows.sectors - self.used_sectors }
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(|(buffer, range)| &buffer.padded()[range.clone()])
    }

    /// Every data sector in address order, the last row filled out with `zeros`.
    fn sectors<'a>(&'a self, zeros: &'a [u8]) -> Vec<&'a [u8]> {
        let mut sectors: Vec<_> = self.parts().flat_map(|part| part.chunks(SECTOR_BYTES)).collect();
        sectors.resize(sectors.len().next_multiple_of(self.segment.layout.data()), zeros);
        sectors
    }

    /// Empty for a mirror, whose parity is the data itself.
    fn parity(&self, zeros: &[u8]) -> Vec<Buffer> {
        let layout = self.segment.layout;
        if layout.data() == 1 {
            return Vec::new();
        }
        let sectors = self.sectors(zeros);
        let column_bytes = sectors.len() / layout.data() * SECTOR_BYTES;
        let mut columns = vec![Buffer::zeroed(column_bytes); layout.parity()];
        for (row, data) in sectors.chunks(layout.data()).enumerate() {
            let parity =
                columns.iter_mut().map(|all| &mut all[row * SECTOR_BYTES..][..SECTOR_BYTES]);
            parity::encode(data, &mut parity.collect::<SmallVec<[_; 3]>>());
        }
        columns
    }

    fn queue<'a>(
        &'a self,
        parity: &'a [Buffer],
        zeros: &'a [u8],
        roster: &Roster,
        writes: &mut Writes<'a>,
    ) {
        let data = self.segment.layout.data();
        let (first_row, _) = self.segment.locate(self.rows.start);
        let sectors = if data == 1 { Vec::new() } else { self.sectors(zeros) };
        let columns = self.segment.columns.iter().enumerate();
        let devices = columns.flat_map(|at| roster.writers(at.1.member).map(move |to| (at, to)));
        for ((index, column), member) in devices {
            let mut at = column.start.plus_sectors(first_row);
            let mut add = |bytes: &'a [u8]| {
                writes.add(member, at, bytes);
                at.0 += bytes.len() as u64;
            };
            match index.checked_sub(data) {
                _ if data == 1 => self.parts().for_each(add),
                None => sectors.iter().skip(index).step_by(data).copied().for_each(add),
                Some(index) => add(&parity[index]),
            }
        }
    }
}

/// Places records at once and writes them at [`Writer::finish`]. Their sectors are in limbo, and
/// the caller must not release them before then.
pub(crate) struct Writer<'a> {
    store: &'a Store,
    /// One list of stripes for each copy.
    lanes: Vec<(Lane, Vec<Stripe>)>,
    /// Sectors announced but not yet placed; taking rows for them all keeps them together.
    expected_sectors: u64,
    /// Data is packed. Each metadata record has its rows to itself, so that rewriting one always
    /// gives back whole rows, and deleting files cannot use up a full pool's reserve.
    shares_rows: bool,
}

impl<'a> Writer<'a> {
    pub fn for_metadata(store: &'a Store) -> Self {
        let lanes = [Lane::Metadata, Lane::MetadataCopy]
            .into_iter()
            .take(store.members.roster().metadata_copies());
        let lanes = lanes.map(|lane| (lane, Vec::new())).collect();
        Self { store, lanes, expected_sectors: 0, shares_rows: false }
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.lanes[0].1.iter().map(|stripe| stripe.rows.bytes()).sum()
    }

    pub fn push(&mut self, record: Encoded) -> Result<Pointer> {
        let Encoded { stored, pointer } = record;
        Ok(Pointer { runs: self.place(&stored)?, ..pointer })
    }

    /// Writes sectors that are being moved, and returns where they are.
    pub(super) fn copy(
        store: &'a Store,
        lane: Lane,
        content: Buffer,
    ) -> Result<SmallVec<[Run; 2]>> {
        let lanes = vec![(lane, Vec::new())];
        let mut writer = Self { store, lanes, expected_sectors: 0, shares_rows: true };
        let runs = writer.place(&Arc::new(content))?;
        writer.finish().map(|()| runs)
    }

    fn place(&mut self, stored: &Arc<Buffer>) -> Result<SmallVec<[Run; 2]>> {
        let mut runs = SmallVec::<[Run; 2]>::new();
        for (lane, stripes) in &mut self.lanes {
            let mut rest = 0..stored.padded().len();
            while !rest.is_empty() {
                let needed = (rest.len() / SECTOR_BYTES) as u32;
                let is_open = |last: &&mut Stripe| {
                    last.unused().sectors > 0 && (self.shares_rows || last.used_sectors == 0)
                };
                let Some(stripe) = stripes.last_mut().filter(is_open) else {
                    let wanted = self.expected_sectors.max(needed.into());
                    let (segment, rows) = self.store.allocator.lock().take_rows(*lane, wanted)?;
                    stripes.push(Stripe { segment, rows, parts: Vec::new(), used_sectors: 0 });
                    continue;
                };
                let unused = stripe.unused();
                let run = Run { sectors: unused.sectors.min(needed), ..unused };
                let end = rest.start + run.bytes() as usize;
                stripe.parts.push((stored.clone(), rest.start..end));
                stripe.used_sectors += run.sectors;
                self.expected_sectors = self.expected_sectors.saturating_sub(run.sectors.into());
                if !runs.last_mut().is_some_and(|last| push_run(last, run)) {
                    runs.push(run);
                }
                rest.start = end;
            }
        }
        Ok(runs)
    }

    /// Writes all that was pushed, and waits for it. The rest of a last row is stranded.
    pub fn finish(&mut self) -> Result<()> {
        let stripes: Vec<_> = self.lanes.iter_mut().flat_map(|lane| lane.1.drain(..)).collect();
        let zeros = Buffer::zeroed(SECTOR_BYTES);
        let parity: Vec<_> = stripes.iter().map(|stripe| stripe.parity(&zeros)).collect();
        let (roster, mut writes) = (self.store.members.roster(), Writes::default());
        for (stripe, parity) in stripes.iter().zip(&parity) {
            stripe.queue(parity, &zeros, &roster, &mut writes);
        }
        self.store.members.write(writes)?;
        let mut allocator = self.store.allocator.lock();
        let unused = stripes.iter().map(Stripe::unused).filter(|unused| unused.sectors > 0);
        unused.for_each(|unused| allocator.release(unused));
        stripes.iter().for_each(|stripe| allocator.note_written(&stripe.segment));
        Ok(())
    }
}

/// A record that is on the devices but in no commit. Dropping it frees its space.
pub struct Provisional {
    store: Arc<Store>,
    pointer: Pointer,
    adopted: AtomicBool,
}

impl Provisional {
    pub fn pointer(&self) -> &Pointer {
        &self.pointer
    }

    /// Hands its space over to a commit.
    pub(crate) fn adopt(&self) -> Pointer {
        assert!(!self.adopted.swap(true, Ordering::Relaxed), "a record is adopted once");
        self.pointer.clone()
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if !*self.adopted.get_mut() {
            let mut allocator = self.store.allocator.lock();
            self.pointer.runs.iter().for_each(|&run| allocator.release(run));
        }
    }
}

/// Writes records next to each other, in the order given.
pub(crate) fn write_data(store: &Arc<Store>, records: Vec<Encoded>) -> Result<Vec<Provisional>> {
    let expected_sectors = records.iter().map(|record| record.pointer.sums.len() as u64).sum();
    let lanes = vec![(Lane::Data, Vec::new())];
    let mut writer = Writer { store, lanes, expected_sectors, shares_rows: true };
    let pointers =
        records.into_iter().map(|record| writer.push(record)).collect::<Result<Vec<_>>>()?;
    writer.finish()?;
    let provisional =
        |pointer| Provisional { store: store.clone(), pointer, adopted: false.into() };
    Ok(pointers.into_iter().map(provisional).collect())
}

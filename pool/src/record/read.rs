//! The fast read path: one copy of just the sectors asked for, checked by their sums.
//! Anything that fails here is read again, with its redundancy, by `verify`.

use std::ops::Range;

use smallvec::SmallVec;

use super::codec::{decode, sums_match};
use super::verify::recover;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::pointer::{Codec, Pointer};
use crate::format::table::Segment;
use crate::io::Ticket;
use crate::members::{Member, Reads};
use crate::status::MemberState;
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES};

/// Reads of a mirror change device every this many rows: seldom enough to stay large.
const MIRROR_STRIDE_ROWS: u64 = 256;

/// A request for whole sectors of a record's plain content, which is padded with zeros.
pub struct Fetch<'a> {
    pub pointer: &'a Pointer,
    /// A multiple of the sector size.
    pub offset: usize,
    /// Sector-aligned memory, as from a [`Buffer`].
    pub into: &'a mut [u8],
}

/// The runs that hold some sectors of a record's first copy.
fn runs_of(pointer: &Pointer, sectors: Range<usize>) -> impl Iterator<Item = Run> {
    let mut next = 0;
    pointer.runs.iter().filter_map(move |run| {
        let first = next;
        next += run.sectors as usize;
        let (start, end) = (sectors.start.max(first), sectors.end.min(next));
        (start < end).then(|| Run {
            start: run.start.plus((start - first) as u64),
            sectors: (end - start) as u32,
        })
    })
}

fn member_of<'a>(store: &'a Store, segment: &Segment, column: usize) -> &'a Member {
    &store.members.all[segment.columns[column].member]
}

/// Queues reads of stored sectors from `first` on; `None` if a device they need is out.
fn queue<'a>(
    store: &Store,
    pointer: &Pointer,
    first: usize,
    mut into: &'a mut [u8],
    reads: &mut Reads<'a>,
) -> Option<SmallVec<[Ticket; 4]>> {
    let mut tickets = SmallVec::new();
    for run in runs_of(pointer, first..first + into.len() / SECTOR_BYTES) {
        let segment = store.segments.find(run).ok()?;
        let part = into.split_off_mut(..run.bytes() as usize)?;
        let mut add = |column: usize, row, bytes| {
            let member = Some(member_of(store, &segment, column)).filter(|at| at.is_working())?;
            let ticket =
                reads.add(member, segment.columns[column].start.plus_sectors(row), bytes)?;
            if !tickets.contains(&ticket) {
                tickets.push(ticket);
            }
            Some(())
        };
        if segment.layout.data() == 1 {
            let (width, (row, _)) = (segment.layout.width(), segment.locate(run.start));
            let preferred = (row / MIRROR_STRIDE_ROWS) as usize;
            let mut columns = (preferred..preferred + width).map(|column| column % width);
            let is_online =
                |&at: &usize| member_of(store, &segment, at).state() == MemberState::Online;
            add(columns.find(is_online)?, row, part)?;
        } else {
            for (index, sector) in part.chunks_mut(SECTOR_BYTES).enumerate() {
                let (row, column) = segment.locate(run.start.plus(index as u64));
                add(column, row, sector)?;
            }
        }
    }
    Some(tickets)
}

fn stored_buffer(pointer: &Pointer) -> Buffer {
    Buffer::zeroed(pointer.sums.len() * SECTOR_BYTES)
}

/// Reads stored sectors of several records in one batch; says for each whether they are right.
fn read_stored(store: &Store, wanted: &mut [(&Pointer, usize, &mut [u8])]) -> Vec<bool> {
    let mut reads = Reads::default();
    let tickets: Vec<_> = wanted
        .iter_mut()
        .map(|(pointer, first, into)| queue(store, pointer, *first, into, &mut reads))
        .collect();
    let failed = store.members.read(reads);
    let is_right = |((pointer, first, into), tickets): (
        &(&Pointer, usize, &mut [u8]),
        Option<SmallVec<_>>,
    )| {
        tickets.is_some_and(|tickets| !tickets.iter().any(|ticket| failed.contains(ticket)))
            && sums_match(into, &pointer.sums[*first..])
    };
    wanted.iter().zip(tickets).map(is_right).collect()
}

/// A record's whole content, verified by its hash.
pub(crate) fn read_whole(store: &Store, pointer: &Pointer) -> Result<Buffer> {
    let mut stored = stored_buffer(pointer);
    let is_right = read_stored(store, &mut [(pointer, 0, &mut stored)])[0];
    let plain = is_right.then(|| decode(pointer, stored).ok()).flatten();
    plain.map_or_else(|| recover(store, pointer), Ok)
}

/// Fills each request, in one batch. Uncompressed sectors go straight to their destination.
pub(crate) fn read_ranges(store: &Store, fetches: &mut [Fetch<'_>]) -> Vec<Result<()>> {
    let staging = |fetch: &Fetch<'_>| {
        let padded = (fetch.pointer.plain_bytes as usize).next_multiple_of(SECTOR_BYTES);
        assert!(fetch.offset + fetch.into.len() <= padded, "a fetch stays inside its record");
        (fetch.pointer.codec != Codec::Plain).then(|| stored_buffer(fetch.pointer))
    };
    let mut staged: Vec<_> = fetches.iter().map(staging).collect();
    let mut wanted: Vec<_> = std::iter::zip(&mut *fetches, &mut staged)
        .map(|(fetch, staged)| match staged {
            Some(stored) => (fetch.pointer, 0, &mut **stored),
            None => (fetch.pointer, fetch.offset / SECTOR_BYTES, &mut *fetch.into),
        })
        .collect();
    let verdicts = read_stored(store, &mut wanted);
    let finish = |((fetch, staged), is_right): ((&mut Fetch<'_>, Option<Buffer>), bool)| {
        let plain = match staged {
            None if is_right => return Ok(()),
            Some(stored) if is_right => decode(fetch.pointer, stored).ok(),
            _ => None,
        };
        let plain = plain.map_or_else(|| recover(store, fetch.pointer), Ok)?;
        fetch.into.copy_from_slice(&plain.padded()[fetch.offset..][..fetch.into.len()]);
        Ok(())
    };
    fetches.iter_mut().zip(staged).zip(verdicts).map(finish).collect()
}

//! The fast read path: one copy of just the sectors asked for, checked by their sums.
//! Anything that fails here is read again, with its redundancy, by `verify`.

use std::ops::Range;

use smallvec::SmallVec;

use super::codec::{decode, decode_into, sums_match};
use super::rebuild::Rebuild;
use super::verify::recover;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::fetch::Fetch;
use crate::format::pointer::{Codec, Pointer};
use crate::format::table::{Column, Segment};
use crate::io::Ticket;
use crate::members::{Reads, Roster};
use crate::segments::{Place, Places};
use crate::store::Store;
use crate::tier::Wanted;
use crate::units::{Run, SECTOR_BYTES};

/// Reads of a mirror change device every this many rows: seldom enough to stay large.
const MIRROR_STRIDE_ROWS: u64 = 256;
/// How many records go through the thorough path at once, which holds each in memory twice.
const RECOVERED_RECORDS: usize = 16;

impl Fetch<'_> {
    fn decode_from(&mut self, stored: Buffer) -> Result<()> {
        if self.into.len() >= self.pointer.plain_bytes as usize {
            return decode_into(self.pointer, &stored, self.into);
        }
        decode(self.pointer, stored).map(|plain| self.fill_from(&plain))
    }

    fn fill_from(&mut self, plain: &Buffer) {
        self.into.copy_from_slice(&plain.padded()[self.offset..][..self.into.len()]);
    }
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

/// The column to read a row of a mirror from.
fn mirror_column(roster: &Roster, segment: &Segment, row: u64) -> Option<usize> {
    let (width, preferred) = (segment.layout.width(), (row / MIRROR_STRIDE_ROWS) as usize);
    let mut columns = (preferred..preferred + width).map(|column| column % width);
    columns.find(|&column| roster.members[segment.columns[column].member].is_online())
}

/// A place to read, and how to do without the devices that are out, if it needs any of them.
type Part = (Place, Option<Rebuild>);

/// `None` if too many devices are out.
fn plan(roster: &Roster, place: Place) -> Option<Part> {
    let Place { segment, run, .. } = &place;
    let (data, (row, first)) = (segment.layout.data(), segment.locate(run.start));
    if data == 1 {
        return mirror_column(roster, segment, row).map(|_| (place, None));
    }
    let erased = roster.columns(segment, |member| !member.is_working() || member.is_blank());
    let mut columns = (first..first + data.min(run.sectors as usize)).map(|column| column % data);
    let is_direct = erased == 0 || columns.all(|column| erased >> column & 1 == 0);
    let rebuild = if is_direct { None } else { Some(Rebuild::new(&place, erased)?) };
    Some((place, rebuild))
}

/// Queues the reads of some parts, and returns the requests that carry them.
fn queue<'a>(
    roster: &Roster,
    parts: &'a mut [Part],
    mut into: &'a mut [u8],
    reads: &mut Reads<'a>,
) -> Option<SmallVec<[Ticket; 4]>> {
    let mut tickets = SmallVec::new();
    let mut note = |ticket| {
        if !tickets.contains(&ticket) {
            tickets.push(ticket);
        }
    };
    for (place, rebuild) in parts {
        let (segment, run) = (&place.segment, place.run);
        let part = into.split_off_mut(..run.bytes() as usize)?;
        if let Some(rebuild) = rebuild {
            rebuild.queue(roster, place, part, reads, &mut note)?;
            continue;
        }
        let mut add = |column: usize, row, bytes| {
            let Column { member, start } = segment.columns[column];
            reads.add(&roster.members[member], start.plus_sectors(row), bytes).map(&mut note)
        };
        if segment.layout.data() == 1 {
            let (row, _) = segment.locate(run.start);
            add(mirror_column(roster, segment, row)?, row, part)?;
        } else {
            for (address, sector) in run.addresses().zip(part.chunks_mut(SECTOR_BYTES)) {
                let (row, column) = segment.locate(address);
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
fn read_stored(store: &Store, wanted: &mut [Wanted<'_>]) -> Vec<bool> {
    if !store.tier.is_active() {
        return read_from_groups(store, wanted);
    }
    let mut verdicts = store.tier.read(&store.members, wanted, sums_match);
    let (open_verdicts, mut missed): (Vec<_>, Vec<_>) = (verdicts.iter_mut().zip(wanted))
        .filter(|(is_right, _)| !**is_right)
        .map(|(verdict, (pointer, first, into))| (verdict, (*pointer, *first, &mut **into)))
        .unzip();
    let outcomes = read_from_groups(store, &mut missed).into_iter().zip(missed);
    for (verdict, (is_right, (pointer, first, bytes))) in open_verdicts.into_iter().zip(outcomes) {
        *verdict = is_right;
        if is_right {
            store.tier.feed(&store.members, pointer, first, bytes);
        }
    }
    verdicts
}

fn read_from_groups(store: &Store, wanted: &mut [Wanted<'_>]) -> Vec<bool> {
    let resolve = |(pointer, first, into): &(&Pointer, usize, &mut [u8])| {
        store.resolve(runs_of(pointer, *first..first + into.len() / SECTOR_BYTES)).ok()
    };
    let places: SmallVec<[_; 2]> = wanted.iter().map(resolve).collect();
    let (roster, mut reads) = (store.members.roster(), Reads::default());
    let plan_all = |places: Option<Places>| -> Option<SmallVec<[Part; 1]>> {
        places?.into_iter().map(|place| plan(&roster, place)).collect()
    };
    let mut plans: Vec<_> = places.into_iter().map(plan_all).collect();
    let tickets: Vec<_> = std::iter::zip(&mut *wanted, &mut plans)
        .map(|((.., into), parts)| queue(&roster, parts.as_mut()?, into, &mut reads))
        .collect();
    let failed = store.members.read(reads);
    let mut verdicts = Vec::with_capacity(wanted.len());
    for (((pointer, first, into), parts), tickets) in wanted.iter_mut().zip(plans).zip(tickets) {
        let is_read = tickets.is_some_and(|all| !all.iter().any(|ticket| failed.contains(ticket)));
        let mut start = 0;
        for (place, rebuild) in parts.into_iter().flatten().filter(|_| is_read) {
            let bytes = start..start + place.run.bytes() as usize;
            start = bytes.end;
            if let Some(mut rebuild) = rebuild {
                rebuild.finish(&place, &mut into[bytes]);
            }
        }
        verdicts.push(is_read && sums_match(into, &pointer.sums[*first..]));
    }
    verdicts
}

/// A record's whole content, verified by its hash.
pub(crate) fn read_whole(store: &Store, pointer: &Pointer) -> Result<Buffer> {
    let mut stored = stored_buffer(pointer);
    let is_right = read_stored(store, &mut [(pointer, 0, &mut stored)])[0];
    let plain = is_right.then(|| decode(pointer, stored).ok()).flatten();
    plain.map_or_else(|| recover(store, &[pointer]).remove(0), Ok)
}

/// Fills each request, in one batch. Uncompressed sectors go straight to their destination.
pub(crate) fn read_ranges(store: &Store, fetches: &mut [Fetch<'_>]) -> Vec<Result<()>> {
    let staging = |fetch: &Fetch<'_>| {
        let padded = fetch.pointer.padded_bytes();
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
    let (mut outcomes, mut failed) = (vec![Ok(()); fetches.len()], Vec::new());
    for (index, (staged, is_right)) in staged.into_iter().zip(verdicts).enumerate() {
        let fetch = &mut fetches[index];
        if !is_right || staged.is_some_and(|stored| fetch.decode_from(stored).is_err()) {
            failed.push(index);
        }
    }
    for batch in failed.chunks(RECOVERED_RECORDS) {
        let pointers: Vec<_> = batch.iter().map(|&index| fetches[index].pointer).collect();
        for (&index, plain) in batch.iter().zip(recover(store, &pointers)) {
            outcomes[index] = plain.map(|plain| fetches[index].fill_from(&plain));
        }
    }
    outcomes
}

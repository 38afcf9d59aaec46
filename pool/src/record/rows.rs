//! Whole rows in memory, every column of them, for verifying, repairing and moving records.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::row::{Row, RowState};
use super::span::Span;
use crate::buffer::Buffer;
use crate::format::table::Segment;
use crate::members::{Member, Reads, Roster, Writes};
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, SectorAddr};

/// Which devices to read. What they return is verified alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ask {
    Online,
    /// Stale ones too, unless they are being filled from nothing.
    NotBlank,
    Working,
    /// Faulted ones too, which may be slow to answer.
    All,
}

impl Ask {
    /// The device to read a member's columns from: itself, or failing that its understudy.
    fn source(self, roster: &Roster, index: usize) -> Option<&Member> {
        let member = &roster.members[index];
        match self {
            Self::Online => Some(member).filter(|member| member.is_online()),
            Self::NotBlank => roster.writers(index).next().filter(|member| !member.is_blank()),
            Self::Working => roster.writers(index).next(),
            Self::All => Some(member),
        }
    }
}

pub(super) struct Rows<'a> {
    store: &'a Store,
    roster: Arc<Roster>,
    ask: Ask,
    /// In address order.
    spans: Vec<Span>,
}

impl<'a> Rows<'a> {
    /// Reads every row that some runs touch. The runs are in their segments' own addresses.
    pub fn load(store: &'a Store, mut runs: Vec<(Arc<Segment>, Run)>, ask: Ask) -> Self {
        runs.sort_unstable_by_key(|(_, run)| run.start);
        let mut wanted: Vec<(Arc<Segment>, std::ops::Range<u64>)> = Vec::new();
        for (segment, run) in runs {
            let last_sector = run.start.plus(u64::from(run.sectors) - 1);
            let rows = segment.locate(run.start).0..segment.locate(last_sector).0 + 1;
            match wanted.last_mut() {
                Some((same, last)) if same.base == segment.base && rows.start <= last.end => {
                    last.end = last.end.max(rows.end);
                }
                _ => wanted.push((segment, rows)),
            }
        }
        let spans = wanted.into_iter().map(|(segment, rows)| Span::new(segment, rows)).collect();
        let mut rows = Self { store, roster: store.members.roster(), ask, spans };
        if rows.read_unread(|_| true) {
            // One bad sector fails a whole request. Alternate rows cannot be merged into one.
            rows.read_unread(|index| index % 2 == 0);
            rows.read_unread(|index| index % 2 == 1);
        }
        rows.spans.iter_mut().for_each(Span::solve);
        rows
    }

    /// Reads the unread sectors of the chosen rows, and says whether any read failed.
    fn read_unread(&mut self, is_chosen: impl Fn(usize) -> bool) -> bool {
        let (mut reads, mut queued) = (Reads::default(), Vec::new());
        for (span_index, Span { segment, rows, columns, states }) in
            self.spans.iter_mut().enumerate()
        {
            for (column, (buffer, place)) in columns.iter_mut().zip(&segment.columns).enumerate() {
                let Some(member) = self.ask.source(&self.roster, place.member) else { continue };
                let is_wanted = |index| is_chosen(index) && states[index].unread >> column & 1 != 0;
                let whole = (0..states.len()).all(is_wanted);
                let step = if whole { states.len() } else { 1 };
                for (piece, into) in buffer.chunks_mut(step * SECTOR_BYTES).enumerate() {
                    if is_wanted(piece) {
                        let at = place.start.plus_sectors(rows.start + piece as u64);
                        let ticket = reads.add(member, at, into);
                        queued.extend(
                            ticket.map(|ticket| (ticket, span_index, column, piece..piece + step)),
                        );
                    }
                }
            }
        }
        let mut failed = self.store.members.read(reads);
        failed.sort_unstable();
        for (ticket, span, column, indexes) in queued {
            if failed.binary_search(&ticket).is_err() {
                self.spans[span].states[indexes]
                    .iter_mut()
                    .for_each(|row| row.unread &= !(1 << column));
            }
        }
        !failed.is_empty()
    }

    /// The span that holds a sector, the index of its row there, and its column.
    fn find(&self, address: SectorAddr) -> Option<(usize, usize, usize)> {
        let after =
            self.spans.partition_point(|span| span.segment.row_start(span.rows.start) <= address);
        let span = self.spans[..after].last()?;
        let (row, column) = span.segment.locate(address);
        span.rows.contains(&row).then(|| (after - 1, (row - span.rows.start) as usize, column))
    }

    /// The row that holds a sector, and the sector's column in it.
    pub fn at(&mut self, address: SectorAddr) -> Option<(Row<'_>, usize)> {
        let (span, index, column) = self.find(address)?;
        Some((self.spans[span].row(index), column))
    }

    /// Visits each row with the address of its first sector and the columns that can be written.
    pub fn for_each(&mut self, mut visit: impl FnMut(SectorAddr, u32, Row<'_>)) {
        for span in &mut self.spans {
            let places = span.segment.columns.iter().enumerate();
            let working = places.filter(|(_, at)| self.roster.writers(at.member).next().is_some());
            let working = working.fold(0, |set, (column, _)| set | 1 << column);
            for (index, row) in span.rows.clone().enumerate() {
                visit(span.segment.row_start(row), working, span.row(index));
            }
        }
    }

    /// Counts each corrected sector against its device and, if the pool is writable, rewrites it.
    /// With `fills`, an understudy also gets every other sector that is known to be right.
    pub fn write_corrections(&self, fills: bool) {
        let (mut writes, mut repaired) = (Writes::default(), 0);
        let is_writable = self.store.members.require_writable().is_ok();
        for span in &self.spans {
            let anywhere = span.states.iter().fold(0, |set, state| set | state.corrected);
            for (column, place) in span.segment.columns.iter().enumerate() {
                let understudy = self.roster.understudy(place.member).filter(|_| is_writable);
                let understudy = understudy.map(|index| &self.roster.members[index]);
                let filled = understudy.filter(|understudy| fills && understudy.is_working());
                if anywhere >> column & 1 == 0 && filled.is_none() {
                    continue;
                }
                let member = &self.roster.members[place.member];
                let sectors = span.columns[column].chunks(SECTOR_BYTES);
                for ((row, state), sector) in span.rows.clone().zip(&span.states).zip(sectors) {
                    let (at, has) =
                        (place.start.plus_sectors(row), |set| set >> column & 1u32 != 0);
                    if has(state.corrected & !state.tainted) {
                        if !has(state.unread | state.blameless) {
                            self.blame(place.member);
                        }
                        repaired +=
                            u64::from(member.is_working() || filled.is_some() || !is_writable);
                        for device in [member].into_iter().chain(understudy).filter(|_| is_writable)
                        {
                            writes.add(device, at, sector);
                        }
                    } else if let Some(filled) = filled.filter(|_| has(state.right())) {
                        repaired += 1;
                        writes.add(filled, at, sector);
                    }
                }
            }
        }
        self.store.repaired_sectors.fetch_add(repaired, Relaxed);
        // A device that refuses its repair is faulted; the reader has the right bytes regardless.
        self.store.members.write(writes).ok();
    }

    fn blame(&self, member: usize) {
        self.ask.source(&self.roster, member).inspect(|source| source.count_checksum_error());
    }

    /// Counts a sector that was read, failed its sum and could not be rebuilt.
    pub fn count_lost(&self, address: SectorAddr) {
        let Some((span, index, column)) = self.find(address) else { return };
        let (segment, state) = (&self.spans[span].segment, self.spans[span].states[index]);
        let copies = if segment.layout.data() == 1 { segment.layout.width() } else { 1 };
        for column in (column..column + copies).filter(|column| state.unread >> column & 1 == 0) {
            self.blame(segment.columns[column].member);
        }
    }
}

/// The sectors of some runs of one segment, back to back, if parity vouches for all their rows.
///
/// A row that adds up vouches for itself as long as one parity column was left over to check with.
/// With none left over it is believed only if the layout has no parity, or if the columns that it
/// lacks are on leaving members and a walk has found nothing that they could repair.
pub(super) fn read_vouched(store: &Store, segment: &Arc<Segment>, runs: &[Run]) -> Option<Buffer> {
    let is_verified = store.allocator.lock().is_verified(segment.base);
    let rows =
        Rows::load(store, runs.iter().map(|&run| (segment.clone(), run)).collect(), Ask::Online);
    let is_given_up = |member: &Member| is_verified && member.is_leaving && !member.is_online();
    let given_up = rows.roster.columns(segment, is_given_up);
    let is_vouched = |state: &RowState| {
        let has_check = (state.unread.count_ones() as usize) < segment.layout.parity();
        state.is_whole && (has_check || state.unread == given_up)
    };
    if !rows.spans.iter().flat_map(|span| &span.states).all(is_vouched) {
        return None;
    }
    let mut content = Buffer::with_capacity(runs.iter().map(|run| run.bytes() as usize).sum());
    for address in runs.iter().flat_map(|run| run.addresses()) {
        let (span, index, column) = rows.find(address)?;
        let sector = &rows.spans[span].columns[column][index * SECTOR_BYTES..][..SECTOR_BYTES];
        content.write_at(content.len(), sector);
    }
    Some(content)
}

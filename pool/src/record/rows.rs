//! Whole rows in memory, every column of them, for verifying and repairing records.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::row::{Row, RowState, bits};
use crate::buffer::Buffer;
use crate::format::table::Segment;
use crate::members::{Member, Reads, Writes};
use crate::store::Store;
use crate::units::{Run, SECTOR_BYTES, SectorAddr};

/// Consecutive rows of one segment.
struct Span {
    segment: Arc<Segment>,
    rows: Range<u64>,
    columns: Vec<Buffer>,
    states: Vec<RowState>,
}

impl Span {
    fn row(&mut self, index: usize) -> Row<'_> {
        let sectors =
            self.columns.iter_mut().map(|all| &mut all[index * SECTOR_BYTES..][..SECTOR_BYTES]);
        Row {
            layout: self.segment.layout,
            columns: sectors.collect(),
            state: &mut self.states[index],
        }
    }
}

/// Whether to ask devices that have been faulted. What they return is verified like the rest,
/// but they may be slow to answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Faulted {
    Skip,
    Ask,
}

pub(super) struct Rows<'a> {
    store: &'a Store,
    /// In address order.
    spans: Vec<Span>,
}

impl<'a> Rows<'a> {
    /// Reads every row that the runs touch. Runs outside any segment are left out.
    pub fn load(store: &'a Store, mut runs: Vec<Run>, faulted: Faulted) -> Self {
        runs.sort_unstable();
        let mut spans: Vec<Span> = Vec::new();
        for run in runs {
            let Ok(segment) = store.segments.find(run) else { continue };
            let last_sector = run.start.plus(u64::from(run.sectors) - 1);
            let rows = segment.locate(run.start).0..segment.locate(last_sector).0 + 1;
            match spans.last_mut() {
                Some(last) if last.segment.base == segment.base && rows.start <= last.rows.end => {
                    last.rows.end = last.rows.end.max(rows.end);
                }
                _ => spans.push(Span { segment, rows, columns: Vec::new(), states: Vec::new() }),
            }
        }
        for span in &mut spans {
            let (count, width) =
                ((span.rows.end - span.rows.start) as usize, span.segment.layout.width());
            span.columns = (0..width).map(|_| Buffer::zeroed(count * SECTOR_BYTES)).collect();
            span.states =
                vec![RowState { unread: u32::MAX >> (32 - width), ..RowState::default() }; count];
        }
        let mut rows = Self { store, spans };
        let is_asked = |member: &Member| faulted == Faulted::Ask || member.is_working();
        if rows.read_unread(is_asked, |_| true) {
            // One bad sector fails a whole request. Alternate rows cannot be merged into one.
            rows.read_unread(is_asked, |index| index % 2 == 0);
            rows.read_unread(is_asked, |index| index % 2 == 1);
        }
        rows
    }

    /// Reads the unread sectors of the chosen rows, and says whether any read failed.
    fn read_unread(
        &mut self,
        is_asked: impl Fn(&Member) -> bool,
        is_chosen: impl Fn(usize) -> bool,
    ) -> bool {
        let (mut reads, mut queued) = (Reads::default(), Vec::new());
        for (span_index, Span { segment, rows, columns, states }) in
            self.spans.iter_mut().enumerate()
        {
            for (column, (buffer, place)) in columns.iter_mut().zip(&segment.columns).enumerate() {
                let member = &self.store.members.all[place.member];
                let is_wanted = |index| is_chosen(index) && states[index].unread >> column & 1 != 0;
                let whole = (0..states.len()).all(is_wanted);
                let step = if whole { states.len() } else { 1 };
                for (piece, into) in buffer.chunks_mut(step * SECTOR_BYTES).enumerate() {
                    if is_asked(member) && is_wanted(piece) {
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

    /// The row that holds a sector, and the sector's column in it.
    pub fn at(&mut self, address: SectorAddr) -> Option<(Row<'_>, usize)> {
        let after =
            self.spans.partition_point(|span| span.segment.row_start(span.rows.start) <= address);
        let span = self.spans[..after].last_mut()?;
        let (row, column) = span.segment.locate(address);
        let index = span.rows.contains(&row).then(|| (row - span.rows.start) as usize)?;
        Some((span.row(index), column))
    }

    /// Visits each row with the address of its first sector and the columns whose devices work.
    pub fn for_each(&mut self, mut visit: impl FnMut(SectorAddr, u32, Row<'_>)) {
        for span in &mut self.spans {
            let places = span.segment.columns.iter().enumerate();
            let working =
                places.filter(|(_, place)| self.store.members.all[place.member].is_working());
            let working = working.fold(0, |set, (column, _)| set | 1 << column);
            for (index, row) in span.rows.clone().enumerate() {
                visit(span.segment.row_start(row), working, span.row(index));
            }
        }
    }

    /// Counts each corrected sector against its device and, if the pool is writable, rewrites it.
    pub fn write_corrections(&self) {
        let mut writes = Writes::default();
        let is_writable = self.store.members.require_writable().is_ok();
        for span in &self.spans {
            let anywhere = span.states.iter().fold(0, |set, state| set | state.corrected);
            for column in bits(anywhere) {
                let place = span.segment.columns[column];
                let member = &self.store.members.all[place.member];
                let sectors = span.columns[column].chunks(SECTOR_BYTES);
                for ((row, state), sector) in span.rows.clone().zip(&span.states).zip(sectors) {
                    if (state.corrected & !state.tainted) >> column & 1 == 0 {
                        continue;
                    }
                    if (state.unread | state.blameless) >> column & 1 == 0 {
                        member.count_checksum_error();
                    }
                    if member.is_working() || !is_writable {
                        self.store.repaired_sectors.fetch_add(1, Relaxed);
                    }
                    if is_writable {
                        writes.add(member, place.start.plus_sectors(row), sector);
                    }
                }
            }
        }
        // A device that refuses its repair is faulted; the reader has the right bytes regardless.
        self.store.members.write(writes).ok();
    }

    /// Counts the sectors that were read, failed their sum and could not be rebuilt.
    pub fn count_lost(&self, address: SectorAddr) {
        if let Ok(segment) = self.store.segments.find(Run { start: address, sectors: 1 }) {
            let copies = if segment.layout.data() == 1 { segment.layout.width() } else { 1 };
            for place in &segment.columns[segment.locate(address).1..][..copies] {
                self.store.members.all[place.member].count_checksum_error();
            }
        }
    }
}

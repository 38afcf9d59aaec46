//! Consecutive rows of one segment, and the parity work that is done on many rows at once.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::row::{Row, RowState};
use crate::buffer::Buffer;
use crate::format::table::Segment;
use crate::parity::{self, Decoder};
use crate::units::SECTOR_BYTES;

/// Few enough rows to stay in the processor's cache between being rebuilt and being checked.
const SOLVED_ROWS: usize = 8;

pub(super) struct Span {
    pub segment: Arc<Segment>,
    pub rows: Range<u64>,
    pub columns: Vec<Buffer>,
    pub states: Vec<RowState>,
}

impl Span {
    /// With every column unread.
    pub fn new(segment: Arc<Segment>, rows: Range<u64>) -> Self {
        let (count, width) = ((rows.end - rows.start) as usize, segment.layout.width());
        let columns = (0..width).map(|_| Buffer::zeroed(count * SECTOR_BYTES)).collect();
        let state = RowState { unread: u32::MAX >> (32 - width), ..RowState::default() };
        Self { segment, rows, columns, states: vec![state; count] }
    }

    pub fn row(&mut self, index: usize) -> Row<'_> {
        let sectors =
            self.columns.iter_mut().map(|all| &mut all[index * SECTOR_BYTES..][..SECTOR_BYTES]);
        Row {
            layout: self.segment.layout,
            columns: sectors.collect(),
            state: &mut self.states[index],
        }
    }

    /// Fills in the unread columns from the others, and notes which rows then add up.
    pub fn solve(&mut self) {
        let (layout, mut start) = (self.segment.layout, 0);
        let mut scratch = Buffer::default();
        for alike in self.states.chunk_by_mut(|one, next| one.unread == next.unread) {
            let (unread, first) = (alike[0].unread, start);
            start += alike.len();
            if unread.count_ones() as usize > layout.parity() {
                continue;
            }
            let decoder = Decoder::new(layout, unread);
            for (states, first) in alike.chunks_mut(SOLVED_ROWS).zip((first..).step_by(SOLVED_ROWS))
            {
                let bytes = first * SECTOR_BYTES..(first + states.len()) * SECTOR_BYTES;
                let mut columns: Columns<'_> =
                    self.columns.iter_mut().map(|column| &mut column[bytes.clone()]).collect();
                decoder.rebuild_all(&mut columns);
                let (data, stored) = columns.split_at_mut(layout.data());
                check_parity(
                    data,
                    stored,
                    unread >> (layout.data() - 1) >> 1,
                    states,
                    &mut scratch,
                );
            }
        }
    }
}

type Columns<'a> = SmallVec<[&'a mut [u8]; 8]>;

/// Compares the parity columns that were read with what they should be, and fills in the others.
fn check_parity(
    data: &[&mut [u8]],
    stored: &mut [&mut [u8]],
    unread: u32,
    states: &mut [RowState],
    scratch: &mut Buffer,
) {
    let (data, bytes): (SmallVec<[&[u8]; 8]>, _) =
        (data.iter().map(|at| &**at).collect(), data[0].len());
    if data.len() > 1 && !stored.is_empty() {
        scratch.resize(stored.len() * bytes);
        parity::encode(&data, &mut scratch.chunks_mut(bytes).collect::<Columns<'_>>());
    }
    states.iter_mut().for_each(|state| state.is_whole = true);
    for (index, column) in stored.iter_mut().enumerate() {
        let right = if data.len() > 1 { &scratch[index * bytes..][..bytes] } else { data[0] };
        if unread >> index & 1 != 0 {
            column.copy_from_slice(right);
            continue;
        }
        let sectors = column.chunks(SECTOR_BYTES).zip(right.chunks(SECTOR_BYTES));
        states
            .iter_mut()
            .zip(sectors)
            .for_each(|(state, (is, should))| state.is_whole &= is == should);
    }
}

//! A copy of part of a record, which takes little more memory than it has bytes.

use crate::units::SECTOR_BYTES;

/// A piece never crosses a multiple of this within its record, so reads of different sizes and
/// alignments still share most of their pieces.
pub(super) const PIECE_BYTES: usize = 64 << 10;

/// Allocators round up to one of four sizes for each power of two, wasting up to a fifth. The head
/// has one of those sizes exactly, so only the short tail is rounded.
pub(super) struct Piece {
    head: Box<[u8]>,
    tail: Box<[u8]>,
}

impl Piece {
    pub fn copy_of(bytes: &[u8]) -> Self {
        let step = 1 << bytes.len().max(4).ilog2().saturating_sub(2);
        let (head, tail) = bytes.split_at(bytes.len() / step * step);
        Self { head: head.into(), tail: tail.into() }
    }

    pub fn len(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// Copies what it has from `offset` on, padded with zeros to whole sectors, and says how much
    /// of `into` that filled.
    pub fn copy_to(&self, mut offset: usize, into: &mut [u8]) -> usize {
        let filled =
            self.len().next_multiple_of(SECTOR_BYTES).saturating_sub(offset).min(into.len());
        let mut rest = &mut into[..filled];
        for part in [&self.head, &self.tail] {
            let wanted = part.get(offset..).unwrap_or_default();
            let (into, after) = rest.split_at_mut(wanted.len().min(rest.len()));
            into.copy_from_slice(&wanted[..into.len()]);
            (offset, rest) = (offset.saturating_sub(part.len()), after);
        }
        rest.fill(0);
        filled
    }
}

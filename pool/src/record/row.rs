//! The algebra of one row: finding a sector that matches its sum, and making parity agree.

use smallvec::SmallVec;

use super::codec::sector_sum;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::parity::{self, Decoder};
use crate::units::SECTOR_BYTES;

/// Sets of columns, one bit each.
#[derive(Clone, Copy, Default)]
pub(super) struct RowState {
    /// Not read: the device is out, or returned an error.
    pub unread: u32,
    /// Data columns that match the sum their record expects.
    pub verified: u32,
    /// Columns whose content in memory is right, and on the device is not.
    pub corrected: u32,
    /// Corrected columns that may not be the ones that went bad.
    pub blameless: u32,
    /// Data columns of a record that failed as a whole. Nothing is written on their word.
    pub tainted: u32,
    /// As read, with the unread columns filled in from the others, it adds up.
    pub is_whole: bool,
    /// It needed no mending, or has been mended.
    pub is_settled: bool,
}

impl RowState {
    /// The columns that were read, and need no correction.
    pub fn right(self) -> u32 {
        !(self.unread | self.tainted) & if self.is_settled { u32::MAX } else { self.verified }
    }
}

pub(super) struct Row<'a> {
    pub layout: Layout,
    pub columns: SmallVec<[&'a mut [u8]; 8]>,
    pub state: &'a mut RowState,
}

pub(super) fn bits(set: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |bit| set >> bit & 1 != 0)
}

/// The first result of `attempt` on `base` plus exactly `extra` members of `candidates`.
fn search<T>(
    base: u32,
    candidates: u32,
    extra: usize,
    attempt: &mut impl FnMut(u32) -> Option<T>,
) -> Option<T> {
    if extra == 0 {
        return attempt(base);
    }
    bits(candidates).find_map(|bit| {
        search(base | 1 << bit, candidates & (u32::MAX << bit << 1), extra - 1, attempt)
    })
}

impl Row<'_> {
    fn view(&self) -> Vec<&[u8]> {
        self.columns.iter().map(|column| &**column).collect()
    }

    /// Tries each set of erasures that includes `base` and that parity can cover, smallest first.
    /// A verified column is never a suspect.
    fn search_erasures<T>(
        &self,
        base: u32,
        mut attempt: impl FnMut(u32) -> Option<T>,
    ) -> Option<T> {
        let spare = self.layout.parity().checked_sub(base.count_ones() as usize)?;
        let candidates = u32::MAX >> (32 - self.layout.width()) & !base & !self.state.verified;
        (0..=spare).find_map(|extra| search(base, candidates, extra, &mut attempt))
    }

    /// Makes a data column match `sum`, rebuilding it if need be. Neighbours belong to other
    /// records and may be rotten too, so the sum decides which of them to believe.
    pub fn verify(&mut self, column: usize, sum: u32) -> bool {
        let unknown = self.state.unread & !self.state.verified;
        let is_at_hand = self.state.is_whole || unknown >> column & 1 == 0;
        if is_at_hand && sector_sum(self.columns[column]) == sum {
            self.state.corrected |= unknown & 1 << column;
            self.state.verified |= 1 << column;
            return true;
        }
        let (view, mut rebuilt) = (self.view(), [0; SECTOR_BYTES]);
        let found = self.search_erasures(unknown | 1 << column, |erased| {
            Decoder::new(self.layout, erased).rebuild(&view, column, &mut rebuilt);
            (sector_sum(&rebuilt) == sum).then_some(())
        });
        found.map(|()| self.correct(column, &rebuilt)).is_some()
    }

    pub fn correct(&mut self, column: usize, sector: &[u8]) {
        self.columns[column].copy_from_slice(sector);
        self.state.is_whole = false;
        self.state.verified |= 1 << column;
        self.state.corrected |= 1 << column;
    }

    /// The consistent row that keeps every column outside `erased` and every verified one.
    fn complete(&self, erased: u32) -> Option<Buffer> {
        let (view, data) = (self.view(), self.layout.data());
        let mut whole = Buffer::zeroed(self.layout.width() * SECTOR_BYTES);
        let mut columns: Vec<_> = whole.chunks_mut(SECTOR_BYTES).collect();
        let (data_columns, parity_columns) = columns.split_at_mut(data);
        for (index, column) in data_columns.iter_mut().enumerate() {
            match erased >> index & 1 {
                0 => column.copy_from_slice(view[index]),
                _ => Decoder::new(self.layout, erased).rebuild(&view, index, column),
            }
        }
        let data_columns: Vec<&[u8]> = data_columns.iter().map(|column| &**column).collect();
        parity::encode(&data_columns, parity_columns);
        let is_kept = |index: usize| (self.state.verified | !erased) >> index & 1 != 0;
        let mut pairs = whole.chunks(SECTOR_BYTES).zip(&view).enumerate();
        pairs.all(|(index, (new, old))| !is_kept(index) || new == *old).then_some(whole)
    }

    /// Whether every column that could be read agrees with the others.
    pub fn is_consistent(&self) -> bool {
        let unread = self.state.unread;
        self.state.is_whole
            || unread.count_ones() as usize >= self.layout.parity()
            || self.complete(unread).is_some()
    }

    /// Corrects the fewest columns that make the row consistent. The caller has shown that every
    /// unverified data column is dead.
    ///
    /// All the columns to be rewritten, with those that are out, stay within what parity covers.
    /// So a crash that tears every one of them leaves the live sectors recoverable.
    pub fn mend(&mut self) -> bool {
        if self.state.is_whole {
            self.state.corrected |= self.state.unread;
            return true;
        }
        let known_bad = self.state.unread | self.state.corrected;
        let found =
            self.search_erasures(known_bad, |erased| Some((erased, self.complete(erased)?)));
        let Some((erased, whole)) = found else { return false };
        // Dead sectors have no sums, so only parity left over can show that they are not the
        // rotten ones. Equal damage to two of them even looks like one bad parity sector.
        let dead = self.layout.data() - self.state.verified.count_ones() as usize;
        let is_guess = erased.count_ones() as usize + dead > self.layout.parity();
        for column in bits(erased) {
            let sector = &whole[column * SECTOR_BYTES..][..SECTOR_BYTES];
            if self.columns[column] != sector || self.state.unread >> column & 1 != 0 {
                self.columns[column].copy_from_slice(sector);
                self.state.corrected |= 1 << column;
                self.state.blameless |= u32::from(is_guess) << column;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rots every set of columns that parity covers, with column 0 the only live sector.
    #[test]
    fn a_live_sector_survives_rotten_neighbours_and_the_row_is_mended() {
        let mut random = fastrand::Rng::with_seed(4);
        for (data, parity) in [(1, 1), (1, 3), (2, 1), (4, 2), (3, 3)] {
            let layout = Layout::new(data, parity).unwrap();
            let mut good = vec![vec![0; SECTOR_BYTES]; layout.width()];
            good[..data].iter_mut().for_each(|column| random.fill(column));
            let (sources, targets) = good.split_at_mut(data);
            let sources: Vec<&[u8]> = sources.iter().map(|column| &column[..]).collect();
            parity::encode(
                &sources,
                &mut targets.iter_mut().map(|at| &mut at[..]).collect::<Vec<_>>(),
            );

            for rotten in
                (1..1u32 << layout.width()).filter(|set| set.count_ones() as usize <= parity)
            {
                let (mut stored, mut state) = (good.clone(), RowState::default());
                // The same damage in each column can cancel out in the first parity.
                bits(rotten).for_each(|column| stored[column][7] ^= 0x5a);
                let columns = stored.iter_mut().map(|column| &mut column[..]).collect();
                let mut row = Row { layout, columns, state: &mut state };
                assert!(!row.is_consistent());
                assert!(row.verify(0, sector_sum(&good[0])));
                assert!(row.mend() && row.is_consistent());
                drop(row);
                assert!(state.corrected.count_ones() as usize <= parity);
                assert_eq!(
                    state.corrected & !state.blameless & !rotten,
                    0,
                    "a good column is blamed"
                );
                assert_eq!(stored[0], good[0]);
            }
        }
    }
}

//! Reads around members that are known to be out, straight into the reader's memory.
//!
//! There is nothing to search for, so there is one candidate for each sector, and its sum vouches
//! for it as for one that was read. Nothing is repaired or counted here.

use smallvec::SmallVec;

use super::row::bits;
use crate::buffer::Buffer;
use crate::io::Ticket;
use crate::members::{Reads, Roster};
use crate::parity::Decoder;
use crate::segments::Place;
use crate::units::SECTOR_BYTES;

type Columns<'a> = SmallVec<[&'a mut [u8]; 8]>;

pub(super) struct Rebuild {
    erased: u32,
    /// The parity columns that stand in for the erased data.
    stand_ins: u32,
    /// The rest of the first row, the rest of the last, and each row's stand-ins.
    extra: [Buffer; 3],
}

impl Rebuild {
    /// `None` if parity does not cover the erased columns.
    pub fn new(Place { segment, run, .. }: &Place, erased: u32) -> Option<Self> {
        let (layout, (_, before)) = (segment.layout, segment.locate(run.start));
        let rows = (before + run.sectors as usize).div_ceil(layout.data());
        let lost = bits(erased).filter(|&column| column < layout.data()).count();
        let parity = (layout.data()..layout.width()).filter(|column| erased >> column & 1 == 0);
        let stand_ins = parity.take(lost).fold(0u32, |set, column| set | 1 << column);
        let sectors = [before, rows * layout.data() - before - run.sectors as usize, rows * lost];
        (stand_ins.count_ones() as usize == lost).then(|| {
            let extra = sectors.map(|sectors| Buffer::zeroed(sectors * SECTOR_BYTES));
            Self { erased, stand_ins, extra }
        })
    }

    /// The memory of each row's columns. That of a parity column which is not needed is empty.
    fn rows<'a>(
        &'a mut self,
        place: &Place,
        wanted: &'a mut [u8],
    ) -> impl Iterator<Item = Columns<'a>> + use<'a> {
        let (layout, stand_ins) = (place.segment.layout, self.stand_ins);
        let [before, after, mut parity] =
            self.extra.each_mut().map(|at| at.chunks_mut(SECTOR_BYTES));
        let mut data = before.chain(wanted.chunks_mut(SECTOR_BYTES)).chain(after);
        std::iter::from_fn(move || {
            let column = |column: usize| match column < layout.data() {
                true => data.next(),
                false if stand_ins >> column & 1 != 0 => parity.next(),
                false => Some(Default::default()),
            };
            (0..layout.width()).map(column).collect()
        })
    }

    pub fn queue<'a>(
        &'a mut self,
        roster: &Roster,
        place: &Place,
        wanted: &'a mut [u8],
        reads: &mut Reads<'a>,
        mut on_queued: impl FnMut(Ticket),
    ) -> Option<()> {
        let (erased, (first_row, _)) = (self.erased, place.segment.locate(place.run.start));
        for (row, columns) in (first_row..).zip(self.rows(place, wanted)) {
            for (index, (into, column)) in
                columns.into_iter().zip(&place.segment.columns).enumerate()
            {
                if erased >> index & 1 == 0 && !into.is_empty() {
                    on_queued(reads.add(
                        &roster.members[column.member],
                        column.start.plus_sectors(row),
                        into,
                    )?);
                }
            }
        }
        Some(())
    }

    /// Once the reads are done, fills in the erased columns.
    pub fn finish(&mut self, place: &Place, wanted: &mut [u8]) {
        let decoder = Decoder::new(place.segment.layout, self.erased);
        self.rows(place, wanted).for_each(|mut columns| decoder.rebuild_all(&mut columns));
    }
}

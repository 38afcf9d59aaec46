//! A record of the forwarding log: where moved sectors went.

use std::ops::Range;

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use super::link::Entry;
use super::pointer::MAX_ADDRESS;
use crate::bitmap::Bitmap;
use crate::error::Result;
use crate::units::{Run, SectorAddr, Txg};

/// The most addresses that one forward spans, which bounds the cost of finding a rank.
pub const MAX_SPAN: u64 = 4096;

/// Some addresses of a segment that is gone. The n-th one present is now sector `target + n`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forward {
    pub base: SectorAddr,
    pub target: SectorAddr,
    pub moved: Txg,
    /// Never empty.
    pub(crate) present: Bitmap,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    base: U64,
    target: U64,
    moved: U64,
    span: U16,
}

const _: () = assert!(size_of::<Header>() == 26);

impl Forward {
    pub fn span(&self) -> Run {
        Run { start: self.base, sectors: self.present.len() as u32 }
    }

    pub fn targets(&self) -> Run {
        Run { start: self.target, sectors: self.present.ones() as u32 }
    }

    /// The ranks of the present addresses within a run, which may reach past either end.
    pub(crate) fn ranks(&self, run: Run) -> Range<u64> {
        let rank = |address: SectorAddr| {
            self.present.count(0..address.0.saturating_sub(self.base.0).min(self.present.len()))
        };
        rank(run.start)..rank(run.end())
    }
}

impl Entry for Forward {
    const WHAT: &'static str = "forwarding record";
    const MOST: usize = 192;

    fn encode(&self, out: &mut Vec<u8>) {
        let header = Header {
            base: self.base.0.into(),
            target: self.target.0.into(),
            moved: self.moved.0.into(),
            span: (self.present.len() as u16).into(),
        };
        out.extend_from_slice(header.as_bytes());
        out.extend(self.present.bytes());
    }

    fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let header = cursor.take::<Header>()?;
        let span = u64::from(header.span.get());
        let present = Bitmap::from_bytes(span, cursor.take_many(span.div_ceil(8) as usize)?);
        cursor.require(header.base < MAX_ADDRESS && header.target < MAX_ADDRESS)?;
        cursor.require(span <= MAX_SPAN && present.ones() > 0)?;
        let (base, target) = (SectorAddr(header.base.get()), SectorAddr(header.target.get()));
        Ok(Self { base, target, moved: Txg(header.moved.get()), present })
    }
}

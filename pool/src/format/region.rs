//! The summary that leads each region of a cache device.

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use super::pointer::{MAX_RECORD_BYTES, Pointer};
use crate::error::Result;
use crate::units::SECTOR_BYTES;

/// The sectors that follow a summary: as many as the largest record has.
pub const REGION_SECTORS: usize = MAX_RECORD_BYTES / SECTOR_BYTES;

/// Consecutive stored sectors of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Part {
    pub record: U64,
    pub first: U16,
    pub sectors: U16,
}

const _: () = assert!(size_of::<Part>() == 12);

/// Invariant: no part is empty, and together they fit the region, where they lie in this order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Tells it from what an earlier use left on the device.
    pub member_id: u64,
    pub parts: Vec<Part>,
}

/// Names a record by what it stores, not by where, so that a copy can never be out of date.
pub fn record_name(pointer: &Pointer) -> u64 {
    let form = u64::from(pointer.stored_bytes) << 8 | pointer.codec as u64;
    twox_hash::XxHash3_64::oneshot_with_seed(form << 32 | u64::from(pointer.sums[0]), &pointer.hash)
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        let count = U16::new(self.parts.len() as u16);
        [U64::new(self.member_id).as_bytes(), count.as_bytes(), self.parts.as_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "cache summary");
        let member_id = cursor.take::<U64>()?.get();
        let count = cursor.take::<U16>()?.get();
        let parts = cursor.take_many::<Part>(count.into())?.to_vec();
        let sectors = |part: &Part| usize::from(part.sectors.get());
        let fits = |part| {
            (1..=REGION_SECTORS).contains(&sectors(part)) && part.first < REGION_SECTORS as u16
        };
        cursor.require(parts.iter().all(fits))?;
        cursor.require(parts.iter().map(sectors).sum::<usize>() <= REGION_SECTORS)?;
        Ok(Self { member_id, parts })
    }
}

//! The label, and the fixed places on a device that follow from it.
//!
//! ```text
//! | label seal roots tables | log | extents ... | tables roots seal label |
//! ```

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use crate::error::{Error, Result};
use crate::units::{DeviceOffset, SECTOR, Txg};

pub const VERSION: u32 = 1;
pub const RING_ROOTS: u64 = 8;
/// One for each protected root, and one to write.
pub const TABLE_SLOTS: u64 = 3;
/// The label, the seal and the ring.
pub const FIXED_SECTORS: u64 = 2 + RING_ROOTS;
/// Bounds a pool's arithmetic: 1 PiB on one device.
const MAX_DEVICE_SECTORS: u64 = 1 << 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Front, Self::Back];

    /// Where an area lies that is `skip` sectors in from this end of the device.
    pub fn place(self, device_sectors: u64, skip: u64, sectors: u64) -> DeviceOffset {
        DeviceOffset::default().plus_sectors(match self {
            Self::Front => skip,
            Self::Back => device_sectors - skip - sectors,
        })
    }
}

/// Invariant: both headers and the log fit in `sectors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Geometry {
    pub sectors: U64,
    pub table_slot_sectors: U32,
    pub log_sectors: U32,
}

impl Geometry {
    pub fn is_valid(&self) -> bool {
        self.log_sectors.get() > 0
            && self.table_slot_sectors.get() > 0
            && (self.overhead_sectors()..=MAX_DEVICE_SECTORS).contains(&self.sectors.get())
    }

    pub fn header_sectors(&self) -> u64 {
        FIXED_SECTORS + TABLE_SLOTS * u64::from(self.table_slot_sectors)
    }

    pub fn overhead_sectors(&self) -> u64 {
        2 * self.header_sectors() + u64::from(self.log_sectors)
    }

    pub fn table_slot_bytes(&self) -> u64 {
        u64::from(self.table_slot_sectors) * SECTOR
    }

    pub fn label(&self, end: End) -> DeviceOffset {
        end.place(self.sectors.get(), 0, 1)
    }

    pub fn seal(&self, end: End) -> DeviceOffset {
        end.place(self.sectors.get(), 1, 1)
    }

    pub fn root(&self, end: End, txg: Txg) -> DeviceOffset {
        end.place(self.sectors.get(), 2 + txg.0 % RING_ROOTS, 1)
    }

    pub fn table(&self, end: End, slot: u8) -> DeviceOffset {
        let sectors = u64::from(self.table_slot_sectors);
        end.place(self.sectors.get(), FIXED_SECTORS + u64::from(slot) * sectors, sectors)
    }

    pub fn log(&self) -> DeviceOffset {
        DeviceOffset::default().plus_sectors(self.header_sectors())
    }

    /// Where the space that segments are cut from begins.
    pub fn extents(&self) -> DeviceOffset {
        self.log().plus_sectors(self.log_sectors.into())
    }

    pub fn extent_count(&self, extent_sectors: u32) -> u64 {
        (self.sectors.get() - self.overhead_sectors()) / u64::from(extent_sectors)
    }
}

/// Written when the device joins a pool, and again only to repair it or when the device grows.
/// Every version starts with the same three fields, so that any release can tell what it refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Label {
    pub version: U32,
    /// Bits that a reader must understand; none are defined.
    pub features: U64,
    pub pool_id: U64,
    pub member_id: U64,
    pub geometry: Geometry,
}

const _: () = assert!(size_of::<Label>() == 44);

impl Label {
    pub fn new(pool_id: u64, member_id: u64, geometry: Geometry) -> Self {
        let (pool_id, member_id) = (pool_id.into(), member_id.into());
        Self { version: VERSION.into(), features: 0.into(), pool_id, member_id, geometry }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut start = Cursor::new(bytes, "label");
        let (version, features) = (start.take::<U32>()?.get(), start.take::<U64>()?.get());
        let pool_id = start.take::<U64>()?.get();
        if version != VERSION {
            return Err(Error::Unsupported { pool_id, what: format!("format version {version}") });
        } else if features != 0 {
            return Err(Error::Unsupported {
                pool_id,
                what: format!("feature flags {features:#x}"),
            });
        }
        let mut cursor = Cursor::new(bytes, "label");
        let label = *cursor.take::<Self>()?;
        cursor.require(label.geometry.is_valid())?;
        Ok(label)
    }
}

//! The pointer: where a record is, and everything needed to verify it.

use smallvec::SmallVec;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use crate::error::Result;
use crate::units::{Run, SECTOR, SECTOR_BYTES, SectorAddr, Txg};

pub const MAX_RECORD_BYTES: usize = 1 << 20;
/// Keeps address arithmetic clear of overflow.
pub const MAX_ADDRESS: u64 = 1 << 62;
const FLAG_SUBTREE_HASH: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Plain = 0,
    Lz4 = 1,
    Zstd = 2,
}

/// Which value of BLAKE3's tree a record's hash is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashForm {
    /// The ordinary hash of the record alone.
    Whole,
    /// The chaining value of the record as a subtree at this offset of a longer input.
    Subtree(u64),
}

impl HashForm {
    pub fn allows(self, plain_bytes: usize) -> bool {
        match self {
            Self::Whole => true,
            Self::Subtree(offset) => {
                let span = plain_bytes.next_power_of_two().max(blake3::CHUNK_LEN) as u64;
                offset <= i64::MAX as u64 && offset % span == 0
            }
        }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StoredRun {
    start: U64,
    sectors: U32,
}

impl From<Run> for StoredRun {
    fn from(run: Run) -> Self {
        Self { start: run.start.0.into(), sectors: run.sectors.into() }
    }
}

impl StoredRun {
    pub fn decode(&self, cursor: &Cursor<'_>) -> Result<Run> {
        cursor.require(self.start < MAX_ADDRESS && self.sectors > 0)?;
        Ok(Run { start: SectorAddr(self.start.get()), sectors: self.sectors.get() })
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    birth: U64,
    plain_bytes: U32,
    stored_bytes: U32,
    codec: u8,
    /// Undefined bits are refused, so they can announce fields such as an encryption nonce.
    flags: u8,
    runs: U16,
    hash_offset: U64,
    hash: [u8; 32],
}

const _: () = assert!(size_of::<Header>() == 60 && size_of::<StoredRun>() == 12);

/// Invariants: `sums` has one entry for each stored sector, and `runs`, in order, cover one or
/// two whole copies of those sectors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub birth: Txg,
    pub codec: Codec,
    pub plain_bytes: u32,
    pub stored_bytes: u32,
    pub hash_form: HashForm,
    /// BLAKE3 of the plain content.
    pub hash: [u8; 32],
    pub runs: SmallVec<[Run; 2]>,
    pub sums: SmallVec<[u32; 8]>,
}

impl Pointer {
    /// The space it takes, counting second copies but not parity.
    pub fn allocated_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes()).sum()
    }

    /// The memory that its plain content takes, in whole sectors.
    pub fn padded_bytes(&self) -> usize {
        (self.plain_bytes as usize).next_multiple_of(SECTOR_BYTES)
    }

    pub fn copies(&self) -> usize {
        (self.allocated_bytes() / SECTOR) as usize / self.sums.len()
    }

    /// Every sector's address, copy after copy.
    pub fn addresses(&self) -> impl Iterator<Item = SectorAddr> {
        self.runs.iter().flat_map(|run| run.addresses())
    }

    /// The most bytes that a pointer to a record of this size encodes to.
    pub const fn max_encoded_bytes(plain_bytes: usize) -> usize {
        size_of::<Header>() + plain_bytes.div_ceil(SECTOR_BYTES) * (4 + 2 * size_of::<StoredRun>())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let (flags, hash_offset) = match self.hash_form {
            HashForm::Whole => (0, 0),
            HashForm::Subtree(offset) => (FLAG_SUBTREE_HASH, offset),
        };
        let header = Header {
            birth: self.birth.0.into(),
            plain_bytes: self.plain_bytes.into(),
            stored_bytes: self.stored_bytes.into(),
            codec: self.codec as u8,
            flags,
            runs: (self.runs.len() as u16).into(),
            hash_offset: hash_offset.into(),
            hash: self.hash,
        };
        out.extend_from_slice(header.as_bytes());
        for &run in &self.runs {
            out.extend_from_slice(StoredRun::from(run).as_bytes());
        }
        out.extend(self.sums.iter().flat_map(|sum| sum.to_le_bytes()));
    }

    pub fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let header = cursor.take::<Header>()?;
        let (plain, stored) = (header.plain_bytes.get(), header.stored_bytes.get());
        let codec = match header.codec {
            0 if stored == plain => Codec::Plain,
            1 if stored < plain => Codec::Lz4,
            2 if stored < plain => Codec::Zstd,
            _ => return Err(cursor.malformed()),
        };
        let hash_form = match header.flags {
            0 => HashForm::Whole,
            FLAG_SUBTREE_HASH => HashForm::Subtree(header.hash_offset.get()),
            _ => return Err(cursor.malformed()),
        };
        cursor.require(stored > 0 && plain as usize <= MAX_RECORD_BYTES)?;
        cursor.require(hash_form.allows(plain as usize))?;
        let runs = cursor.take_many::<StoredRun>(header.runs.get().into())?;
        let sums = cursor.take_many::<U32>((stored as usize).div_ceil(SECTOR_BYTES))?;
        let pointer = Self {
            birth: Txg(header.birth.get()),
            codec,
            plain_bytes: plain,
            stored_bytes: stored,
            hash_form,
            hash: header.hash,
            runs: runs.iter().map(|run| run.decode(cursor)).collect::<Result<_>>()?,
            sums: sums.iter().map(|sum| sum.get()).collect(),
        };
        let copy_bytes = sums.len() as u64 * SECTOR;
        cursor.require([copy_bytes, 2 * copy_bytes].contains(&pointer.allocated_bytes()))?;
        Ok(pointer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Pointer {
        Pointer {
            birth: Txg(9),
            codec: Codec::Lz4,
            plain_bytes: 20_000,
            stored_bytes: 9_000,
            hash_form: HashForm::Subtree(1 << 17),
            hash: [7; 32],
            runs: [(5, 2), (40, 4)]
                .map(|(at, sectors)| Run { start: SectorAddr(at), sectors })
                .into(),
            sums: [1, 2, 3].into_iter().collect(),
        }
    }

    fn round_trip(pointer: &Pointer) -> Result<Pointer> {
        let mut bytes = Vec::new();
        pointer.encode(&mut bytes);
        assert!(bytes.len() <= Pointer::max_encoded_bytes(pointer.plain_bytes as usize));
        Pointer::decode(&mut Cursor::new(&bytes, "pointer"))
    }

    #[test]
    fn round_trips() {
        assert_eq!(round_trip(&sample()), Ok(sample()));
        assert_eq!(sample().copies(), 2);
    }

    #[test]
    fn refuses_broken_invariants() {
        let defects: [fn(&mut Pointer); 5] = [
            |pointer| pointer.runs[0].sectors = 1,
            |pointer| pointer.runs[0].start = SectorAddr(u64::MAX),
            |pointer| pointer.codec = Codec::Plain,
            |pointer| pointer.plain_bytes = 2 << 20,
            |pointer| pointer.hash_form = HashForm::Subtree(4096),
        ];
        for defect in defects {
            let mut pointer = sample();
            defect(&mut pointer);
            assert!(round_trip(&pointer).is_err());
        }
    }
}

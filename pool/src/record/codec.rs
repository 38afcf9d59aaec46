//! Turns plain bytes into stored sectors with their sums and hash, and back.

use std::cell::RefCell;
use std::sync::Arc;

use blake3::hazmat::HasherExt;
use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::pointer::{Codec, HashForm, MAX_RECORD_BYTES, Pointer};
use crate::units::{SECTOR_BYTES, Txg};

/// Not CRC32C: all sectors that end in their own CRC32C, as other filesystems' metadata blocks
/// do, share one CRC32C, so a stale version of such a sector would pass.
pub(super) fn sector_sum(sector: &[u8]) -> u32 {
    twox_hash::XxHash3_64::oneshot(sector) as u32
}

pub(super) fn sums_match(sectors: &[u8], sums: &[u32]) -> bool {
    sectors.chunks(SECTOR_BYTES).zip(sums).all(|(sector, &sum)| sector_sum(sector) == sum)
}

fn hash(plain: &[u8], form: HashForm) -> [u8; 32] {
    match form {
        HashForm::Whole => blake3::hash(plain).into(),
        HashForm::Subtree(offset) => {
            blake3::Hasher::new().set_input_offset(offset).update(plain).finalize_non_root()
        }
    }
}

/// The compressed form, if it saves a sector and an eighth. Less would not repay losing the
/// ability to read one sector of the record.
fn compress(plain: &Buffer) -> Option<Buffer> {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let sectors = plain.padded().len() / SECTOR_BYTES;
    if sectors == 1 {
        return None;
    }
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(lz4_flex::block::get_maximum_output_size(plain.len())), 0);
        let len = lz4_flex::block::compress_into(plain, scratch).ok()?;
        let worthwhile = len.div_ceil(SECTOR_BYTES) <= sectors - sectors.div_ceil(8);
        worthwhile.then(|| Buffer::copy_of(&scratch[..len]))
    })
}

/// A record ready to be written.
pub struct Encoded {
    pub(super) stored: Arc<Buffer>,
    /// Without runs or birth.
    pub(super) pointer: Pointer,
}

impl Encoded {
    /// Uses `codec` only if that pays.
    pub fn new(plain: Arc<Buffer>, codec: Codec, hash_form: HashForm) -> Self {
        assert!((1..=MAX_RECORD_BYTES).contains(&plain.len()) && hash_form.allows(plain.len()));
        let (hash, plain_bytes) = (hash(&plain, hash_form), plain.len() as u32);
        let compressed = if codec == Codec::Lz4 { compress(&plain) } else { None };
        let (codec, stored) =
            compressed.map_or((Codec::Plain, plain), |small| (codec, small.into()));
        let pointer = Pointer {
            birth: Txg(0),
            codec,
            plain_bytes,
            stored_bytes: stored.len() as u32,
            hash_form,
            hash,
            runs: SmallVec::new(),
            sums: stored.padded().chunks(SECTOR_BYTES).map(sector_sum).collect(),
        };
        Self { stored, pointer }
    }
}

/// Turns a record's stored sectors into its content, verified by its hash.
pub(super) fn decode(pointer: &Pointer, mut stored: Buffer) -> Result<Buffer> {
    stored.resize(pointer.stored_bytes as usize);
    let plain = match pointer.codec {
        Codec::Plain => stored,
        Codec::Lz4 => {
            let mut plain = Buffer::zeroed(pointer.plain_bytes as usize);
            lz4_flex::block::decompress_into(&stored, &mut plain).map_err(|_| Error::Damaged)?;
            plain
        }
    };
    if hash(&plain, pointer.hash_form) == pointer.hash { Ok(plain) } else { Err(Error::Damaged) }
}

#[cfg(test)]
mod tests {
    use blake3::hazmat::{Mode, merge_subtrees_root};

    use super::*;

    fn encode(plain: &[u8], form: HashForm) -> Encoded {
        Encoded::new(Buffer::copy_of(plain).into(), Codec::Lz4, form)
    }

    #[test]
    fn text_shrinks_noise_does_not_and_both_come_back() {
        let mut noise = vec![0; 50_000];
        fastrand::Rng::with_seed(3).fill(&mut noise);
        for (plain, codec) in [(b"cenote ".repeat(9000), Codec::Lz4), (noise, Codec::Plain)] {
            let Encoded { stored, pointer } = encode(&plain, HashForm::Whole);
            assert_eq!(pointer.codec, codec);
            assert_eq!(*decode(&pointer, (*stored).clone()).unwrap(), *plain);
            let mut rotten = (*stored).clone();
            rotten[3] ^= 1;
            assert_eq!(decode(&pointer, rotten).err(), Some(Error::Damaged));
        }
    }

    #[test]
    fn record_hashes_merge_into_the_hash_of_the_file() {
        let file: Vec<u8> = (0..11_000).map(|at| (at % 251) as u8).collect();
        let left = encode(&file[..8192], HashForm::Subtree(0)).pointer.hash;
        let right = encode(&file[8192..], HashForm::Subtree(8192)).pointer.hash;
        assert_eq!(merge_subtrees_root(&left, &right, Mode::Hash), blake3::hash(&file));
    }
}

//! Turns plain bytes into stored sectors with their sums and hash, and back.

use std::sync::Arc;

use blake3::hazmat::HasherExt;
use smallvec::SmallVec;

use super::compress::{Compression, expand};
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

impl HashForm {
    pub fn hash(self, plain: &[u8]) -> [u8; 32] {
        match self {
            Self::Whole => blake3::hash(plain).into(),
            Self::Subtree(offset) => {
                blake3::Hasher::new().set_input_offset(offset).update(plain).finalize_non_root()
            }
        }
    }
}

impl Pointer {
    /// Whether `plain` is this record's content, by its hash.
    pub fn matches(&self, plain: &[u8]) -> bool {
        self.hash_form.hash(plain) == self.hash
    }
}

/// A record ready to be written.
pub struct Encoded {
    pub(super) stored: Arc<Buffer>,
    /// Without runs or birth.
    pub(super) pointer: Pointer,
}

impl Encoded {
    /// Compresses only if that pays.
    pub fn new(plain: Arc<Buffer>, compression: Compression, hash_form: HashForm) -> Self {
        assert!((1..=MAX_RECORD_BYTES).contains(&plain.len()) && hash_form.allows(plain.len()));
        let (hash, plain_bytes) = (hash_form.hash(&plain), plain.len() as u32);
        let compressed = compression.apply(&plain);
        let (codec, stored) =
            compressed.map_or((Codec::Plain, plain), |(codec, small)| (codec, small.into()));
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
    if pointer.codec == Codec::Plain {
        stored.resize(pointer.stored_bytes as usize);
        return if pointer.matches(&stored) { Ok(stored) } else { Err(Error::Damaged) };
    }
    let mut plain = Buffer::zeroed(pointer.plain_bytes as usize);
    decode_into(pointer, &stored, &mut plain).map(|()| plain)
}

/// The same, into room for at least all of it. The rest of the room is zeroed.
pub(super) fn decode_into(pointer: &Pointer, stored: &[u8], into: &mut [u8]) -> Result<()> {
    let (plain, padding) = into.split_at_mut(pointer.plain_bytes as usize);
    padding.fill(0);
    let is_whole = expand(pointer.codec, &stored[..pointer.stored_bytes as usize], plain);
    if is_whole && pointer.matches(plain) { Ok(()) } else { Err(Error::Damaged) }
}

#[cfg(test)]
mod tests {
    use blake3::hazmat::{Mode, merge_subtrees_root};

    use super::*;

    fn encode(plain: &[u8], form: HashForm) -> Encoded {
        Encoded::new(Buffer::copy_of(plain).into(), Compression::Lz4, form)
    }

    #[test]
    fn text_shrinks_noise_does_not_and_both_come_back() {
        let mut noise = vec![0; 50_000];
        fastrand::Rng::with_seed(3).fill(&mut noise);
        let text = b"cenote ".repeat(9000);
        // Only an entropy coder finds anything to save in this.
        let digits: Vec<_> = noise.iter().map(|byte| b'0' + byte % 64).collect();
        for (plain, compression, codec) in [
            (&text, Compression::Off, Codec::Plain),
            (&text, Compression::Lz4, Codec::Lz4),
            (&text, Compression::Zstd(-5), Codec::Zstd),
            (&digits, Compression::Lz4, Codec::Plain),
            (&digits, Compression::Zstd(19), Codec::Zstd),
            (&noise, Compression::Lz4, Codec::Plain),
            (&noise, Compression::Zstd(3), Codec::Plain),
        ] {
            let Encoded { stored, pointer } =
                Encoded::new(Buffer::copy_of(plain).into(), compression, HashForm::Whole);
            assert_eq!(pointer.codec, codec);
            assert_eq!(*decode(&pointer, (*stored).clone()).unwrap(), **plain);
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

//! Compresses and expands one record.

use std::cell::RefCell;
use std::io::Write;

use zstd::bulk::{Compressor, Decompressor};

use crate::buffer::Buffer;
use crate::format::pointer::Codec;
use crate::units::SECTOR_BYTES;

/// Levels above this are slow even on data that they cannot shrink, so this one tries first.
const PROBING_LEVEL: i32 = 1;
const CHEAP_LEVELS: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Off,
    Lz4,
    /// Negative levels are zstd's fast ones.
    Zstd(i32),
}

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

fn zstd_into(plain: &[u8], level: i32, into: &mut [u8]) -> Option<usize> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(level).ok()?;
        compressor.compress_to_buffer(plain, into).ok()
    })
}

impl Compression {
    /// The compressed form, if it saves a sector and an eighth. Less would not repay losing the
    /// ability to read one sector of the record.
    pub(super) fn apply(self, plain: &Buffer) -> Option<(Codec, Buffer)> {
        let sectors = plain.padded().len() / SECTOR_BYTES;
        if sectors == 1 {
            return None;
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let room = lz4_flex::block::get_maximum_output_size(plain.len());
            scratch.resize(scratch.len().max(room), 0);
            let (codec, len) = match self {
                Self::Off => return None,
                Self::Lz4 => (Codec::Lz4, lz4_flex::block::compress_into(plain, scratch).ok()?),
                Self::Zstd(level) => {
                    let is_hopeless = level > CHEAP_LEVELS
                        && zstd_into(plain, PROBING_LEVEL, scratch)? >= plain.len();
                    (Codec::Zstd, (!is_hopeless).then(|| zstd_into(plain, level, scratch))??)
                }
            };
            let worthwhile = len.div_ceil(SECTOR_BYTES) <= sectors - sectors.div_ceil(8);
            worthwhile.then(|| (codec, Buffer::copy_of(&scratch[..len])))
        })
    }
}

/// Says whether that filled `plain`. The caller checks the result against its hash.
pub(super) fn expand(codec: Codec, stored: &[u8], plain: &mut [u8]) -> bool {
    let filled = match codec {
        Codec::Plain => (&mut *plain).write(stored).ok(),
        Codec::Lz4 => lz4_flex::block::decompress_into(stored, plain).ok(),
        Codec::Zstd => {
            DECOMPRESSOR.with_borrow_mut(|it| it.decompress_to_buffer(stored, plain).ok())
        }
    };
    filled == Some(plain.len())
}

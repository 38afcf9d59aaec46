//! Encodes records that are written together, and stops trying LZ4 on a run of noise.
//!
//! LZ4 finds out that data is random by searching it with longer and longer strides. In a small
//! record the strides stay short, and the search costs more than hashing and writing do.

use std::sync::Arc;

use super::codec::Encoded;
use super::compress::Compression;
use crate::buffer::Buffer;
use crate::format::pointer::{Codec, HashForm};

/// Samples cannot tell noise from repeats of the same noise, so these many records must have
/// failed to shrink first, and one in every `RETRY_PERIOD` is tried all the same.
const FAILURES_FIRST: u32 = 4;
const RETRY_PERIOD: u32 = 16;
const SAMPLE_BYTES: usize = 64;
const SAMPLE_SPACING_BYTES: usize = 2048;
/// A sample of noise has 57 different bytes, give or take 2. Text and numbers have far fewer.
const LEAST_VARIETY: u32 = 46;

fn looks_random(plain: &[u8]) -> bool {
    plain.rchunks_exact(SAMPLE_SPACING_BYTES).all(|part| {
        let mut seen = [0u8; 256];
        let sample = &part[SAMPLE_SPACING_BYTES - SAMPLE_BYTES..];
        sample.iter().for_each(|&byte| seen[usize::from(byte)] = 1);
        seen.iter().map(|&is_seen| u32::from(is_seen)).sum::<u32>() >= LEAST_VARIETY
    })
}

#[derive(Default)]
pub struct Series {
    /// Records in a row that were stored as they came.
    failures: u32,
}

impl Series {
    pub fn encode(&mut self, plain: Arc<Buffer>, wanted: Compression, form: HashForm) -> Encoded {
        let is_hopeless = wanted == Compression::Lz4
            && self.failures >= FAILURES_FIRST
            && !self.failures.is_multiple_of(RETRY_PERIOD)
            && looks_random(&plain);
        let encoded =
            Encoded::new(plain, if is_hopeless { Compression::Off } else { wanted }, form);
        self.failures = if encoded.pointer.codec == Codec::Plain { self.failures + 1 } else { 0 };
        encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_noise_hides_nothing_that_looks_compressible_and_little_that_does_not() {
        let (mut series, mut random) = (Series::default(), fastrand::Rng::with_seed(1));
        let mut noise =
            |len| std::iter::repeat_with(|| random.u8(..)).take(len).collect::<Vec<_>>();
        let mut shrinks = |plain: &[u8]| {
            let plain = Buffer::copy_of(plain).into();
            series.encode(plain, Compression::Lz4, HashForm::Whole).pointer.codec != Codec::Plain
        };
        let half_zeros = [noise(8192), vec![0; 8192]].concat();
        for compressible in [half_zeros, b"cenote ".repeat(2000)] {
            assert!((0..FAILURES_FIRST + 1).all(|_| !shrinks(&noise(16384))));
            assert!(shrinks(&compressible));
        }
        assert!((0..FAILURES_FIRST).all(|_| !shrinks(&noise(16384))));
        let repeats = noise(200).repeat(80);
        let missed = (0..100).filter(|_| !shrinks(&repeats)).count();
        assert_eq!(missed as u32, RETRY_PERIOD - FAILURES_FIRST);
    }
}

//! Test bytes, and damage made of them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Incompressible bytes that depend only on the seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Replaces a range of a file or device with noise.
pub fn overwrite(path: &Path, range: Range<u64>) {
    let file = File::options().write(true).open(path).expect("the device can be opened");
    let bytes = noise(range.start, (range.end - range.start) as usize);
    file.write_all_at(&bytes, range.start).expect("the device can be written");
}

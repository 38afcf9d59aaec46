//! What the disk does with no filesystem of ours in the way: direct I/O on the images.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use rustix::fs::OFlags;

use crate::files::share_out;
use crate::options::MIB;
use crate::process::check_interrupt;

const ALIGNMENT_BYTES: usize = 4096;
/// Each has 1 MiB in flight, which together keeps the disk's queue full.
const THREADS: u64 = 8;

fn open(image: &Path) -> Result<File> {
    let direct = OFlags::DIRECT.bits().cast_signed();
    Ok(File::options().read(true).write(true).custom_flags(direct).open(image)?)
}

fn each_mebibyte(
    count: u64,
    work: impl Fn(u64, &mut [u8]) -> std::io::Result<()> + Sync,
) -> Result<()> {
    share_out(count, THREADS, |mut share| {
        let mut memory = vec![0; MIB as usize + ALIGNMENT_BYTES];
        let start = memory.as_ptr().align_offset(ALIGNMENT_BYTES);
        share.try_for_each(|number| {
            check_interrupt()?;
            Ok(work(number * MIB, &mut memory[start..][..MIB as usize])?)
        })
    })
}

/// Reads the start of both images, as a scrub reads both copies.
pub fn read_both(first: &Path, second: &Path, mebibytes: u64) -> Result<()> {
    let images = [open(first)?, open(second)?];
    each_mebibyte(mebibytes, |at, buffer| {
        images.iter().try_for_each(|image| image.read_exact_at(buffer, at))
    })
}

/// Copies the start of one image to the other and flushes it, as a resilver does.
pub fn copy(from: &Path, to: &Path, mebibytes: u64) -> Result<()> {
    let (from, to) = (open(from)?, open(to)?);
    each_mebibyte(mebibytes, |at, buffer| {
        from.read_exact_at(buffer, at).and_then(|()| to.write_all_at(buffer, at))
    })?;
    Ok(to.sync_data()?)
}

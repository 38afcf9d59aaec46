//! What the disk does with no filesystem of ours in the way: direct I/O on the images.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use memmap2::{Advice, MmapMut};
use rustix::fs::OFlags;

use crate::files::share_out;
use crate::options::MIB;
use crate::process::check_interrupt;

const HUGE_PAGE_BYTES: u64 = 2 * MIB;
/// Each has 1 MiB in flight, which together keeps the disk's queue full.
const THREADS: u64 = 8;

fn open(image: &Path) -> Result<File> {
    let direct = OFlags::DIRECT.bits().cast_signed();
    Ok(File::options().read(true).write(true).custom_flags(direct).open(image)?)
}

/// `work` gets the number of each transfer, and a buffer for it.
fn each_transfer(
    (count, bytes): (u64, u64),
    threads: u64,
    work: impl Fn(u64, &mut [u8]) -> std::io::Result<()> + Sync,
) -> Result<()> {
    share_out(count, threads, |mut share| {
        // Huge pages, as Cenote's own buffers have, let the disk move the most.
        let mut memory = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE_BYTES) as usize)?;
        let _ = memory.advise(Advice::HugePage);
        share.try_for_each(|number| {
            check_interrupt()?;
            Ok(work(number, &mut memory[..bytes as usize])?)
        })
    })
}

/// Reads each of these pieces of a mirror once, from either image.
pub fn read_pieces(
    images: &[PathBuf],
    order: &[u64],
    piece_bytes: u64,
    threads: u64,
) -> Result<()> {
    let images = [open(&images[0])?, open(&images[1])?];
    each_transfer((order.len() as u64, piece_bytes), threads, |number, buffer| {
        let piece = order[number as usize];
        images[piece as usize % 2].read_exact_at(buffer, piece * piece_bytes)
    })
}

/// Reads the start of both images, as a scrub reads both copies.
pub fn read_both(first: &Path, second: &Path, mebibytes: u64) -> Result<()> {
    let images = [open(first)?, open(second)?];
    each_transfer((mebibytes, MIB), THREADS, |number, buffer| {
        let at = number * MIB;
        images.iter().try_for_each(|image| image.read_exact_at(buffer, at))
    })
}

/// Copies the start of one image to the other and flushes it, as a resilver does.
pub fn copy(from: &Path, to: &Path, mebibytes: u64) -> Result<()> {
    let (from, to) = (open(from)?, open(to)?);
    each_transfer((mebibytes, MIB), THREADS, |number, buffer| {
        let at = number * MIB;
        from.read_exact_at(buffer, at).and_then(|()| to.write_all_at(buffer, at))
    })?;
    Ok(to.sync_data()?)
}

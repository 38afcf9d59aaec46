//! Tells a block device, or the filesystem under an image file, that some bytes are not needed.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use rustix::fs::FallocateFlags;
use rustix::ioctl::{Opcode, Setter, opcode};

/// From `linux/fs.h`.
const BLKDISCARD: Opcode = opcode::none(0x12, 119);

pub(super) fn discard(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    if file.metadata()?.is_file() {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        return Ok(rustix::fs::fallocate(file, punch, offset, bytes)?);
    }
    // SAFETY: this request reads a start and a length, two `u64`, through its pointer, and writes
    // no memory.
    Ok(unsafe { rustix::ioctl::ioctl(file, Setter::<BLKDISCARD, [u64; 2]>::new([offset, bytes])) }?)
}

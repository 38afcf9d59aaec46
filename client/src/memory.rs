//! Mapped memory, most of it shared with another process.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{NonNull, null_mut, slice_from_raw_parts_mut};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Starts as zeros, on a page boundary. Pages cost nothing until they are used.
pub struct Memory {
    start: NonNull<u8>,
    len: usize,
    /// A shared one has slack around it, so that it starts where a huge page could.
    mapping: NonNull<[u8]>,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: the safe methods only copy bytes, which other processes can do at any time anyway.
unsafe impl Sync for Memory {}

impl Memory {
    /// With the file to hand over. Its size is sealed, so that no holder can make another fault.
    pub fn shared(len: usize) -> io::Result<(Self, OwnedFd)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create("cenote-client", flags)?;
        rustix::fs::ftruncate(&file, len as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file, len)?, file))
    }

    pub(crate) fn map(file: impl AsFd, len: usize) -> io::Result<Self> {
        let mut memory = Self::private(len + HUGE_PAGE_BYTES)?;
        let skipped = memory.start.align_offset(HUGE_PAGE_BYTES);
        let (start, flags) =
            (memory.part(skipped..skipped + len), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: this replaces only part of the mapping just made, which nothing uses.
        unsafe { rustix::mm::mmap(start.cast(), len, ACCESS, flags, file, 0) }?;
        (memory.start, memory.len) = (NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, len);
        Ok(memory)
    }

    /// Backs the huge page at `at`, which nothing has used yet, with contiguous memory if the kernel
    /// can. A device then takes a read as one piece, and not as one for each page.
    pub(crate) fn make_contiguous(&self, at: usize) {
        // The kernel passes over a range that is all hole.
        self.copy_in(at, &[0]);
        let start = self.part(at..at + HUGE_PAGE_BYTES).cast();
        // SAFETY: this advice changes no content.
        unsafe { libc::madvise(start, HUGE_PAGE_BYTES, libc::MADV_COLLAPSE) };
    }

    pub(crate) fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start =
            unsafe { rustix::mm::mmap_anonymous(null_mut(), len, ACCESS, MapFlags::PRIVATE) }?;
        // SAFETY: this advice changes no content. Without it, filling is only slower.
        let _ = unsafe { rustix::mm::madvise(start, len, Advice::LinuxHugepage) };
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self { start, len, mapping: NonNull::slice_from_raw_parts(start, len) })
    }

    /// Panics unless the range is inside.
    pub(crate) fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len, "a range inside the memory");
        slice_from_raw_parts_mut(self.start.as_ptr().wrapping_add(range.start), range.len())
    }

    pub fn copy_out(&self, at: usize, into: &mut [u8]) {
        let from = self.part(at..at + into.len());
        // SAFETY: both are valid for that length, and any bytes are valid values.
        unsafe { into.as_mut_ptr().copy_from(from.cast(), into.len()) }
    }

    pub fn copy_in(&self, at: usize, from: &[u8]) {
        let into = self.part(at..at + from.len());
        // SAFETY: as in `copy_out`. Memory that has been lent as a slice is never also public.
        unsafe { into.cast::<u8>().copy_from(from.as_ptr(), from.len()) }
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the borrow is exclusive in this process.
        unsafe { &mut *self.part(0..self.len) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is one whole mapping, and nothing borrows it. A failure only leaks it.
        let _ = unsafe { rustix::mm::munmap(self.mapping.as_ptr().cast(), self.mapping.len()) };
    }
}

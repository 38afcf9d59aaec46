//! mimalloc, except for the largest blocks.
//!
//! Each FUSE thread has a zeroed 16 MiB buffer and touches little of it. mimalloc would clear a
//! reused block and back it with huge pages, at over 30 MiB for each idle mount. A fresh mapping
//! costs nothing until it is used.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use mimalloc::MiMalloc;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const LARGE_BYTES: usize = 16 << 20;
const MIN_PAGE_BYTES: usize = 4096;

pub struct Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE_BYTES && layout.align() <= MIN_PAGE_BYTES
}

fn map_zeros(layout: Layout) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no memory in use is replaced.
    unsafe { mmap_anonymous(null_mut(), layout.size(), access, MapFlags::PRIVATE) }
        .map_or(null_mut(), <*mut _>::cast)
}

// SAFETY: a block's layout alone says where it comes from, and callers free it with that layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on unchanged.
        if is_mapped(layout) { map_zeros(layout) } else { unsafe { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on unchanged.
        if is_mapped(layout) { map_zeros(layout) } else { unsafe { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_mapped(layout) {
            // SAFETY: the block is one whole mapping, which its owner has given up. A failure
            // only leaks it.
            let _ = unsafe { munmap(block.cast(), layout.size()) };
        } else {
            // SAFETY: the block came from mimalloc.
            unsafe { MiMalloc.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a valid layout. mimalloc gets only
        // its own block. Otherwise the two blocks are distinct, and both hold the bytes copied.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            if !is_mapped(layout) && !is_mapped(new_layout) {
                return MiMalloc.realloc(block, layout, new_size);
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_survives_moves_between_the_allocators() {
        let mut bytes = b"kept".to_vec();
        for capacity in [LARGE_BYTES - 1, LARGE_BYTES, 2 * LARGE_BYTES, 4] {
            bytes.reserve_exact(capacity - bytes.len());
            bytes.shrink_to(capacity);
            assert_eq!((&bytes[..], bytes.capacity()), (&b"kept"[..], capacity));
        }
    }
}

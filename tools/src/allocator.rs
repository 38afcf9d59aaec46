//! mimalloc on small pages, except for the devices' buffers and the largest blocks.
//!
//! A device moves contiguous memory up to twice as fast as scattered pages, so large buffers for
//! direct I/O come from an arena of huge pages while it has room. For all else huge pages cost more
//! than they gain.
//!
//! Each FUSE thread has a zeroed 16 MiB buffer and touches little of it. mimalloc would clear a
//! reused block and back it with huge pages, at over 30 MiB for each idle mount. A fresh mapping
//! costs nothing until it is used.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use mimalloc::{Arena, ExternalMemory, Heap, MiMalloc};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

const LARGE_BYTES: usize = 16 << 20;
const MIN_PAGE_BYTES: usize = 4096;

const MIN_BUFFER_BYTES: usize = 96 << 10;
/// mimalloc would keep smaller blocks in pages of 4 MiB for each size and thread.
const MIN_ARENA_BLOCK_BYTES: usize = (512 << 10) + 1;
/// What has been used of it is never given back, since that would split its pages.
const ARENA_BYTES: usize = 64 << 20;
/// From Linux 6.18 on. With an older kernel, huge pages stay off as mimalloc left them.
const THP_EXCEPT_ADVISED: libc::c_ulong = 2;

static BUFFERS: LazyLock<Option<Heap>> = LazyLock::new(|| {
    let (on, none): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: this changes only which pages the kernel chooses.
    if unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, THP_EXCEPT_ADVISED, none, none) } != 0 {
        return None;
    }
    let mapped = NonNull::new(map_zeros(ARENA_BYTES + Arena::min_alignment()))?;
    let kind = ExternalMemory {
        exclusive: true,
        committed: true,
        zeroed: true,
        pinned: true,
        numa_node: None,
    };
    // SAFETY: the range lies within a new mapping of zeros, which is never unmapped.
    let arena = unsafe {
        let start = mapped.add(mapped.align_offset(Arena::min_alignment()));
        madvise(start.as_ptr().cast(), ARENA_BYTES, Advice::LinuxHugepage).ok()?;
        Arena::from_external_memory(NonNull::slice_from_raw_parts(start, ARENA_BYTES), kind)
    };
    Heap::try_new_in_arena(arena?)
});

pub struct Allocator;

fn is_buffer(layout: Layout) -> bool {
    layout.align() == MIN_PAGE_BYTES && (MIN_BUFFER_BYTES..LARGE_BYTES).contains(&layout.size())
}

fn from_arena(layout: Layout) -> Option<*mut u8> {
    let heap = is_buffer(layout).then(|| BUFFERS.as_ref())??;
    let block = Layout::from_size_align(layout.size().max(MIN_ARENA_BLOCK_BYTES), layout.align());
    Some(heap.alloc(block.ok()?)).filter(|block| !block.is_null())
}

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE_BYTES && layout.align() <= MIN_PAGE_BYTES
}

fn map_zeros(bytes: usize) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no memory in use is replaced.
    unsafe { mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE) }
        .map_or(null_mut(), <*mut _>::cast)
}

// SAFETY: a block's layout alone says whether it is mimalloc's, and callers free it with that layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout) {
            return map_zeros(layout.size());
        }
        // SAFETY: the caller's promises are passed on unchanged.
        from_arena(layout).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout) {
            return map_zeros(layout.size());
        }
        // SAFETY: the caller's promises are passed on unchanged.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_mapped(layout) {
            // SAFETY: the block is one whole mapping, which its owner has given up. A failure
            // only leaks it.
            let _ = unsafe { munmap(block.cast(), layout.size()) };
        } else {
            // SAFETY: the block came from one of mimalloc's heaps, and is at least this large.
            unsafe { MiMalloc.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a valid layout. mimalloc gets only
        // its own block. Otherwise the two blocks are distinct, and both hold the bytes copied.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            if !is_mapped(layout) && !is_mapped(new_layout) && !is_buffer(new_layout) {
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

    #[test]
    fn buffers_keep_their_content_as_they_grow_and_overflow_the_arena() {
        let grown = |fill| {
            let mut buffer = cenote_pool::Buffer::default();
            (0..256).for_each(|page| buffer.write_at(page * 4096, &[fill; 4096]));
            buffer
        };
        let all: Vec<_> = (0..2 * (ARENA_BYTES >> 20) as u8).map(grown).collect();
        assert!(all.iter().zip(0..).all(|(buffer, fill)| **buffer == *vec![fill; 1 << 20]));
    }
}

//! Memory in whole pages, which goes back to the system soon after its last use.
//!
//! A prefetched file moves on to the page cache, in no particular order. An allocator keeps a page
//! until its neighbours are free too, so a dataset would end up in memory twice.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::{self, null_mut};
use std::slice;

use parking_lot::Mutex;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::param::page_size;

/// Address space is mapped in these, and never unmapped.
const TRACT_BYTES: usize = 32 << 20;
/// A prefetch that follows on the heels of its reader reuses this much, without page faults.
const KEPT_BYTES: usize = 4 << 20;
/// Blocks go back together, because each call interrupts the cores that run the other threads.
const BATCH_BLOCKS: usize = 128;
/// Names the calling thread in place of a descriptor.
const PIDFD_SELF: libc::c_int = -10_000;

static STOCK: Mutex<Stock> = Mutex::new(Stock::new());

/// The addresses of the blocks of one size that nobody owns.
#[derive(Default)]
struct Free {
    resident: Vec<usize>,
    returned: Vec<usize>,
}

struct Stock {
    /// By their number of pages.
    free: Vec<Free>,
    resident_bytes: usize,
    /// What is left of the latest tract.
    next: usize,
    end: usize,
}

impl Stock {
    const fn new() -> Self {
        Self { free: Vec::new(), resident_bytes: 0, next: 0, end: 0 }
    }

    fn free(&mut self, bytes: usize) -> &mut Free {
        let pages = bytes / page_size();
        self.free.resize_with(self.free.len().max(pages + 1), Free::default);
        &mut self.free[pages]
    }

    fn take(&mut self, bytes: usize) -> Option<usize> {
        if let Some(start) = self.free(bytes).resident.pop() {
            self.resident_bytes -= bytes;
            return Some(start);
        }
        self.free(bytes).returned.pop().or_else(|| self.cut(bytes))
    }

    fn cut(&mut self, bytes: usize) -> Option<usize> {
        if self.end - self.next < bytes {
            let (len, access) = (bytes.max(TRACT_BYTES), ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: the kernel chooses the address, so no memory in use is replaced. The advice
            // only keeps out huge pages, which could not be returned in parts.
            self.next = unsafe {
                let tract = mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE).ok()?;
                let _ = madvise(tract, len, Advice::LinuxNoHugepage);
                tract.expose_provenance()
            };
            self.end = self.next + len;
        }
        self.next += bytes;
        Some(self.next - bytes)
    }

    /// Takes a block, and hands out those that should now go back to the system.
    fn put(&mut self, start: usize, bytes: usize) -> Vec<libc::iovec> {
        self.free(bytes).resident.push(start);
        self.resident_bytes += bytes;
        let mut surplus = Vec::new();
        if self.resident_bytes > KEPT_BYTES {
            let sizes = self.free.iter_mut().enumerate();
            let blocks = sizes.flat_map(|(pages, free)| {
                std::iter::from_fn(move || free.resident.pop()).map(move |start| libc::iovec {
                    iov_base: ptr::with_exposed_provenance_mut(start),
                    iov_len: pages * page_size(),
                })
            });
            surplus.extend(blocks.take(BATCH_BLOCKS));
            self.resident_bytes -= surplus.iter().map(|block| block.iov_len).sum::<usize>();
        }
        surplus
    }
}

/// # Safety
///
/// Nobody may own the blocks, or be able to take them meanwhile.
unsafe fn give_back(blocks: &[libc::iovec]) {
    let (list, count, advice) = (blocks.as_ptr(), blocks.len(), libc::MADV_DONTNEED);
    let bytes: usize = blocks.iter().map(|block| block.iov_len).sum();
    // SAFETY: the blocks stay mapped, and only their content is lost.
    unsafe {
        let done = libc::syscall(libc::SYS_process_madvise, PIDFD_SELF, list, count, advice, 0);
        // Before Linux 6.15, and in most containers.
        if usize::try_from(done) != Ok(bytes) {
            for block in blocks {
                let _ = madvise(block.iov_base, block.iov_len, Advice::LinuxDontNeed);
            }
        }
    }
}

/// Bytes that start on a page, and share no page with any others.
pub struct Pages {
    start: usize,
    len: usize,
    memory_bytes: usize,
}

impl Pages {
    /// They hold zeros, or what an earlier owner left.
    pub(crate) fn new(len: usize) -> Option<Self> {
        let memory_bytes = Self::memory_for(len);
        Some(Self { start: STOCK.lock().take(memory_bytes)?, len, memory_bytes })
    }

    pub(crate) fn memory_for(len: usize) -> usize {
        len.max(1).next_multiple_of(page_size())
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block is mapped for good, and is this value's alone.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.len) }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.start), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let surplus = STOCK.lock().put(self.start, self.memory_bytes);
        if !surplus.is_empty() {
            // SAFETY: their owners have gone, and the stock does not list them until afterwards.
            unsafe { give_back(&surplus) };
            let mut stock = STOCK.lock();
            for block in surplus {
                stock.free(block.iov_len).returned.push(block.iov_base.addr());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_their_bytes_while_others_come_and_go() {
        let owner = |seed| {
            let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::new());
            for round in 0..12_000 {
                // Long runs of each, so that memory is both reused and returned.
                if round / 1500 % 2 == 0 {
                    let (mut pages, fill) =
                        (Pages::new(random.usize(1..20_000)).unwrap(), random.u8(1..));
                    pages.fill(fill);
                    held.push((pages, fill));
                } else {
                    let (pages, fill) = held.swap_remove(random.usize(..held.len()));
                    assert!(*pages == *vec![fill; pages.len()]);
                }
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || owner(seed)))));
    }
}

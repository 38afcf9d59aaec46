//! Watches allocations: to measure a thread's memory, and as points where a scheduler may switch
//! threads.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static HELD_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static ON_ALLOCATION: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// What this thread has allocated, less what it has freed.
pub fn held_bytes() -> isize {
    HELD_BYTES.get()
}

/// The most that [`held_bytes`] has been since this was last called.
pub fn take_peak_bytes() -> isize {
    PEAK_BYTES.replace(HELD_BYTES.get())
}

/// How many times this thread has allocated.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

/// Calls `hook`, which must not panic, whenever this thread allocates or frees.
pub fn set_hook(hook: Option<fn()>) {
    ON_ALLOCATION.set(hook);
}

/// Runs `action` without the hook, so that it may allocate while it holds the hook's locks.
pub fn unhooked(action: impl FnOnce()) {
    let hook = ON_ALLOCATION.take();
    action();
    ON_ALLOCATION.set(hook);
}

fn note(change_bytes: isize) {
    HELD_BYTES.set(HELD_BYTES.get() + change_bytes);
    PEAK_BYTES.set(PEAK_BYTES.get().max(HELD_BYTES.get()));
    if let Some(hook) = ON_ALLOCATION.get() {
        unhooked(hook);
    }
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call goes to the system allocator unchanged, and `note` does not unwind.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        note(layout.size() as isize);
        // SAFETY: the caller's guarantees are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

//! Notices `fork`, after which two processes hold one connection and its memory.

use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

static FORKS: AtomicU64 = AtomicU64::new(0);
static GENERATION: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, SeqCst);
}

extern "C" fn enter_child() {
    GENERATION.fetch_add(1, SeqCst);
}

#[allow(unsafe_code)]
pub fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers only change atomics, which is allowed around a fork.
        let error =
            unsafe { libc::pthread_atfork(Some(count_fork), Some(count_fork), Some(enter_child)) };
        assert_eq!(error, 0, "there is memory for a fork handler");
    });
}

/// Rises before each fork, for both sides. It rises again after, for what other threads of the
/// parent made in between.
pub fn count() -> u64 {
    FORKS.load(SeqCst)
}

/// Differs between a process and each of its ancestors.
pub fn generation() -> u64 {
    GENERATION.load(SeqCst)
}

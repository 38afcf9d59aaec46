//! Runs system calls that may wait for one of this process's own mounts.
//!
//! The kernel fails a mount's requests only when the last descriptor of its connection closes,
//! and some waits for a reply ignore even SIGKILL. A killed daemon with one thread in such a wait
//! would keep its descriptors, its devices and its hung mounts for ever. A thread that has given
//! up its share of the descriptors cannot do that.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Barrier};
use std::{panic, thread};

const FIRST_AFTER_STDERR: u32 = 3;

/// Runs `call` on a thread whose only descriptors are the standard three and `keep`.
/// `call` must use no other descriptor opened outside it, and must return none.
pub fn isolated<T: Send>(
    keep: Option<BorrowedFd<'_>>,
    call: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || {
            keep_only(keep.map_or(0, |fd| fd.as_raw_fd().unsigned_abs()));
            call()
        })?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// A descriptor whose last copy belongs to an isolated thread, which ends when this is dropped.
pub struct Isolate(Arc<Barrier>);

impl Isolate {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let (kept, meeting) = (descriptor.as_raw_fd().unsigned_abs(), Arc::new(Barrier::new(2)));
        let theirs = meeting.clone();
        thread::Builder::new().spawn(move || {
            keep_only(kept);
            theirs.wait();
            theirs.wait();
        })?;
        meeting.wait();
        Ok(Self(meeting))
    }
}

impl Drop for Isolate {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// Closes a descriptor that may be the last hold on a mount, without waiting for that to end.
pub fn close_isolated(descriptor: OwnedFd) {
    drop(Isolate::new(descriptor));
}

fn keep_only(kept: u32) {
    close_for_this_thread(FIRST_AFTER_STDERR.max(kept + 1), u32::MAX);
    if kept > FIRST_AFTER_STDERR {
        close_for_this_thread(FIRST_AFTER_STDERR, kept - 1);
    }
}

/// Before Linux 5.9 this fails and changes nothing, which only forgoes the protection.
fn close_for_this_thread(first: u32, last: u32) {
    // SAFETY: the flag first gives this thread a table of its own, so no descriptor that another
    // thread owns is closed, and this thread uses none of those that it closes.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) };
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn only_the_kept_descriptor_is_shared_and_the_caller_loses_none() {
        let files = [(); 3].map(|()| File::open("/dev/null").unwrap());
        let open = || {
            let path = |file: &File| format!("/proc/thread-self/fd/{}", file.as_raw_fd());
            files.each_ref().map(|file| fs::read_link(path(file)).is_ok())
        };
        assert_eq!(isolated(Some(files[1].as_fd()), || Ok(open())).unwrap(), [false, true, false]);
        assert_eq!(open(), [true; 3]);
    }
}

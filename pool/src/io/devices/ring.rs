//! Requests through io_uring, with one ring for each thread.
//!
//! The kernel uses a request's buffers from when it takes the entry until it posts the
//! completion. So nothing here returns or unwinds while an entry is with the kernel, and between
//! calls a thread's ring is empty.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use smallvec::SmallVec;

use super::{Slots, device};
use crate::io::{Operation, Request};

/// The most requests a thread has in flight. The completion queue is twice as long, so it never
/// overflows.
pub(super) const DEPTH: usize = 128;
/// How long to wait before asking a kernel that is short of memory again.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(1);
/// A thread times one batch of each kind in this long. Seeing each completion as it comes costs a
/// wake-up.
const TIMING_INTERVAL: Duration = Duration::from_millis(20);

thread_local! {
    static LAST_TIMED: Cell<[Option<Instant>; 4]> = const { Cell::new([None; 4]) };
    /// `None` in a thread that was refused a ring, or whose ring failed.
    static RING: Cell<Option<Box<IoUring>>> = Cell::new(create().map(Box::new).ok());
}

pub(super) fn create() -> io::Result<IoUring> {
    // From Linux 6.1 completions can wait for this thread to ask, instead of interrupting it.
    let deferred =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(DEPTH as u32);
    let ring = deferred.or_else(|_| IoUring::new(DEPTH as u32))?;
    // A seccomp filter may allow making a ring and refuse entering it.
    ring.submit()?;
    Ok(ring)
}

/// Takes this thread's ring, if it has one. It is lost unless it is put back.
fn take() -> Option<Box<IoUring>> {
    RING.try_with(Cell::take).ok().flatten()
}

/// Keeps this thread's batches from being timed, however slowly a test runs.
#[cfg(test)]
pub(super) fn postpone_timing() {
    LAST_TIMED.set([Some(Instant::now() + Duration::from_secs(3600)); 4]);
}

pub(super) fn is_available() -> bool {
    take().map(|ring| RING.set(Some(ring))).is_some()
}

/// Returns the results of the first so many requests: all of them, unless this thread has no
/// working ring. The others have not been attempted.
pub(super) fn submit(devices: &Slots, requests: &mut [Request<'_>]) -> Vec<io::Result<usize>> {
    let Some(mut ring) = take() else { return Vec::new() };
    let results = drive(&mut ring, devices, requests, IoUring::submit_and_wait);
    if results.len() == requests.len() {
        RING.set(Some(ring));
    }
    results
}

/// `enter` submits what is queued and waits for a number of completions. If fewer results than
/// requests come back, the ring still holds stale entries and must never be entered again.
pub(super) fn drive(
    ring: &mut IoUring,
    devices: &Slots,
    requests: &mut [Request<'_>],
    mut enter: impl FnMut(&IoUring, usize) -> io::Result<usize>,
) -> Vec<io::Result<usize>> {
    // Everything that can panic happens before the first entry is queued.
    let entries: SmallVec<[squeue::Entry; 8]> = (requests.iter_mut().zip(0..))
        .map(|(request, index)| entry(devices, request).user_data(index))
        .collect();
    let mut results: Vec<io::Result<usize>> = entries.iter().map(|_| Ok(0)).collect();
    let (mut queued, mut completed, started) = (0, 0, Instant::now());
    let mut last_timed = LAST_TIMED.get();
    let last = &mut last_timed[match requests.first().map(|request| &request.operation) {
        Some(Operation::Write(..)) => 1,
        Some(Operation::Flush) => 2,
        Some(Operation::Discard(..)) => 3,
        _ => 0,
    }];
    let is_timed = entries.len() <= DEPTH
        && last.is_none_or(|last| started.duration_since(last) >= TIMING_INTERVAL);
    let mut latencies = vec![None; if is_timed { entries.len() } else { 0 }];
    if is_timed {
        *last = Some(started);
        LAST_TIMED.set(last_timed);
    }
    while completed < entries.len() {
        let limit = entries.len().min(completed + DEPTH);
        // SAFETY: the files and buffers are borrowed for this whole call, which ends only when
        // every entry the kernel took has completed.
        if unsafe { ring.submission().push_multiple(&entries[queued..limit]) }.is_ok() {
            queued = limit;
        }
        // A long batch is topped up when half of the ring has drained, to keep the devices busy.
        let awaited = if queued < entries.len() { DEPTH / 2 } else { queued - completed };
        let outcome = enter(ring, if is_timed { 1 } else { awaited });
        for completion in ring.completion() {
            let result = completion.result();
            results[completion.user_data() as usize] =
                usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
            if let Some(latency) = latencies.get_mut(completion.user_data() as usize) {
                *latency = Some(started.elapsed());
            }
            completed += 1;
        }
        let Err(error) = outcome else { continue };
        // The kernel takes entries in order, so those it has taken are a prefix of the batch.
        let taken = queued - ring.submission().len();
        match error.kind() {
            ErrorKind::Interrupted => {}
            _ if completed == taken => {
                results.truncate(taken);
                break;
            }
            ErrorKind::WouldBlock | ErrorKind::ResourceBusy | ErrorKind::OutOfMemory => {
                std::thread::sleep(SHORTAGE_PAUSE);
            }
            _ => {
                // Returning would free memory that a device may still write to. A crash is safe.
                tracing::error!("cannot wait for device transfers in flight: {error}");
                std::process::abort();
            }
        }
    }
    requests.iter_mut().zip(latencies).for_each(|(request, latency)| request.latency = latency);
    results
}

fn entry(devices: &Slots, request: &mut Request<'_>) -> squeue::Entry {
    // The kernel fails a request to a slot that has been closed.
    let file = Fd(device(devices, request.device).map_or(-1, |device| device.file.as_raw_fd()));
    // The standard library guarantees that its I/O slices are laid out as `iovec`.
    match &mut request.operation {
        Operation::Read(at, buffers) => {
            let (vectors, count) = (buffers.as_mut_ptr().cast_const(), buffers.len() as u32);
            opcode::Readv::new(file, vectors.cast(), count).offset(at.0).build()
        }
        Operation::Write(at, buffers) => {
            let (vectors, count) = (buffers.as_ptr(), buffers.len() as u32);
            opcode::Writev::new(file, vectors.cast(), count).offset(at.0).build()
        }
        Operation::Flush => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
        Operation::Discard(..) => unreachable!("a batch with discards does not use the ring"),
    }
}

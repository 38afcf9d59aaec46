//! Carries out requests that were waiting together, so that they share device I/O and one flush.

use std::ops::Range;

use cenote_engine::{Error, PoolError};
use rustix::io::Errno;

use crate::disk::Disk;

pub enum Action<'a> {
    Read(u64, &'a mut [u8]),
    Write(u64, &'a [u8]),
    Discard(Range<u64>),
    Nothing,
}

pub struct Job<'a> {
    pub action: Action<'a>,
    /// It ends with a flush. A plain flush is this with no action.
    pub durable: bool,
    pub outcome: Result<(), Errno>,
}

impl<'a> Job<'a> {
    pub fn new(action: Action<'a>, durable: bool) -> Self {
        Self { action, durable, outcome: Ok(()) }
    }

    pub fn refused(errno: Errno) -> Self {
        Self { action: Action::Nothing, durable: false, outcome: Err(errno) }
    }
}

pub fn errno(error: Error) -> Errno {
    match error {
        Error::ReadOnly | Error::Pool(PoolError::ReadOnly) => Errno::PERM,
        Error::QuotaExceeded | Error::Pool(PoolError::NoSpace) => Errno::NOSPC,
        Error::Invalid => Errno::INVAL,
        _ => Errno::IO,
    }
}

/// Changes apply in their order. Reads follow them all, as a disk may order what is in flight.
pub fn execute(disk: &dyn Disk, jobs: &mut [Job<'_>]) {
    for run in jobs.split_inclusive_mut(|job| matches!(job.action, Action::Discard(_))) {
        write_all(disk, run);
        if let Some(Job { action: Action::Discard(bytes), outcome, .. }) = run.last_mut() {
            *outcome = disk.discard(bytes.clone()).map_err(errno);
        }
    }
    read_all(disk, jobs);
    let mut flushed = None;
    for job in jobs.iter_mut().filter(|job| job.durable && job.outcome.is_ok()) {
        job.outcome = *flushed.get_or_insert_with(|| disk.flush().map_err(errno));
    }
}

fn write_all(disk: &dyn Disk, jobs: &mut [Job<'_>]) {
    let writes = jobs.iter_mut().filter_map(|job| match job.action {
        Action::Write(offset, data) => Some(((offset, data), &mut job.outcome)),
        _ => None,
    });
    let (writes, outcomes): (Vec<_>, Vec<_>) = writes.unzip();
    if !writes.is_empty() {
        record(outcomes, disk.write(&writes));
    }
}

fn read_all(disk: &dyn Disk, jobs: &mut [Job<'_>]) {
    let reads = jobs.iter_mut().filter_map(|job| match &mut job.action {
        Action::Read(offset, into) => Some(((*offset, &mut **into), &mut job.outcome)),
        _ => None,
    });
    let (mut reads, outcomes): (Vec<_>, Vec<_>) = reads.unzip();
    if !reads.is_empty() {
        record(outcomes, disk.read(&mut reads));
    }
}

fn record(outcomes: Vec<&mut Result<(), Errno>>, results: Vec<Result<(), Error>>) {
    assert_eq!(outcomes.len(), results.len(), "each request has a result");
    for (outcome, result) in outcomes.into_iter().zip(results) {
        *outcome = result.map_err(errno);
    }
}

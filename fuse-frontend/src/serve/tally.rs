//! Counts a mount's requests by kind, and times a sample of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// A prime, so that the sample does not fall in step with a program's pattern of requests.
const TIMED_ONE_IN: u64 = 17;

#[derive(Clone, Copy)]
pub enum Kind {
    Lookup,
    Forget,
    GetAttr,
    SetAttr,
    List,
    Create,
    Remove,
    Rename,
    Read,
    Write,
    Sync,
    Xattr,
    Other,
}

/// In the order of [`Kind`].
const NAMES: [&str; Kind::Other as usize + 1] = [
    "lookup", "forget", "getattr", "setattr", "list", "create", "remove", "rename", "read",
    "write", "sync", "xattr", "other",
];

/// The requests of one kind since the mount was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub kind: String,
    pub count: u64,
    /// How many were timed, from their arrival in the daemon to their reply.
    pub timed: u64,
    pub timed_nanoseconds: u64,
}

#[derive(Default)]
struct Counter {
    count: AtomicU64,
    timed: AtomicU64,
    timed_nanoseconds: AtomicU64,
}

#[derive(Default)]
pub struct Tally([Counter; NAMES.len()]);

/// Adds the time until it is dropped.
pub struct Timer<'a> {
    counter: &'a Counter,
    began: Instant,
}

impl Tally {
    pub fn count(&self, kind: Kind) -> Option<Timer<'_>> {
        let counter = &self.0[kind as usize];
        let is_timed = counter.count.fetch_add(1, Relaxed).is_multiple_of(TIMED_ONE_IN);
        is_timed.then(|| Timer { counter, began: Instant::now() })
    }

    pub fn report(&self) -> Vec<Requests> {
        let report = |(kind, counter): (&str, &Counter)| Requests {
            kind: kind.to_owned(),
            count: counter.count.load(Relaxed),
            timed: counter.timed.load(Relaxed),
            timed_nanoseconds: counter.timed_nanoseconds.load(Relaxed),
        };
        NAMES.into_iter().zip(&self.0).map(report).collect()
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.counter.timed_nanoseconds.fetch_add(self.began.elapsed().as_nanos() as u64, Relaxed);
        self.counter.timed.fetch_add(1, Relaxed);
    }
}

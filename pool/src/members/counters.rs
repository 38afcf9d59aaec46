//! What each member has done, and failed to do, since the import.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::io::{Attempt, Kind};
use crate::status::Traffic;

#[derive(Default)]
struct TrafficCounters {
    operations: AtomicU64,
    bytes: AtomicU64,
    timed_operations: AtomicU64,
    timed_nanoseconds: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub read_errors: AtomicU64,
    pub write_errors: AtomicU64,
    pub checksum_errors: AtomicU64,
    traffic: [TrafficCounters; 4],
}

impl Counters {
    pub fn count(&self, attempt: &Attempt) {
        let traffic = &self.traffic[attempt.kind as usize];
        traffic.operations.fetch_add(1, Relaxed);
        traffic.bytes.fetch_add(attempt.bytes, Relaxed);
        if let Some(latency) = attempt.latency {
            traffic.timed_operations.fetch_add(1, Relaxed);
            traffic.timed_nanoseconds.fetch_add(latency.as_nanos() as u64, Relaxed);
        }
    }

    pub fn traffic(&self, kind: Kind) -> Traffic {
        let traffic = &self.traffic[kind as usize];
        Traffic {
            operations: traffic.operations.load(Relaxed),
            bytes: traffic.bytes.load(Relaxed),
            timed_operations: traffic.timed_operations.load(Relaxed),
            timed_nanoseconds: traffic.timed_nanoseconds.load(Relaxed),
        }
    }

    pub fn clear_errors(&self) {
        for errors in [&self.read_errors, &self.write_errors, &self.checksum_errors] {
            errors.store(0, Relaxed);
        }
    }
}

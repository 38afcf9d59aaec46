//! How operations wake the worker threads. An idle engine wakes only to tend its cache.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    /// Commits when writes pause, every two seconds, and when memory or the log fills.
    Commit,
    /// Writes full records as they arrive. Run two, so that one hashes while the other waits.
    Stream,
    /// Runs the long jobs, and frees what was destroyed.
    Maintain,
    /// Shares the reading and hashing of a scrub.
    Verify,
    /// Lets go of idle data, and saves the cache tier.
    Cache,
}

impl Worker {
    /// A daemon runs a thread for each.
    pub const ALL: [Self; 12] = [
        Self::Commit,
        Self::Stream,
        Self::Stream,
        Self::Maintain,
        Self::Cache,
        Self::Verify,
        Self::Verify,
        Self::Verify,
        Self::Verify,
        Self::Verify,
        Self::Verify,
        Self::Verify,
    ];
}

#[derive(Default)]
pub struct Signals {
    /// Operations since the last freeze.
    changes: AtomicU64,
    commit_wanted: AtomicBool,
    maintenance_wanted: AtomicBool,
    stopping: AtomicBool,
    lock: Mutex<()>,
    wakers: [Condvar; 5],
}

impl Signals {
    pub fn wake(&self, worker: Worker) {
        drop(self.lock.lock());
        self.wakers[worker as usize].notify_one();
    }

    pub fn note_change(&self) {
        if self.changes.fetch_add(1, SeqCst) == 0 {
            self.wake(Worker::Commit);
        }
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn want_commit(&self) {
        if !self.is_commit_wanted() {
            self.commit_wanted.store(true, SeqCst);
            self.wake(Worker::Commit);
        }
    }

    pub fn is_commit_wanted(&self) -> bool {
        self.commit_wanted.load(SeqCst)
    }

    pub fn want_maintenance(&self) {
        self.maintenance_wanted.store(true, SeqCst);
        self.wake(Worker::Maintain);
    }

    pub fn take_maintenance(&self) {
        self.maintenance_wanted.store(false, SeqCst);
    }

    pub fn is_maintenance_wanted(&self) -> bool {
        self.maintenance_wanted.load(SeqCst)
    }

    pub fn note_freeze(&self) {
        self.changes.store(0, SeqCst);
        self.commit_wanted.store(false, SeqCst);
    }

    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        drop(self.lock.lock());
        for waker in &self.wakers {
            waker.notify_all();
        }
    }

    /// Waits until `is_ready`, or for `timeout`. Returns false if the worker should stop.
    ///
    /// `is_ready` must take no lock that is held around [`Self::wake`].
    pub fn wait(
        &self,
        worker: Worker,
        timeout: Option<Duration>,
        is_ready: impl Fn() -> bool,
    ) -> bool {
        let (mut guard, waker) = (self.lock.lock(), &self.wakers[worker as usize]);
        let keep_waiting = |(): &mut ()| !self.stopping.load(SeqCst) && !is_ready();
        match timeout {
            Some(timeout) => drop(waker.wait_while_for(&mut guard, keep_waiting, timeout)),
            None => waker.wait_while(&mut guard, keep_waiting),
        }
        !self.stopping.load(SeqCst)
    }
}

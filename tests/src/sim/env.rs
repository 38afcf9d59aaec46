//! Time and entropy that replay.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cenote_engine::{Clock, Env, Limits, Timestamp};
use cenote_pool::Entropy;
use fastrand::Rng;
use parking_lot::Mutex;

/// Stands still until it is advanced, so a model knows the time that an operation saw.
#[derive(Default)]
pub struct SimClock {
    elapsed_nanoseconds: AtomicU64,
}

impl SimClock {
    const START: Duration = Duration::from_secs(1_700_000_000);

    pub fn advance(&self, by: Duration) {
        self.elapsed_nanoseconds.fetch_add(by.as_nanos() as u64, Ordering::Relaxed);
    }
}

impl Clock for SimClock {
    fn now(&self) -> Timestamp {
        let now =
            Self::START + Duration::from_nanos(self.elapsed_nanoseconds.load(Ordering::Relaxed));
        Timestamp { seconds: now.as_secs() as i64, nanoseconds: now.subsec_nanos() }
    }
}

pub struct SeededEntropy(Mutex<Rng>);

impl SeededEntropy {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(Rng::with_seed(seed)))
    }
}

impl Entropy for SeededEntropy {
    fn next_u64(&self) -> u64 {
        self.0.lock().u64(..)
    }
}

/// An environment whose clock never moves.
pub fn seeded_env(seed: u64, limits: Limits) -> Env {
    Env {
        clock: Arc::new(SimClock::default()),
        entropy: Arc::new(SeededEntropy::new(seed)),
        limits,
    }
}

//! Holds freed runs until neither a protected root nor a reader can reach them.
//!
//! Runs freed by commit N are reachable from root N - 1, which is protected until N + 1 is
//! durable. Readers are tracked by epoch: each commit closes one, and pairs it with the runs that
//! the commit before freed, whose pointers were out of every reader's sight by then.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::units::{Run, Txg};

/// While it lives, no record that was reachable after it was taken is overwritten.
pub struct Pin {
    _epoch: Arc<()>,
}

struct Closed {
    epoch: Arc<()>,
    runs: Vec<Run>,
    /// The commit that must be durable first.
    needs: Txg,
}

#[derive(Default)]
struct Queue {
    /// Freed by the latest commit.
    newest: Vec<Run>,
    closed: VecDeque<Closed>,
}

#[derive(Default)]
pub(crate) struct Retired {
    epoch: ArcSwap<()>,
    queue: Mutex<Queue>,
}

impl Retired {
    pub fn pin(&self) -> Pin {
        Pin { _epoch: self.epoch.load_full() }
    }

    pub fn begin_commit(&self, txg: Txg) {
        let mut queue = self.queue.lock();
        let runs = std::mem::take(&mut queue.newest);
        queue.closed.push_back(Closed { epoch: self.epoch.swap(Arc::new(())), runs, needs: txg });
    }

    pub fn add(&self, runs: impl IntoIterator<Item = Run>) {
        self.queue.lock().newest.extend(runs);
    }

    /// Passes on the runs that may now be reused, and says whether readers hold back others.
    pub fn release(&self, durable: Txg, mut free: impl FnMut(Vec<Run>)) -> bool {
        let mut queue = self.queue.lock();
        let is_ready =
            |closed: &Closed| closed.needs <= durable && Arc::strong_count(&closed.epoch) == 1;
        let ready = queue.closed.iter().take_while(|closed| is_ready(closed)).count();
        queue.closed.drain(..ready).for_each(|closed| free(closed.runs));
        queue.closed.iter().any(|closed| closed.needs <= durable && !closed.runs.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        let queue = self.queue.lock();
        queue.newest.is_empty() && queue.closed.iter().all(|closed| closed.runs.is_empty())
    }
}

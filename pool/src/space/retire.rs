//! Holds freed runs until neither a protected root nor a reader can reach them.
//!
//! Runs freed by commit N are reachable from root N - 1, which is protected until N + 1 is
//! durable. Readers are tracked by epoch: each commit closes one, and pairs it with the runs that
//! the commit before freed, whose pointers were out of every reader's sight by then.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::format::table::Segment;
use crate::units::{Run, Txg};

/// While it lives, no record that was reachable after it was taken is overwritten.
pub struct Pin {
    _epoch: Arc<()>,
}

/// What one commit freed.
#[derive(Default)]
pub(crate) struct Dead {
    pub runs: Vec<Run>,
    /// Those that it moved.
    pub segments: Vec<Arc<Segment>>,
}

impl Dead {
    fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.segments.is_empty()
    }
}

struct Closed {
    epoch: Arc<()>,
    dead: Dead,
    /// The commit that must be durable first.
    needs: Txg,
}

impl Closed {
    fn has_readers(&self) -> bool {
        Arc::strong_count(&self.epoch) > 1
    }
}

#[derive(Default)]
struct Queue {
    /// Freed by the latest commit.
    newest: Dead,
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
        let dead = std::mem::take(&mut queue.newest);
        queue.closed.push_back(Closed { epoch: self.epoch.swap(Arc::new(())), dead, needs: txg });
    }

    pub fn add(&self, runs: impl IntoIterator<Item = Run>, segments: Vec<Arc<Segment>>) {
        let newest = &mut self.queue.lock().newest;
        newest.runs.extend(runs);
        newest.segments.extend(segments);
    }

    /// Passes on the runs that may now be reused, and says whether readers hold back others.
    pub fn release(&self, durable: Txg, mut free: impl FnMut(Dead)) -> bool {
        let mut queue = self.queue.lock();
        let is_ready = |closed: &Closed| closed.needs <= durable && !closed.has_readers();
        let ready = queue.closed.iter().take_while(|closed| is_ready(closed)).count();
        queue.closed.drain(..ready).for_each(|closed| free(closed.dead));
        queue.closed.iter().any(|closed| closed.needs <= durable && !closed.dead.is_empty())
    }

    /// Whether another commit would release nothing, nor bring that any nearer.
    pub fn waits_only_for_readers(&self) -> bool {
        let queue = self.queue.lock();
        let mut unread = queue.closed.iter().take_while(|closed| !closed.has_readers());
        queue.newest.is_empty()
            && queue.closed.iter().any(Closed::has_readers)
            && unread.all(|closed| closed.dead.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        let queue = self.queue.lock();
        queue.newest.is_empty() && queue.closed.iter().all(|closed| closed.dead.is_empty())
    }
}

//! Records each command that changed the pool, once.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::control::protocol::Invocation;

/// How many other commands may come between two requests of one, before it is recorded again.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct History {
    recent: Mutex<VecDeque<u64>>,
}

impl History {
    pub fn record(&self, invocation: &Invocation, uid: u32) {
        let mut recent = self.recent.lock();
        if recent.contains(&invocation.id) {
            return;
        }
        recent.truncate(REMEMBERED - 1);
        recent.push_front(invocation.id);
        tracing::debug!(command = invocation.line, uid, "carried out");
    }
}

//! Stores each command that changed the pool, once, and each failure that the daemon logged.

use std::collections::VecDeque;

use cenote_engine::Engine;
use parking_lot::Mutex;

use crate::control::protocol::Invocation;

/// How many other commands may come between two requests of one, before it is recorded again.
const REMEMBERED: usize = 256;

pub(super) struct History {
    engine: Engine,
    recent: Mutex<VecDeque<u64>>,
}

impl History {
    pub fn new(engine: Engine) -> Self {
        Self { engine, recent: Mutex::default() }
    }

    pub fn record(&self, invocation: &Invocation, uid: u32) {
        let mut recent = self.recent.lock();
        if !recent.contains(&invocation.id) {
            recent.truncate(REMEMBERED - 1);
            recent.push_front(invocation.id);
            self.store(Some(uid), &invocation.line);
        }
    }

    pub fn record_event(&self, text: &str) {
        self.store(None, text);
    }

    fn store(&self, uid: Option<u32>, text: &str) {
        let system = rustix::system::uname();
        if let Err(error) =
            self.engine.record_history(uid, &system.nodename().to_string_lossy(), text)
        {
            // A warning would come back here as an event.
            tracing::info!(text, %error, "left out of the history");
        }
    }
}

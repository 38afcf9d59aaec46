//! Runs a load for as long as some work lasts, even if either panics.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

/// Repeats `load` on another thread, from before `work` begins until it has ended.
pub fn beside(mut load: impl FnMut() + Send, work: impl FnOnce()) {
    let (ongoing, ended) = mpsc::channel::<()>();
    load();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.try_recv() == Err(TryRecvError::Empty) {
                load();
            }
        });
        // Dropped by a panic too.
        let _ongoing = ongoing;
        work();
    });
}

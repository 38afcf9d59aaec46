//! The process that serves one pool, from `pool create` or `pool import` until its export.
//!
//! It claims the pool's name by binding the control socket, opens the pool, starts the engine's
//! workers, mounts, and says that it is ready. Each request then gets a thread, so a slow one
//! never delays `pool status`. A request to stop, or a signal, unmounts, commits and exits.

mod caller;
mod datasets;
mod descriptor;
mod destroy;
mod devices;
mod exports;
mod history;
mod ingest;
mod launch;
mod life;
mod logging;
mod mountpoints;
mod mounts;
mod open;
mod recorder;
mod seal;
mod server;
mod service;
mod streams;
mod versions;
mod volumes;
mod watch;

pub use launch::{obey_launcher, start};
pub use mountpoints::clear_dead_mounts;
pub use open::{Orders, Task};

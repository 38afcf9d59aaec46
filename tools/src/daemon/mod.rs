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
mod logging;
mod mountpoints;
mod mounts;
mod open;
mod seal;
mod server;
mod service;
mod streams;
mod versions;
mod volumes;
mod watch;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use launch::{obey_launcher, start};
pub use mountpoints::clear_dead_mounts;
pub use open::{Orders, Task};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::control::RunDir;
use crate::host;
use service::Service;

/// Returns only if the pool could not be started. `ready` gets a message for each failed mount.
fn serve(orders: Orders, detached: bool, ready: impl FnOnce(Vec<String>)) -> Result<()> {
    let run_dir = Arc::new(RunDir::open()?);
    // A working directory keeps its filesystem busy.
    std::env::set_current_dir("/")?;
    // Each direct client takes descriptors.
    host::raise_descriptor_limit();
    // From here a signal waits for the pool to be up, and then exports it.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let pool = orders.pool.clone();
    let listener = run_dir.claim(&pool)?.context(orders.task.name_taken())?;

    let (invocation, log) = (orders.invocation.clone(), detached.then(|| run_dir.log(&pool)));
    let started = logging::start(log.as_deref())
        .and_then(|events| Ok((events, open::open(orders, &run_dir)?)));
    let (events, (mut service, problems)) =
        started.inspect_err(|_| drop(run_dir.release(&pool)))?;
    service.log = detached.then(|| run_dir.log_name(&pool));
    service.history.record(&invocation, host::owner().uid);
    let watch = watch::Watch::new(&service);
    tracing::info!(pool, version = env!("CARGO_PKG_VERSION"), "ready");
    ready(problems);

    std::thread::scope(|scope| {
        scope.spawn(|| server::accept(scope, &listener, &service));
        scope.spawn(|| events.into_iter().for_each(|event| service.history.record_event(&event)));
        scope.spawn(|| watch.run(&service));
        for signal in &mut signals {
            tracing::info!(signal, "exporting");
            stop_for_signal(&service);
        }
    });
    Ok(())
}

fn stop_for_signal(service: &Service) {
    match service.stop(false, true, || service.history.record_event("exported by a signal")) {
        Ok(warnings) => std::process::exit(i32::from(!warnings.is_empty())),
        Err(error) => tracing::error!("cannot export: {error:#}"),
    }
}

//! The process that serves one pool, from `pool create` or `pool import` until its export.
//!
//! It claims the pool's name by binding the control socket, opens the pool, starts the engine's
//! workers, mounts, and says that it is ready. Each request then gets a thread, so a slow one
//! never delays `pool status`. A request to stop, or a signal, unmounts, commits and exits.

mod caller;
mod datasets;
mod destroy;
mod exports;
mod history;
mod launch;
mod mountpoints;
mod mounts;
mod open;
mod seal;
mod server;
mod service;
mod streams;
mod versions;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use launch::{obey_launcher, start};
pub use mountpoints::clear_dead_mounts;
pub use open::{Orders, Task};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::Level;

use crate::control::RunDir;
use service::Service;

/// Returns only if the pool could not be started. `ready` gets a message for each failed mount.
fn serve(orders: Orders, detached: bool, ready: impl FnOnce(Vec<String>)) -> Result<()> {
    let run_dir = Arc::new(RunDir::open()?);
    // A working directory keeps its filesystem busy.
    std::env::set_current_dir("/")?;
    // From here a signal waits for the pool to be up, and then exports it.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let pool = orders.pool.clone();
    let listener = run_dir.claim(&pool)?.context(orders.task.name_taken())?;

    let started =
        start_logging(&run_dir, &pool, detached).and_then(|()| open::open(orders, &run_dir));
    let (mut service, problems) = started.inspect_err(|_| drop(run_dir.release(&pool)))?;
    service.log = detached.then(|| run_dir.log_name(&pool));
    tracing::info!(pool, version = env!("CARGO_PKG_VERSION"), "ready");
    ready(problems);

    std::thread::scope(|scope| {
        scope.spawn(|| server::accept(scope, &listener, &service));
        for signal in &mut signals {
            tracing::info!(signal, "exporting");
            stop_for_signal(&service);
        }
    });
    Ok(())
}

fn stop_for_signal(service: &Service) {
    match service.stop(false, true, || {}) {
        Ok(warnings) => std::process::exit(i32::from(!warnings.is_empty())),
        Err(error) => tracing::error!("cannot export: {error:#}"),
    }
}

fn start_logging(run_dir: &RunDir, pool: &str, detached: bool) -> Result<()> {
    if detached {
        launch::redirect_output(&run_dir.log(pool)).context("cannot open the daemon's log")?;
    }
    let level = std::env::var("CENOTE_LOG").ok().and_then(|level| level.parse().ok());
    let logger = tracing_subscriber::fmt().with_max_level(level.unwrap_or(Level::INFO));
    // Complaining of a full log would panic, on the same full disk.
    logger.with_writer(std::io::stderr).log_internal_errors(false).init();

    // A panic that ended only its thread would leave callers hanging on the mount, and the
    // other threads committing state that may be wrong.
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));
    Ok(())
}

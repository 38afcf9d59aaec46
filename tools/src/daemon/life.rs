//! A daemon's life, from claiming its pool's name to the signal that ends it.

use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::open::{self, Orders};
use super::recorder::Recorder;
use super::service::Service;
use super::{logging, server, watch};
use crate::control::RunDir;
use crate::host;

/// Returns only if the pool could not be started. `ready` gets a message for each failed mount.
pub(super) fn serve(orders: Orders, detached: bool, ready: impl FnOnce(Vec<String>)) -> Result<()> {
    let run_dir = Arc::new(RunDir::open()?);
    // A working directory keeps its filesystem busy.
    std::env::set_current_dir("/")?;
    // A killed daemon may be the last in its mount namespace, as in a container. The kernel would
    // then unmount before it closes the connections, and wait for ever for this process to answer.
    // With this, the namespace lasts until the descriptors go.
    let _namespace = std::fs::File::open("/proc/self/ns/mnt");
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
    // A rescue is not to be repeated at boot, and a daemon in the foreground has its own manager.
    let is_known = detached && !service.engine.status().pool.read_only;
    service.recorder = is_known.then(|| Recorder::new(service.engine.clone(), &run_dir));
    service.recorder.iter().for_each(Recorder::record);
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

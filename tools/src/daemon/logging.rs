//! Where the daemon's messages go. The run folder does not survive a reboot, so warnings and
//! errors are also handed on for the pool's history.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// A log that has grown past this is emptied by the pool's next daemon.
const KEPT_LOG_BYTES: u64 = 4 << 20;
/// With this many events waiting to be stored, further ones reach only the log.
const QUEUED_EVENTS: usize = 256;

/// Logs to `file`, or else to the standard error. Returns the events.
pub(super) fn start(file: Option<&Path>) -> Result<Receiver<String>> {
    file.map(redirect_output).transpose().context("cannot open the daemon's log")?;
    let level = std::env::var("CENOTE_LOG").ok().and_then(|level| level.parse().ok());
    // Complaining of a full log would panic, on the same full disk.
    let log = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let (sender, receiver) = mpsc::sync_channel(QUEUED_EVENTS);
    let events = fmt::layer().without_time().with_target(false);
    let events = events.with_writer(move || EventQueue(sender.clone()));
    tracing_subscriber::registry()
        .with(log.with_filter(level.unwrap_or(LevelFilter::INFO)))
        .with(events.with_filter(Targets::new().with_target("cenote", Level::WARN)))
        .init();

    // A panic that ended only its thread would leave callers hanging on the mount, and the
    // other threads committing state that may be wrong.
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));
    Ok(receiver)
}

fn redirect_output(log: &Path) -> io::Result<()> {
    let log = File::options().create(true).append(true).open(log)?;
    if log.metadata()?.len() > KEPT_LOG_BYTES {
        log.set_len(0)?;
    }
    Ok(rustix::stdio::dup2_stderr(log)?)
}

/// Whoever logs may hold any of the engine's locks, so this never waits.
struct EventQueue(SyncSender<String>);

impl Write for EventQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

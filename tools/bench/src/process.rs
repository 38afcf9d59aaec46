//! Signals and child commands.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_signals() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

/// Fails once a signal has asked the benchmark to stop.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Requires success and returns the standard output. The command gets a process group of its
/// own, so that Ctrl-C cannot stop it halfway through making or releasing something.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}: {}", output.status, complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// For failures during release, which must not stop the rest of it.
pub fn warn<T>(outcome: Result<T>) {
    if let Err(error) = outcome {
        // `eprintln!` would panic once the terminal has gone.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("warning: {error:#}\n").as_bytes(),
        );
    }
}

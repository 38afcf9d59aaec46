//! Signals and child commands.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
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
    Ok(String::from_utf8_lossy(&output(command)?).trim().to_owned())
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let child = start(command, Stdio::null())?;
    finish(command, child)
}

/// `from | to`, of which both must succeed.
pub fn pipe(from: &mut Command, to: &mut Command) -> Result<()> {
    let mut writer = start(from, Stdio::null())?;
    let reader = start(to, writer.stdout.take().context("the command has no output")?.into());
    // The command keeps its input open, and the writer must notice if the reader leaves.
    to.stdin(Stdio::null());
    let read = reader.and_then(|reader| finish(to, reader));
    read.and(finish(from, writer)).map(drop)
}

fn start(command: &mut Command, input: Stdio) -> Result<Child> {
    command.process_group(0).stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))
}

fn finish(command: &Command, child: Child) -> Result<Vec<u8>> {
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}: {}", output.status, complaint.trim());
    Ok(output.stdout)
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

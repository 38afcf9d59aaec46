//! The `cenote` command and the daemon behind it.
//!
//! `cli` spells the commands and `commands` carries them out, by asking a pool's `daemon` over
//! its `control` socket.

mod cli;
mod commands;
pub mod control;
mod daemon;
mod devices;
mod host;
mod names;
mod paths;
mod properties;
mod text;

use std::process::ExitCode;

/// Runs the command on this process's command line.
pub fn run() -> ExitCode {
    match cli::parse().and_then(commands::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            text::report(&error);
            ExitCode::from(error.downcast_ref().map_or(1, text::Exit::code))
        }
    }
}

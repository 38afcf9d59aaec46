//! What each command does, on the caller's side of the control socket.

mod dataset;
mod listing;
mod mount;
mod pool;
mod view;

use anyhow::Result;

use crate::cli::Command;
use crate::control::Client;
use crate::daemon;

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Pool(command) => pool::run(&Client::new()?, command),
        Command::Dataset(command) => dataset::run(&Client::new()?, command),
        Command::Daemon { .. } => daemon::obey_launcher(),
    }
}

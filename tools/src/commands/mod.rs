//! What each command does, on the caller's side of the control socket.

mod columns;
mod dataset;
mod diff;
mod fingerprint;
mod folder;
mod hash;
mod ingest;
mod listing;
mod manual;
mod mount;
mod pool;
mod prefetch;
mod stats;
mod streams;
mod versions;
mod view;
mod volume;

use anyhow::Result;

use crate::cli::Command;
use crate::control::Client;
use crate::daemon;

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Pool(command) => pool::run(&Client::new()?, command),
        Command::Dataset(command) => dataset::run(&Client::new()?, command),
        Command::Version(command) => versions::run(&Client::new()?, command),
        Command::Ingest { source, dataset } => ingest::run(&Client::new()?, &source, &dataset),
        Command::Hash { paths } => hash::run(&paths),
        Command::Fingerprint { target } => fingerprint::run(&target),
        Command::Prefetch { direct, paths } => prefetch::run(&paths, direct),
        Command::Stats { json, pools } => stats::run(&Client::new()?, &pools, json),
        Command::Volume(command) => volume::run(&Client::new()?, command),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Manpages { folder } => manual::write_man_pages(&folder),
        Command::Daemon { .. } => daemon::obey_launcher(),
    }
}

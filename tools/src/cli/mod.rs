//! How the commands are spelled: `cenote VERB` follows `zfs`, and `cenote pool VERB` `zpool`.

pub mod dataset;
pub mod devices;
mod format;
pub mod monitor;
pub mod pool;
pub mod versions;
pub mod volume;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
pub use format::{Field, Format, Query};

use crate::text::{self, Exit};

/// Pools, datasets and snapshots with checksums and redundancy, in user space
#[derive(Parser)]
#[command(
    name = "cenote",
    version,
    max_term_width = 100,
    after_help = "Example:
  cenote pool create -s 4G -m ./tank tank mirror a.img b.img
  cp -r photos tank/
  cenote snapshot tank@v1
  cenote pool scrub -w tank"
)]
pub enum Command {
    /// Create, import, inspect and verify pools, and change their devices
    #[command(subcommand, after_help = "Example:\n  cenote pool status tank")]
    Pool(pool::Command),
    #[command(flatten)]
    Dataset(dataset::Command),
    #[command(flatten)]
    Version(versions::Command),
    /// Print what `b3sum` would; inside a pool from metadata, without reading the files
    #[command(after_help = "Example:\n  cenote hash tank/data/model.safetensors")]
    Hash {
        /// `-` is the standard input
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Print one hash of the names, types, link targets and content of a snapshot or any folder
    #[command(after_help = "Examples:
  cenote fingerprint tank/data@v1
  cenote fingerprint /mnt/copy")]
    Fingerprint {
        #[arg(value_name = "SNAPSHOT|DIR")]
        target: PathBuf,
    },
    /// Copy a folder's content into a dataset, in parallel and without the mount; run again to resume
    #[command(after_help = "Example:\n  cenote ingest /mnt/imagenet tank/data")]
    Ingest {
        #[arg(value_name = "DIR")]
        source: PathBuf,
        dataset: String,
    },
    /// Read files ahead of their use, into the page cache and onto cache devices
    #[command(after_help = "Examples:
  cenote prefetch tank/data/train
  cenote prefetch --direct tank/data")]
    Prefetch {
        /// Bypass the page cache, so that only cache devices fill
        #[arg(short, long)]
        direct: bool,
        /// Files, and folders to read everything below
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Show hit rates, prefetch use, requests and device traffic since the import
    #[command(after_help = "Example:\n  cenote stats tank")]
    Stats {
        /// Print JSON, with exact numbers
        #[arg(short, long)]
        json: bool,
        /// [default: all]
        #[arg(value_name = "POOL")]
        pools: Vec<String>,
    },
    #[command(flatten)]
    Volume(volume::Command),
    /// Print the script that completes these commands in a shell
    #[command(after_help = "Example:\n  cenote completions bash")]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  cenote manpages /usr/local/share/man/man1")]
    Manpages {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// What `pool create` and `pool import` start. Its orders arrive on the standard input
    #[command(hide = true)]
    Daemon { pool: String },
}

pub fn parse() -> Result<Command> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|program| Path::new(program).ends_with("zpool")) {
        words.splice(..1, ["cenote".into(), "pool".into()]);
    }
    Command::try_parse_from(words).or_else(|error| {
        // A usage error quotes what was typed, so it is escaped like any other message.
        let message = error.to_string();
        if error.use_stderr() {
            message.lines().for_each(text::warn);
        } else {
            text::print(&message)?;
        }
        Err(Exit::Quietly(error.exit_code() as u8).into())
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// A subcommand's arguments are added only when it is chosen, which starts every command
    /// sooner. A doc comment on their struct would then replace the subcommand's own.
    #[test]
    fn no_command_changes_its_description_when_chosen() {
        let mut pending = vec![Command::command()];
        while let Some(mut command) = pending.pop() {
            pending.extend(command.get_subcommands().cloned());
            let before = command.get_about().cloned();
            command.build();
            assert_eq!(command.get_about(), before.as_ref());
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut pending = vec![Command::command()];
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands().filter(|sub| !sub.is_hide_set()).cloned());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter(|line| line.starts_with("  cenote")).collect();
            assert!(examples.iter().any(|line| line.contains(command.get_name())), "{command}");
            for example in examples {
                assert!(Command::try_parse_from(example.split_whitespace()).is_ok(), "{example}");
            }
        }
    }
}

//! The arguments of `cenote VERB`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::format::{Format, Query};
use crate::properties::{self, Setting};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make a filesystem, mounted below its parent, or a volume
    #[command(after_help = "Examples:
  cenote create -p -o compression=off tank/data/images
  cenote create -V 100G tank/vol")]
    Create {
        /// Make missing parents too, and succeed if it exists
        #[arg(short)]
        parents: bool,
        /// Set a property; `cenote set --help` lists them
        #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
        settings: Vec<Setting>,
        #[command(flatten)]
        volume: super::volume::NewVolume,
        filesystem: String,
    },
    /// Destroy a dataset, snapshots or a bookmark, and free the space
    #[command(after_help = "Examples:
  cenote destroy tank/data@v1
  cenote destroy -nv tank/data@v1%v5,v8
  cenote destroy -r tank/data")]
    Destroy(Destroy),
    /// List datasets, snapshots and bookmarks
    #[command(after_help = "Examples:
  cenote list
  cenote list -Hrpt snapshot -o name,used -s creation tank")]
    List(List),
    /// Show properties, and where each comes from
    #[command(after_help = "Examples:
  cenote get all tank/data
  cenote get -Hp -o value used tank/data")]
    Get {
        #[command(flatten)]
        query: Query,
        /// Show only values from these sources
        #[arg(short, value_name = "SOURCE,...", value_delimiter = ',')]
        sources: Vec<SourceKind>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Change properties
    #[command(after_help = "Properties:
  compression     off, lz4, zstd, zstd-1 to zstd-19, zstd-fast or zstd-fast-N
  mountpoint      an absolute path, or none
  readonly        on or off
  recordsize      a power of two from 4K to 1M
  quota           a size or none: the most it may use, with snapshots and descendants
  refquota        the same, for its own files alone
  reservation     a size or none: space kept for it, with snapshots and descendants
  refreservation  the same, for its own files alone; for a volume also auto
  volsize         a volume's size; shrinking it drops the data past the new end
  Any name with a colon is a property of your own.

Example:
  cenote set quota=2T lab:owner=vision tank/data")]
    #[command(override_usage = "cenote set <PROPERTY=VALUE>... <DATASET>...")]
    Set {
        #[arg(required = true, num_args = 2.., value_name = "ARGUMENT", hide = true)]
        words: Vec<String>,
    },
    /// Take a property from the parent again
    #[command(after_help = "Example:\n  cenote inherit compression tank/data")]
    Inherit {
        /// In all descendants too
        #[arg(short)]
        recursive: bool,
        property: String,
        #[arg(value_name = "DATASET", required = true)]
        datasets: Vec<String>,
    },
    /// Take snapshots, all at one moment
    #[command(visible_alias = "snap", after_help = "Example:\n  cenote snapshot -r tank/data@v1")]
    Snapshot {
        /// Of all descendants too
        #[arg(short)]
        recursive: bool,
        /// Set a property of your own, named a:b, on each
        #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
        settings: Vec<Setting>,
        #[arg(value_name = "FILESYSTEM@NAME", required = true)]
        snapshots: Vec<String>,
    },
    /// Mount a filesystem, or a snapshot read-only; with no name, list the mounts
    #[command(after_help = "Examples:\n  cenote mount tank/data@v1 ./v1\n  cenote mount -a")]
    Mount {
        /// Mount every filesystem that has a mount point
        #[arg(short, conflicts_with = "dataset")]
        all: bool,
        dataset: Option<String>,
        /// Where to mount it [default: its mountpoint property]
        dir: Option<PathBuf>,
    },
    /// Unmount a filesystem or a snapshot, and what is mounted below it
    #[command(visible_alias = "umount", after_help = "Example:\n  cenote unmount ./v1")]
    Unmount {
        /// Even if it is in use
        #[arg(short)]
        force: bool,
        /// Unmount everything
        #[arg(short, conflicts_with = "target")]
        all: bool,
        #[arg(value_name = "DATASET|DIR", required_unless_present = "all")]
        target: Option<String>,
    },
}

#[derive(Args)]
pub struct Destroy {
    /// Also its snapshots and descendants; for a snapshot, those of its name in descendants
    #[arg(short)]
    pub recursive: bool,
    /// As -r, and all their clones too, wherever they are
    #[arg(short = 'R')]
    pub clones: bool,
    /// Destroy a snapshot that is held, cloned or mounted once it no longer is
    #[arg(short)]
    pub defer: bool,
    /// Unmount it even if it is in use
    #[arg(short)]
    pub force: bool,
    /// Destroy nothing
    #[arg(short = 'n')]
    pub dry_run: bool,
    /// Name what is destroyed and, for snapshots, the space that frees
    #[arg(short)]
    pub verbose: bool,
    /// As -v, for scripts
    #[arg(short)]
    pub parsable: bool,
    /// After the @, a list of snapshots and of ranges FIRST%LAST, whose ends may be left out
    pub dataset: String,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub format: Format,
    /// The properties to show
    #[arg(short = 'o', value_name = "PROPERTY,...", value_delimiter = ',')]
    #[arg(default_value = "name,used,avail,refer,mountpoint")]
    pub columns: Vec<String>,
    #[command(flatten)]
    pub order: Order,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct Selection {
    /// Include descendants
    #[arg(short)]
    pub recursive: bool,
    /// Include descendants, down to this depth
    #[arg(short)]
    pub depth: Option<usize>,
    /// The kinds to include
    #[arg(short = 't', value_name = "TYPE,...", value_delimiter = ',')]
    pub kinds: Vec<Kind>,
    /// Names, or paths inside mounts [default: all]
    #[arg(value_name = "DATASET")]
    pub datasets: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    #[value(alias = "fs")]
    Filesystem,
    #[value(alias = "snap")]
    Snapshot,
    #[value(alias = "vol")]
    Volume,
    Bookmark,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SourceKind {
    Local,
    Default,
    Inherited,
    Received,
    None,
}

#[derive(Clone)]
pub struct SortKey {
    pub property: String,
    pub descending: bool,
}

/// The `-s` and `-S` flags, whose order among each other matters.
pub struct Order(pub Vec<SortKey>);

const SORT_FLAGS: [(&str, char, &str); 2] = [
    ("ascending", 's', "Sort by this property; may be repeated"),
    ("descending", 'S', "Sort by this property, largest first"),
];

impl Args for Order {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(SORT_FLAGS.map(|(id, letter, help)| {
            let flag = clap::Arg::new(id).short(letter).help(help);
            flag.value_name("PROPERTY").action(clap::ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Order {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let mut keys = std::collections::BTreeMap::new();
        for (id, letter, _) in SORT_FLAGS {
            let properties = matches.get_many::<String>(id).into_iter().flatten().cloned();
            let given = properties.map(|property| SortKey { property, descending: letter == 'S' });
            keys.extend(matches.indices_of(id).into_iter().flatten().zip(given));
        }
        Ok(Self(keys.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|order| *self = order)
    }
}

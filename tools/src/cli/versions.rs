//! The arguments of the commands that branch, compare and copy versions of datasets.

use clap::{ArgAction, Args, Subcommand};

use crate::control::versions::Reach;
use crate::properties::{self, Setting};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make a writable branch of a snapshot, which shares its data
    #[command(after_help = "Example:\n  cenote clone tank/data@v1 tank/try")]
    Clone {
        /// Make missing parents too, and succeed if it exists
        #[arg(short)]
        parents: bool,
        /// Set a property of the clone
        #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
        settings: Vec<Setting>,
        snapshot: String,
        dataset: String,
    },
    /// Give a clone its origin and the snapshots before it, so that the original can be destroyed
    #[command(after_help = "Example:\n  cenote promote tank/try")]
    Promote { clone: String },
    /// Rename or move a dataset, or rename a snapshot or a bookmark
    #[command(after_help = "Examples:
  cenote rename -p tank/try tank/sets/clean
  cenote rename -r tank/data@latest @v2")]
    Rename {
        /// Unmount it even if it is in use
        #[arg(short)]
        force: bool,
        /// Make missing parents
        #[arg(short, conflicts_with = "recursive")]
        parents: bool,
        /// For a snapshot, also rename those of its name in descendants
        #[arg(short)]
        recursive: bool,
        old: String,
        new: String,
    },
    /// Discard all changes since a snapshot
    #[command(after_help = "Example:\n  cenote rollback -r tank/data@v1")]
    Rollback {
        /// Destroy later snapshots and bookmarks
        #[arg(short = 'r')]
        later: bool,
        /// As -r, and destroy their clones too
        #[arg(short = 'R')]
        clones: bool,
        /// Unmount even what is in use
        #[arg(short)]
        force: bool,
        snapshot: String,
    },
    /// Keep snapshots from being destroyed
    #[command(after_help = "Example:\n  cenote hold -r model-7 tank/data@v1")]
    Hold(Tagged),
    /// List the holds on snapshots
    #[command(after_help = "Example:\n  cenote holds -r tank/data@v1")]
    Holds(Holds),
    /// Remove a hold from snapshots
    #[command(after_help = "Example:\n  cenote release -r model-7 tank/data@v1")]
    Release(Tagged),
    /// Mark a snapshot's moment, so that `send -i` can start there after it is destroyed
    #[command(after_help = "Example:\n  cenote bookmark tank/data@v1 tank/data#sent")]
    Bookmark {
        #[arg(value_name = "SNAPSHOT|BOOKMARK")]
        source: String,
        #[arg(value_name = "FILESYSTEM#NAME")]
        bookmark: String,
    },
    /// List the files that changed since a snapshot: + added, - removed, M modified, R renamed
    #[command(disable_help_flag = true)]
    #[command(after_help = "Examples:
  cenote diff tank/data@v1 tank/data@v2
  cenote diff -FH tank/data@v1")]
    Diff(Diff),
    /// Write a snapshot, or what changed between two, to the standard output
    #[command(after_help = "Examples:
  cenote send -nv tank/data@v1
  cenote send -I @v1 tank/data@v3
Pipe it into `cenote receive`, or redirect it to a file.")]
    Send(Send),
    /// Make snapshots from a stream on the standard input
    #[command(
        visible_alias = "recv",
        after_help = "Examples:
  cenote receive -s lake/data
  cenote receive -A lake/data"
    )]
    Receive(Receive),
}

/// What `-r` and `-R` mean together.
pub fn reach(following: bool, clones: bool) -> Reach {
    match (following, clones) {
        (_, true) => Reach::Clones,
        (true, false) => Reach::Following,
        (false, false) => Reach::Nothing,
    }
}

#[derive(Args)]
pub struct Tagged {
    /// Also the snapshots of that name in descendants
    #[arg(short)]
    pub recursive: bool,
    pub tag: String,
    #[arg(value_name = "SNAPSHOT", required = true)]
    pub snapshots: Vec<String>,
}

#[derive(Args)]
pub struct Holds {
    /// Also the snapshots of that name in descendants
    #[arg(short)]
    pub recursive: bool,
    /// For scripts: no header, and tabs between fields
    #[arg(short = 'H')]
    pub scripted: bool,
    /// Print times as seconds since 1970
    #[arg(short = 'p')]
    pub exact: bool,
    #[arg(value_name = "SNAPSHOT", required = true)]
    pub snapshots: Vec<String>,
}

#[derive(Args)]
pub struct Diff {
    /// Show each file's type, as `ls -F` does
    #[arg(short = 'F')]
    pub kinds: bool,
    /// For scripts: a tab in place of the arrow
    #[arg(short = 'H')]
    pub scripted: bool,
    /// Start with each file's change time
    #[arg(short)]
    pub times: bool,
    /// Leave spaces and letters beyond ASCII as they are
    #[arg(short = 'h')]
    pub readable: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: (),
    #[arg(value_name = "SNAPSHOT")]
    pub from: String,
    /// A later snapshot, or a filesystem as it is now [default: the snapshot's filesystem]
    #[arg(value_name = "SNAPSHOT|FILESYSTEM")]
    pub to: Option<String>,
}

#[derive(Args)]
pub struct Send {
    /// Only what changed since this snapshot or bookmark, or since a clone's origin
    #[arg(short = 'i', value_name = "FROM")]
    pub from: Option<String>,
    /// As -i, with every snapshot in between
    #[arg(short = 'I', value_name = "FROM", conflicts_with = "from")]
    pub all_from: Option<String>,
    /// With all descendants, their snapshots and their properties
    #[arg(short = 'R', long)]
    pub replicate: bool,
    /// With its properties
    #[arg(short, long = "props")]
    pub properties: bool,
    /// Compress the stream
    #[arg(short, long, short_alias = 'w', alias = "raw", overrides_with = "compressed")]
    pub compressed: bool,
    /// Continue an interrupted transfer, from the target's receive_resume_token
    #[arg(short, long = "resume")]
    #[arg(conflicts_with_all = ["from", "all_from", "replicate", "properties", "snapshot"])]
    pub token: Option<String>,
    /// Send nothing; with -v or -P, show the size
    #[arg(short = 'n', long = "dryrun")]
    pub dry_run: bool,
    /// Show the estimated size, and progress each second
    #[arg(short, long, overrides_with = "verbose")]
    pub verbose: bool,
    /// As -v, for scripts
    #[arg(short = 'P', long, overrides_with = "parsable")]
    pub parsable: bool,
    /// OpenZFS's large and embedded blocks. Every stream has the like
    #[arg(short = 'L', long = "large-block", short_alias = 'e', alias = "embed")]
    #[arg(hide = true, action = ArgAction::Count)]
    _always: u8,
    #[arg(required_unless_present = "token")]
    pub snapshot: Option<String>,
}

#[derive(Args)]
pub struct Receive {
    /// Discard the target's changes, and its snapshots after the one that the stream starts from
    #[arg(short = 'F')]
    pub force: bool,
    /// If interrupted, keep what has arrived, for `send -t`
    #[arg(short = 's')]
    pub resumable: bool,
    /// Receive below the target, under the sent name without its pool
    #[arg(short = 'd')]
    pub without_pool: bool,
    /// Receive below the target, under the last part of the sent name
    #[arg(short = 'e', conflicts_with = "without_pool")]
    pub last_element: bool,
    /// Do not mount new filesystems
    #[arg(short)]
    pub unmounted: bool,
    /// Replace the target's mount even if it is in use
    #[arg(short = 'M')]
    pub force_unmount: bool,
    /// Set a property, whatever the stream says
    #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
    pub settings: Vec<Setting>,
    /// Ignore this property in the stream
    #[arg(short = 'x', value_name = "PROPERTY")]
    pub excluded: Vec<String>,
    /// Name the snapshots received, and show the rate
    #[arg(short)]
    pub verbose: bool,
    /// Discard what an interrupted `receive -s` kept
    #[arg(short = 'A', conflicts_with_all = ["force", "resumable", "without_pool", "last_element"])]
    pub abort: bool,
    #[arg(value_name = "DATASET|SNAPSHOT")]
    pub target: String,
}

//! The arguments of `cenote pool VERB`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::format::{Format, Query};
use super::{devices, monitor};
use crate::properties::{self, Setting};
use crate::text::size;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make a pool on block devices or image files, and mount it
    #[command(after_help = "Examples:
  cenote pool create -s 4G -m ./tank tank mirror a.img b.img
  cenote pool create -O compression=off tank raidz1 /dev/sdb /dev/sdc /dev/sdd")]
    Create(Create),
    /// Destroy a pool and everything in it, freeing its devices for other uses
    #[command(after_help = "Example:\n  cenote pool destroy tank")]
    Destroy {
        /// Unmount datasets even if they are in use
        #[arg(short)]
        force: bool,
        pool: String,
    },
    /// Start a pool and mount it, also after a crash; with no name, list the pools found
    #[command(after_help = "Examples:
  cenote pool import -d . tank
  cenote pool import -d /dev/disk/by-id
  cenote pool import -d . -o readonly=on tank
  cenote pool import --known --wait 30")]
    Import(Import),
    /// Commit and unmount a pool, and wait for its daemon to exit
    #[command(after_help = "Example:\n  cenote pool export tank")]
    Export {
        /// Go ahead even if datasets are in use, the pool is suspended or it is not running
        #[arg(short)]
        force: bool,
        /// Import it again at the next boot
        #[arg(long)]
        keep: bool,
        /// Export every pool
        #[arg(short, conflicts_with = "pools")]
        all: bool,
        #[arg(value_name = "POOL", required_unless_present = "all")]
        pools: Vec<String>,
    },
    /// Show the space and health of pools
    #[command(after_help = "Example:\n  cenote pool list -Hp -o name,free")]
    List {
        #[command(flatten)]
        format: Format,
        /// Show each group and device
        #[arg(short)]
        verbose: bool,
        /// The properties to show
        #[arg(short = 'o', value_name = "PROPERTY,...", value_delimiter = ',')]
        #[arg(
            default_value = "name,size,alloc,free,ckpoint,expandsz,frag,cap,dedup,health,altroot"
        )]
        columns: Vec<String>,
        #[arg(value_name = "POOL")]
        pools: Vec<String>,
    },
    /// Show each device's state and errors, and the progress of jobs
    #[command(after_help = "Example:\n  cenote pool status -v tank")]
    Status(Status),
    /// Show properties of pools
    #[command(after_help = "Examples:
  cenote pool get all tank
  cenote pool get -Hp -o value pid tank")]
    Get {
        #[command(flatten)]
        query: Query,
        #[arg(value_name = "POOL")]
        pools: Vec<String>,
    },
    /// Change a property of a pool
    #[command(after_help = "Example:\n  cenote pool set cachesize=256M tank")]
    Set {
        #[arg(value_name = "PROPERTY=VALUE", value_parser = properties::split)]
        setting: Setting,
        pool: String,
    },
    /// Make every change durable, and wait for freed space to come back
    #[command(after_help = "Example:\n  cenote pool sync tank")]
    Sync {
        #[arg(value_name = "POOL")]
        pools: Vec<String>,
    },
    /// Verify every copy of every byte, and repair what is damaged
    #[command(after_help = "Example:\n  cenote pool scrub -w tank")]
    Scrub(devices::Routine),
    /// Verify an exported pool's data, structure and space accounts, writing nothing
    #[command(after_help = "Example:\n  cenote pool check -d . tank")]
    Check {
        #[command(flatten)]
        search: Search,
        /// Print JSON
        #[arg(short, long)]
        json: bool,
        /// A name or a numeric id
        pool: String,
    },
    #[command(flatten)]
    Devices(devices::Command),
    #[command(flatten)]
    Monitor(monitor::Command),
}

#[derive(Args)]
pub struct Create {
    /// Overwrite devices that hold data, and accept groups of unequal redundancy
    #[arg(short)]
    pub force: bool,
    /// Make the image files that do not exist, at this size
    #[arg(short = 's', long = "size", value_name = "SIZE", value_parser = size::parse)]
    pub image_bytes: Option<u64>,
    /// Where to mount it, or `none` [default: /POOL]
    #[arg(short)]
    pub mountpoint: Option<PathBuf>,
    /// A property of the pool: cachesize or autotrim
    #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
    pub pool_settings: Vec<Setting>,
    /// A property of its root dataset
    #[arg(short = 'O', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
    pub dataset_settings: Vec<Setting>,
    #[command(flatten)]
    pub attachment: Attachment,
    pub pool: String,
    /// Devices, each group of them led by mirror, raidz1, raidz2, raidz3, spare, log or cache
    #[arg(value_name = "DEVICE", required = true)]
    pub layout: Vec<String>,
}

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pub search: Search,
    /// Accepted for OpenZFS scripts; a pool that is in use is never imported
    #[arg(short = 'f')]
    _force: bool,
    /// If the newest commit is damaged, discard it and use the one before
    #[arg(short = 'F', requires = "pool")]
    pub rewind: bool,
    /// If the log devices are missing, go on without the writes that were synced to them
    #[arg(short = 'm', requires = "pool")]
    pub discard_log: bool,
    /// List the pools as JSON
    #[arg(short, long, conflicts_with = "pool")]
    pub json: bool,
    /// Import the pools that were imported before the last shutdown or crash
    #[arg(long, conflicts_with_all = ["pool", "json", "settings", "foreground"])]
    #[arg(conflicts_with_all = ["rewind", "discard_log", "no_mount"])]
    pub known: bool,
    /// With --known, how long to wait for devices before going on without them
    #[arg(long, value_name = "SECONDS", requires = "known", conflicts_with_all = ["pool", "json"])]
    pub wait: Option<u64>,
    /// Mount nothing
    #[arg(short = 'N', requires = "pool")]
    pub no_mount: bool,
    /// cachesize=SIZE, or readonly=on to write nothing and rescue a damaged pool
    #[arg(short = 'o', value_name = "PROPERTY=VALUE", value_parser = properties::split)]
    pub settings: Vec<Setting>,
    #[command(flatten)]
    pub attachment: Attachment,
    /// A name or a numeric id
    pub pool: Option<String>,
    /// Rename the pool
    pub new_name: Option<String>,
}

#[derive(Args)]
pub struct Status {
    /// Name the damaged files
    #[arg(short)]
    pub verbose: bool,
    /// Print JSON
    #[arg(short, long)]
    pub json: bool,
    /// Show each device's id in place of its path
    #[arg(short = 'g')]
    pub ids: bool,
    /// Accepted for OpenZFS scripts; paths are always whole, counts exact and trims shown
    #[arg(short = 'P', short_aliases = ['p', 't'], action = clap::ArgAction::Count)]
    _as_usual: u8,
    /// Show only pools that need attention
    #[arg(short = 'x')]
    pub troubled_only: bool,
    #[arg(value_name = "POOL")]
    pub pools: Vec<String>,
}

#[derive(Args)]
pub struct Search {
    /// A folder of devices or image files to look in, or one device; may be repeated
    #[arg(short = 'd', value_name = "DIR", default_value = "/dev")]
    pub places: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Attachment {
    /// Be the pool's daemon instead of starting one, as a service manager expects
    #[arg(long, requires = "pool")]
    pub foreground: bool,
}

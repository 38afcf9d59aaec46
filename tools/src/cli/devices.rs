//! The arguments of the commands that change a pool's devices and steer its jobs.

use std::path::PathBuf;

use cenote_engine::JobKind;
use clap::{Args, Subcommand, ValueEnum};

use crate::devices::fresh::Intake;
use crate::text::size;

#[derive(Subcommand)]
pub enum Command {
    /// Add groups of devices, hot spares, log devices or cache devices
    #[command(after_help = "Examples:
  cenote pool add tank mirror /dev/sdd /dev/sde
  cenote pool add -s 4G tank spare c.img
  cenote pool add tank cache /dev/nvme0n1")]
    Add(Add),
    /// Add a copy to a mirror or a plain device, or a column to a raidz group
    #[command(after_help = "Examples:
  cenote pool attach -w tank /dev/sdb /dev/sdc
  cenote pool attach --size 4G tank raidz1-0 e.img")]
    Attach {
        #[command(flatten)]
        joining: Joining,
        #[arg(value_parser = not_a_size)]
        pool: String,
        /// A device of the mirror, or the name of a group
        device: String,
        new_device: PathBuf,
    },
    /// Take one copy out of a mirror, or call off a replacement
    #[command(after_help = "Example:\n  cenote pool detach tank /dev/sdc")]
    Detach { pool: String, device: String },
    /// Copy a device's share to a new one or a spare, and then let the old one go
    #[command(after_help = "Examples:
  cenote pool replace -w tank /dev/sdb /dev/sdf
  cenote pool replace --size 4G tank b.img")]
    Replace {
        #[command(flatten)]
        joining: Joining,
        #[arg(value_parser = not_a_size)]
        pool: String,
        device: String,
        /// [default: the new disk at the old one's path]
        new_device: Option<String>,
    },
    /// Stop using devices until `pool online`, if redundancy allows
    #[command(after_help = "Example:\n  cenote pool offline tank /dev/sdb")]
    Offline(Several),
    /// Take devices back, copying only what they missed
    #[command(after_help = "Examples:
  cenote pool online -w tank /dev/sdb
  cenote pool online -e tank a.img b.img")]
    Online {
        /// Grow into all of a device that was enlarged
        #[arg(short)]
        expand: bool,
        /// Wait until they have caught up
        #[arg(short)]
        wait: bool,
        #[command(flatten)]
        named: Several,
    },
    /// Zero the error counts, and try faulted devices again
    #[command(after_help = "Example:\n  cenote pool clear tank")]
    Clear {
        pool: String,
        #[arg(value_name = "DEVICE")]
        devices: Vec<String>,
    },
    /// Erase a pool's labels from a device, which makes its data unreachable
    #[command(after_help = "Example:\n  cenote pool labelclear -f old.img")]
    Labelclear {
        /// Go ahead even if its pool could still be imported
        #[arg(short)]
        force: bool,
        device: PathBuf,
    },
    /// Move the data off devices or groups and take them out, or take out spare, log and cache devices
    #[command(after_help = "Examples:
  cenote pool remove -w tank mirror-1
  cenote pool remove tank /dev/sdf")]
    Remove {
        /// Wait for the end
        #[arg(short)]
        wait: bool,
        /// Stop the running removal, and keep the device
        #[arg(short, conflicts_with_all = ["wait", "devices"])]
        stop: bool,
        pool: String,
        #[arg(value_name = "DEVICE", required_unless_present = "stop")]
        devices: Vec<String>,
    },
    /// Change a group's parity or width, moving its data
    #[command(after_help = "Examples:
  cenote pool reshape -w tank raidz1-0 raidz2
  cenote pool reshape tank mirror-0 raidz1 /dev/sdd")]
    Reshape(Reshape),
    /// Even out the devices, and win back stranded space
    #[command(after_help = "Example:\n  cenote pool rebalance -w tank")]
    Rebalance(Routine),
    /// Discard all free space, so that SSDs stay fast and image files shrink
    #[command(after_help = "Example:\n  cenote pool trim -w tank")]
    Trim {
        /// Wait for the end
        #[arg(short, long)]
        wait: bool,
        /// Pause the running trim; `pool trim` resumes it
        #[arg(short, long, conflicts_with = "wait")]
        suspend: bool,
        /// Stop the running trim
        #[arg(short, long, conflicts_with_all = ["wait", "suspend"])]
        cancel: bool,
        #[command(flatten)]
        chosen: Pools,
    },
    /// Hold the running jobs, or one of them, until `pool resume`
    #[command(after_help = "Example:\n  cenote pool pause tank reshape")]
    Pause { pool: String, job: Option<Job> },
    /// Go on with the paused or blocked jobs, or one of them
    #[command(after_help = "Example:\n  cenote pool resume -w tank")]
    Resume {
        /// Wait for the end
        #[arg(short)]
        wait: bool,
        pool: String,
        job: Option<Job>,
    },
    /// Give up a job; a reshape moves its data back
    #[command(after_help = "Example:\n  cenote pool cancel tank reshape")]
    Cancel { pool: String, job: Job },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Job {
    Scrub,
    Resilver,
    Remove,
    Reshape,
    Rebalance,
    Trim,
}

impl From<Job> for JobKind {
    fn from(job: Job) -> Self {
        match job {
            Job::Scrub => Self::Scrub,
            Job::Resilver => Self::Resilver,
            Job::Remove => Self::Remove,
            Job::Reshape => Self::Reshape,
            Job::Rebalance => Self::Rebalance,
            Job::Trim => Self::Trim,
        }
    }
}

#[derive(Args)]
pub struct Pools {
    /// Every pool
    #[arg(short, long, conflicts_with = "pools")]
    pub all: bool,
    #[arg(value_name = "POOL", required_unless_present = "all")]
    pub pools: Vec<String>,
}

// What `scrub` and `rebalance` share.
#[derive(Args)]
pub struct Routine {
    /// Wait for the end, and fail unless all went well
    #[arg(short)]
    pub wait: bool,
    /// Pause it; the same command without -p resumes it
    #[arg(short, conflicts_with = "wait")]
    pub pause: bool,
    /// Stop it
    #[arg(short, conflicts_with_all = ["wait", "pause"])]
    pub stop: bool,
    #[command(flatten)]
    pub chosen: Pools,
}

#[derive(Args)]
pub struct Several {
    pub pool: String,
    #[arg(value_name = "DEVICE", required = true)]
    pub devices: Vec<String>,
}

// What every command that takes new devices shares.
#[derive(Args)]
pub struct Newcomers {
    /// Overwrite devices that hold data, and accept less redundancy than the pool has
    #[arg(short)]
    pub force: bool,
    /// Make the image files that do not exist, at this size
    #[arg(long, value_parser = size::parse)]
    size: Option<u64>,
    /// Wait until the data has been copied
    #[arg(short)]
    pub wait: bool,
}

impl Newcomers {
    pub fn intake(&self) -> Intake {
        Intake { image_bytes: self.size, force: self.force }
    }
}

#[derive(Args)]
pub struct Joining {
    #[command(flatten)]
    pub new: Newcomers,
    /// Accepted for OpenZFS scripts; the copy is made in the usual way
    #[arg(short = 's')]
    _sequential: bool,
}

#[derive(Args)]
#[command(mut_arg("size", |size| size.short('s')))]
pub struct Add {
    #[command(flatten)]
    pub new: Newcomers,
    /// Check the devices and show the result, changing nothing
    #[arg(short = 'n')]
    pub dry_run: bool,
    pub pool: String,
    /// Devices, each group of them led by mirror, raidz1, raidz2, raidz3, spare, log or cache
    #[arg(value_name = "DEVICE", required = true)]
    pub layout: Vec<String>,
}

#[derive(Args)]
pub struct Reshape {
    #[command(flatten)]
    pub new: Newcomers,
    pub pool: String,
    /// Its name in `pool status`, or one of its devices
    pub group: String,
    /// plain, mirror, raidz1, raidz2 or raidz3; raidz2:4d has 4 data columns
    pub layout: String,
    /// Devices to add to the group first
    #[arg(value_name = "NEW_DEVICE")]
    pub devices: Vec<PathBuf>,
}

/// In `pool create` a size follows `-s`, which here takes no value.
fn not_a_size(word: &str) -> Result<String, &'static str> {
    match size::parse(word) {
        Ok(_) => Err("to make an image file here, write --size SIZE"),
        Err(_) => Ok(word.to_owned()),
    }
}

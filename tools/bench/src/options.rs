//! The command line.

use std::fmt;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum, value_parser};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
/// The largest single read or write, and so the largest of the small files.
pub const MAX_TRANSFER_KIB: u64 = 16 * 1024;

/// In the order of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    List,
    Epoch,
    EpochSingle,
    EpochSnapshot,
    EpochCached,
    EpochLarge,
    Create,
    Delete,
    Write,
    Read,
    ReadDirect,
    ReadMapped,
    WriteText,
    ReadText,
    MlperfSamples,
    MlperfImages,
    MlperfShards,
    MlperfSave,
    MlperfRestore,
    Fsync,
    Snapshot,
    Clone,
    SnapshotLate,
    CloneLate,
    Replicate,
    Scrub,
    Ingest,
    PySmall,
    PyLoader,
    PyLarge,
    PyLargeAlike,
    PyLargeDisk,
    PyFile,
    PyFileDisk,
    PyModel,
    Scale,
    Changes,
    Hash,
    ListSnapshots,
    Growth,
    Volumes,
    Cluster,
    MendLarge,
    MendSmall,
    Degraded,
    Contended,
}

/// These take minutes, so they run only when named.
const SLOW: [Workload; 13] = [
    Workload::SnapshotLate,
    Workload::CloneLate,
    Workload::Scale,
    Workload::Changes,
    Workload::Hash,
    Workload::ListSnapshots,
    Workload::Growth,
    Workload::Volumes,
    Workload::Cluster,
    Workload::MendLarge,
    Workload::MendSmall,
    Workload::Degraded,
    Workload::Contended,
];

/// The direct client's and `ingest`'s. They run only when named, and under the memory limit.
pub const DIRECT: [Workload; 9] = {
    use Workload::*;
    [Ingest, PySmall, PyLoader, PyLarge, PyLargeAlike, PyLargeDisk, PyFile, PyFileDisk, PyModel]
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SideName {
    Btrfs,
    Cenote,
}

impl fmt::Display for SideName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Btrfs => "btrfs",
            Self::Cenote => "Cenote",
        })
    }
}

/// Measures a Cenote mirror beside btrfs RAID1 on the same disk, and prints a Markdown table.
#[derive(Parser)]
#[command(after_help = "Example: scripts/bench --only list,epoch --files 20000 --rounds 5")]
pub struct Options {
    /// Workloads to run, separated by commas [default: those before ingest, but for the late ones]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Run one side only
    #[arg(long)]
    pub side: Option<SideName>,
    /// How often each side runs each workload
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    pub rounds: u64,
    /// A folder on the disk to measure; the images go in a temporary folder inside it
    #[arg(long, default_value = "/var/tmp")]
    pub dir: PathBuf,
    /// The cenote binary [default: the one beside this program]
    #[arg(long)]
    pub cenote: Option<PathBuf>,
    /// A pool property to give at create and import, such as cachesize=1G; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub pool_property: Vec<String>,

    /// Also draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// Small files for create, list, epoch, snapshot, clone and replicate
    #[arg(long, default_value_t = 100_000, value_parser = count())]
    pub files: u64,
    /// Small files for epoch-single, epoch-snapshot, epoch-cached, delete and growth
    #[arg(long, default_value_t = 20_000, value_parser = count())]
    pub few_files: u64,
    /// The size of a small file
    #[arg(long, default_value_t = 8, value_parser = transfer_kib())]
    pub file_kib: u64,
    /// Files for epoch-large
    #[arg(long, default_value_t = 10_000, value_parser = count())]
    pub large_files: u64,
    /// The size of a file for epoch-large
    #[arg(long, default_value_t = 110, value_parser = transfer_kib())]
    pub large_file_kib: u64,
    /// Files in each directory
    #[arg(long, default_value_t = 1000, value_parser = count())]
    pub files_per_directory: u64,
    /// Threads that read files
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u64).range(1..=1024))]
    pub readers: u64,
    /// Threads that create files
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..=1024))]
    pub writers: u64,
    /// Start first epochs straight after mounting, without listing the files as a loader does
    #[arg(long)]
    pub unlisted: bool,

    /// The size of the file for write, scrub, and the read and text workloads
    #[arg(long, default_value_t = 2048, value_parser = count())]
    pub checkpoint_mib: u64,
    /// The size of each read and write of that file
    #[arg(long, default_value_t = 1024, value_parser = transfer_kib())]
    pub transfer_kib: u64,
    /// A folder of real text files, which the text workloads write one after another
    #[arg(long, default_value = "/usr")]
    pub text_from: PathBuf,
    /// The size of each MLPerf-shaped dataset, and of the checkpoint of all its ranks
    #[arg(long, default_value_t = 2048, value_parser = count())]
    pub mlperf_mib: u64,
    /// The size of a sample for mlperf-samples, and of a shard for mlperf-shards
    #[arg(long, default_value_t = 150, value_parser = count())]
    pub sample_mb: u64,
    /// Writes for fsync
    #[arg(long, default_value_t = 2000, value_parser = count())]
    pub syncs: u64,
    /// Files for scale and changes
    #[arg(long, default_value_t = 1_000_000, value_parser = count())]
    pub scale_files: u64,
    /// The size of a file for scale and changes
    #[arg(long, default_value_t = 4, value_parser = transfer_kib())]
    pub scale_file_kib: u64,
    /// Snapshots taken before snapshot-late and clone-late
    #[arg(long, default_value_t = 10_000, value_parser = count())]
    pub snapshots: u64,
    /// Snapshots for list-snapshots, rounded up to a hundred
    #[arg(long, default_value_t = 100_000, value_parser = count())]
    pub listed_snapshots: u64,
    /// The size of the file for hash
    #[arg(long, default_value_t = 4096, value_parser = count())]
    pub hash_mib: u64,
    /// The size of the pool that growth ages
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u64).range(128..=1 << 30))]
    pub aged_mib: u64,
    /// The size of the large file for cluster
    #[arg(long, default_value_t = 512, value_parser = count())]
    pub cluster_mib: u64,
    /// Small files for cluster
    #[arg(long, default_value_t = 1000, value_parser = count())]
    pub cluster_files: u64,

    #[command(flatten)]
    pub volume: VolumeOptions,
    #[command(flatten)]
    pub direct: DirectOptions,

    /// The limit of the memory cgroup, which also holds the daemon; 0 for no cgroup
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u64).range(..=1 << 30))]
    pub memory_mib: u64,
    /// Workloads with at least this much data run in the cgroup (scale and growth never do)
    #[arg(long, default_value_t = 1024)]
    confine_from_mib: u64,
}

#[derive(Args)]
pub struct VolumeOptions {
    /// The size of the volume for volumes
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u64).range(8..=1 << 30))]
    pub volume_mib: u64,
    /// How long each of its jobs runs
    #[arg(long, default_value_t = 3000, value_parser = value_parser!(u64).range(1..))]
    pub volume_milliseconds: u64,
    /// A property to create it with, such as volblocksize=4K; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub volume_property: Vec<String>,
}

#[derive(Args)]
pub struct DirectOptions {
    /// For the py- workloads, a Python that `scripts/install-client` made
    #[arg(long, default_value = "target/torch/bin/python")]
    pub python: PathBuf,
    /// The numbers of threads to try on btrfs; the best counts
    #[arg(long, value_delimiter = ',', default_value = "4,16", value_parser = value_parser!(u64).range(1..))]
    pub python_threads: Vec<u64>,
    /// A safetensors file for py-model
    #[arg(long)]
    pub model: Option<PathBuf>,
}

fn count() -> clap::builder::RangedU64ValueParser {
    value_parser!(u64).range(1..=1 << 30)
}

fn transfer_kib() -> clap::builder::RangedU64ValueParser {
    value_parser!(u64).range(1..=MAX_TRANSFER_KIB)
}

impl Options {
    pub fn wants(&self, workload: Workload) -> bool {
        self.only.contains(&workload)
            || self.only.is_empty() && !SLOW.contains(&workload) && !DIRECT.contains(&workload)
    }

    pub fn confines(&self, data_bytes: u64) -> bool {
        self.memory_mib > 0 && data_bytes / MIB >= self.confine_from_mib
    }
}

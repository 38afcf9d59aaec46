//! What the engine reports about datasets, scrubs and damage.

use std::collections::BTreeMap;

use cenote_pool::{PoolStatus, Txg};
use serde::{Deserialize, Serialize};

use crate::types::{Timestamp, VolumeShape};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PropertySource {
    Default,
    Local,
    Received,
    Inherited { from: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Property {
    pub value: String,
    pub source: PropertySource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatasetType {
    #[default]
    Filesystem,
    Volume,
    Snapshot,
    Bookmark,
}

/// What to list besides filesystems and volumes, and how far down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// A filesystem's snapshots and bookmarks are one step below it.
    pub depth: usize,
    pub snapshots: bool,
    pub bookmarks: bool,
}

/// Sizes are of stored sectors, without parity or mirror copies, as of the last commit. A block
/// that has been cloned counts once for each file that has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DatasetInfo {
    /// `pool/path`, `pool/path@snapshot` or `pool/path#bookmark`.
    pub name: String,
    pub kind: DatasetType,
    /// Also for a volume's snapshots.
    pub volume: Option<VolumeShape>,
    pub guid: u64,
    pub created: Timestamp,
    pub created_txg: Txg,
    pub origin: Option<String>,
    pub clones: Vec<String>,
    pub holds: BTreeMap<String, Timestamp>,
    pub is_destroy_deferred: bool,
    pub resume_token: Option<String>,
    /// It is only the saved start of a receive, and cannot be opened.
    pub is_incomplete: bool,
    /// What destroying it would free: for a filesystem, the sum of the next four.
    pub used_bytes: u64,
    pub used_by_dataset_bytes: u64,
    pub used_by_snapshots_bytes: u64,
    pub used_by_children_bytes: u64,
    pub used_by_refreservation_bytes: u64,
    /// What it uses, without unspent reservations.
    pub stored_used_bytes: u64,
    /// The same before compression.
    pub logical_used_bytes: u64,
    pub referenced_bytes: u64,
    /// What it references, before compression.
    pub logical_referenced_bytes: u64,
    /// What it references, and the snapshot before it does not.
    pub written_bytes: u64,
    pub available_bytes: u64,
    /// Every settable property that applies, with inheritance resolved.
    pub properties: BTreeMap<String, Property>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScrubStatus {
    /// It covers only what a returning device missed.
    pub resilver: bool,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub total_bytes: u64,
    pub scanned_bytes: u64,
    pub repaired_bytes: u64,
    /// Records that could not be repaired.
    pub errors: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobKind {
    Scrub,
    Resilver,
    Remove,
    Reshape,
    Rebalance,
    Trim,
}

impl JobKind {
    pub const ALL: [Self; 6] =
        [Self::Scrub, Self::Resilver, Self::Remove, Self::Reshape, Self::Rebalance, Self::Trim];

    /// Jobs on one track run one at a time.
    pub(crate) fn track(self) -> usize {
        match self {
            Self::Scrub | Self::Resilver => 0,
            Self::Remove | Self::Reshape | Self::Rebalance => 1,
            Self::Trim => 2,
        }
    }
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Paused,
    Finished,
    Cancelled,
    /// It cannot go on for now. The text says why, and what to do.
    Blocked(String),
}

impl JobState {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled)
    }

    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub kind: JobKind,
    pub state: JobState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub done_bytes: u64,
    /// An estimate until it has finished.
    pub total_bytes: u64,
}

/// Something that could not be read or repaired.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Damage {
    /// A dataset's or snapshot's full name, or the pool's for its own metadata.
    pub dataset: String,
    /// The file, from the dataset's root and starting with `/`; `None` for metadata.
    pub path: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub pool: PoolStatus,
    /// The running scrub, or else the last one.
    pub scrub: Option<ScrubStatus>,
    /// The current or last scrub or resilver, move and trim.
    pub jobs: Vec<JobStatus>,
    /// Space of destroyed datasets and snapshots that is still to be returned.
    pub freeing_bytes: u64,
    pub damaged_objects: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckReport {
    /// Empty when the pool is sound and no space is leaked.
    pub problems: Vec<String>,
    /// Sectors that are bad or absent on some device, but that redundancy still covers.
    pub repairable_sectors: u64,
    pub datasets: u64,
    pub files: u64,
    pub checked_bytes: u64,
}

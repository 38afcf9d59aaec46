//! What a pool reports about itself.

use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::units::Txg;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Health {
    Online,
    /// Usable, with less redundancy than it was built with.
    Degraded,
    /// Redundancy has run out, or a commit failed: writes and syncs are refused.
    Suspended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    Online,
    /// Present and written to, but still lacking what it missed while away.
    Stale,
    /// It failed a write or a flush, and is not used again until it is cleared or imported.
    Faulted,
    Missing,
    /// Taken out of use on request.
    Offline,
}

/// Why some segments have to be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evacuation {
    /// A member is leaving, which may narrow its group too.
    Removal,
    Reshape,
}

/// How the pool was left by its newest commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolState {
    /// In use, or not exported before a crash.
    Active,
    Exported,
    Destroyed,
}

/// One kind of request to one device, since the import.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub operations: u64,
    pub bytes: u64,
    /// Latency is sampled: these are the operations that were timed, and their total.
    pub timed_operations: u64,
    pub timed_nanoseconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub id: u64,
    /// Where it is, or where it was last seen.
    pub path: String,
    pub state: MemberState,
    pub read_errors: u64,
    pub write_errors: u64,
    pub checksum_errors: u64,
    pub reads: Traffic,
    pub writes: Traffic,
    pub flushes: Traffic,
    pub discards: Traffic,
    /// What segments can be cut from, and what they have taken.
    pub size_bytes: u64,
    pub allocated_bytes: u64,
    /// How much the device has grown since it was labelled.
    pub expandable_bytes: u64,
    /// The member that this one is being filled to replace.
    pub replaces: Option<u64>,
    pub is_leaving: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    /// It does not change when another group is removed.
    pub number: usize,
    pub layout: Layout,
    /// What it is being reshaped from.
    pub former_layout: Option<Layout>,
    pub health: Health,
    pub members: Vec<MemberStatus>,
}

/// Raw sizes count parity and mirror copies; a row with any live sector counts as allocated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub id: u64,
    pub health: Health,
    pub read_only: bool,
    pub txg: Txg,
    pub groups: Vec<GroupStatus>,
    pub spares: Vec<MemberStatus>,
    pub logs: Vec<MemberStatus>,
    pub caches: Vec<MemberStatus>,
    pub raw_size_bytes: u64,
    pub raw_allocated_bytes: u64,
    /// Dead sectors in rows that are partly live.
    pub stranded_bytes: u64,
    pub cache_budget_bytes: u64,
    pub cache_used_bytes: u64,
}

/// What one device says about the pool it belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub pool_id: u64,
    pub member_id: u64,
    /// As of this device's newest root, whose number is `txg`.
    pub pool_name: String,
    pub state: PoolState,
    pub txg: Txg,
}

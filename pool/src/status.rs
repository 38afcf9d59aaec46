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
    /// It failed a write or a flush, and is not used again until the next import.
    Faulted,
    Missing,
}

/// How the pool was left by its newest commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolState {
    /// In use, or not exported before a crash.
    Active,
    Exported,
    Destroyed,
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
    pub bytes_read: u64,
    pub bytes_written: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    pub layout: Layout,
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
    pub raw_size_bytes: u64,
    pub raw_allocated_bytes: u64,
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

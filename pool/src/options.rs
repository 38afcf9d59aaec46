//! What a caller decides when it makes or opens a pool.

use crate::io::DeviceSlot;
use crate::layout::Layout;

/// A source of unpredictable numbers; a simulator supplies a seeded one.
pub trait Entropy: Send + Sync {
    fn next_u64(&self) -> u64;
}

#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub layout: Layout,
    /// At least as many as the layout has columns.
    pub devices: Vec<DeviceSlot>,
}

#[derive(Clone, Debug)]
pub struct PoolSpec {
    pub name: String,
    pub groups: Vec<GroupSpec>,
}

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Write nothing, and accept a pool too damaged to write to.
    pub read_only: bool,
    /// If the newest commit is damaged, discard it and use the one before.
    pub rewind: bool,
    /// If the log devices are missing, go on without the writes that were synced to them.
    pub discard_log: bool,
    pub new_name: Option<String>,
}

/// Sizes that a simulator shrinks so that rare paths run often.
#[derive(Clone, Debug)]
pub struct PoolLimits {
    pub min_device_bytes: u64,
    /// The least a segment takes from each device.
    pub min_extent_bytes: u64,
    /// The least each device sets aside for the intent log.
    pub min_log_bytes: u64,
    /// The longest chain of space changes before it is condensed.
    pub space_log_records: usize,
    pub cache_bytes: u64,
}

impl Default for PoolLimits {
    fn default() -> Self {
        Self {
            min_device_bytes: 64 << 20,
            min_extent_bytes: 1 << 20,
            min_log_bytes: 2 << 20,
            space_log_records: 128,
            cache_bytes: 1 << 30,
        }
    }
}

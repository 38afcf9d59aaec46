//! What the engine takes from the outside world, so that a simulator can replace it.

use std::sync::Arc;

use cenote_pool::{Entropy, PoolLimits};

use crate::types::Timestamp;

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

#[derive(Clone)]
pub struct Env {
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub limits: Limits,
}

/// Sizes that a simulator shrinks so that rare paths run often.
#[derive(Clone, Debug)]
pub struct Limits {
    pub pool: PoolLimits,
    /// The size tree nodes are filled to.
    pub node_bytes: usize,
    /// Records up to this size are stored inside their leaf.
    pub inline_bytes: usize,
    /// Memory for changes not yet on the devices; writers wait at this point.
    pub dirty_bytes: usize,
    /// How much full-record data is written in one go between commits.
    pub stream_bytes: usize,
    /// With more than this unlogged in a dataset, `fsync` commits instead of logging.
    pub backlog_bytes: usize,
    /// The least space kept back from ordinary writes, so that a full pool can be emptied.
    pub min_reserve_bytes: u64,
    /// How many tree items one step of a scrub, a destroy or a long count handles.
    pub step_items: usize,
    /// The bits of a name's hash that are used; fewer force collisions.
    pub name_hash_mask: u64,
}

impl Limits {
    /// How many of a file's records are gone through under one hold of its dataset's lock.
    pub(crate) fn records_per_lock(&self) -> usize {
        self.step_items.div_ceil(16)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pool: PoolLimits::default(),
            node_bytes: 32 << 10,
            inline_bytes: 3 << 10,
            dirty_bytes: 96 << 20,
            stream_bytes: 2 << 20,
            backlog_bytes: 1 << 20,
            min_reserve_bytes: 8 << 20,
            step_items: 16 << 10,
            name_hash_mask: u64::MAX,
        }
    }
}

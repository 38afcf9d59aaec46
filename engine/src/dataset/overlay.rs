//! The changes of one transaction group to one dataset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cenote_pool::Charge;

use super::Meters;
use super::dirty::DirtyRecord;
use crate::format::key::Key;

pub enum Staged {
    Value(Vec<u8>),
    Record(Arc<DirtyRecord>),
    Deleted,
}

/// What an item costs in memory besides its value.
const ITEM_OVERHEAD_BYTES: u64 = 128;

/// Items win over cleared ranges, which hide only what lies below this overlay.
pub struct Overlay {
    pub items: BTreeMap<Key, Staged>,
    /// Start to end; disjoint.
    cleared: BTreeMap<Key, Key>,
    memory: Charge,
    pub reserved: Charge,
    /// The part of `reserved` that is for rewriting existing nodes.
    pub reserved_for_paths: u64,
    /// The part of `reserved` that is for the tree's growth.
    pub reserved_for_growth: u64,
    /// What it adds to the dataset, charged to each quota above.
    pub under_quotas: Vec<Charge>,
}

fn memory_of(staged: &Staged) -> u64 {
    ITEM_OVERHEAD_BYTES
        + match staged {
            Staged::Value(value) => value.len() as u64,
            Staged::Record(record) => 256 + u64::from(record.plain_bytes) / 512,
            Staged::Deleted => 0,
        }
}

impl Overlay {
    pub fn new(meters: &Meters) -> Self {
        Self {
            items: BTreeMap::new(),
            cleared: BTreeMap::new(),
            memory: meters.dirty.charge(0),
            reserved: meters.reserved.charge(0),
            reserved_for_paths: 0,
            reserved_for_growth: 0,
            under_quotas: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.cleared.is_empty()
    }

    pub fn set(&mut self, key: Key, staged: Staged) {
        let added = memory_of(&staged);
        let removed = self.items.insert(key, staged).as_ref().map_or(0, memory_of);
        if added != removed {
            self.memory.set(self.memory.bytes() + added - removed);
        }
    }

    pub fn clear(&mut self, mut keys: Range<Key>) {
        let mut memory = self.memory.bytes() + ITEM_OVERHEAD_BYTES;
        while let Some((&key, staged)) = self.items.range(keys.clone()).next() {
            memory -= memory_of(staged);
            self.items.remove(&key);
        }
        self.memory.set(memory);
        while let Some((&start, &end)) = self.cleared.range(..=keys.end).next_back()
            && end >= keys.start
        {
            keys = keys.start.min(start)..keys.end.max(end);
            self.cleared.remove(&start);
        }
        self.cleared.insert(keys.start, keys.end);
    }

    /// The end of the cleared range that holds `key`.
    pub fn cleared_until(&self, key: Key) -> Option<Key> {
        self.cleared.range(..=key).next_back().map(|(_, &end)| end).filter(|&end| key < end)
    }

    pub fn cleared(&self) -> Vec<Range<Key>> {
        self.cleared.iter().map(|(&start, &end)| start..end).collect()
    }
}

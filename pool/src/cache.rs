//! One byte budget for the plain content of nodes and records.
//!
//! Entries are keyed by their hash, so an entry can never be out of date.

use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use rustc_hash::FxBuildHasher;

use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::meter::{Charge, Meter};

/// Nodes are validated on their way in, so file data with the same bytes must not stand in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Node,
    Data,
    /// Read ahead of any request, and dropped once it has been served.
    Prefetched,
}

type Key = (Class, [u8; 32]);

/// What an entry costs beyond its bytes: key, links, table slot and allocator rounding.
const ENTRY_OVERHEAD_BYTES: u64 = 160;
const SHARD_BYTES: u64 = 32 << 20;
const MAX_SHARDS: u64 = 16;
const TYPICAL_ENTRY_BYTES: u64 = 16 << 10;

#[derive(Clone)]
struct Entry {
    content: Arc<[u8]>,
    _prefetched: Option<Arc<Charge>>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Entry> for ByBytes {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        entry.content.len() as u64 * 9 / 8 + ENTRY_OVERHEAD_BYTES
    }
}

pub struct Cache {
    entries: quick_cache::sync::Cache<Key, Entry, ByBytes, FxBuildHasher>,
    prefetched: Meter,
}

impl Cache {
    pub(crate) fn new(budget_bytes: u64) -> Self {
        let options = OptionsBuilder::new()
            .shards((budget_bytes / SHARD_BYTES).clamp(1, MAX_SHARDS) as usize)
            .estimated_items_capacity(
                (budget_bytes / TYPICAL_ENTRY_BYTES).clamp(64, 1 << 20) as usize
            )
            .weight_capacity(budget_bytes)
            .hot_allocation(0.9)
            .build()
            .expect("both capacities are set");
        let lifecycle = DefaultLifecycle::default();
        let entries =
            quick_cache::sync::Cache::with_options(options, ByBytes, FxBuildHasher, lifecycle);
        Self { entries, prefetched: Meter::default() }
    }

    fn entry(&self, class: Class, content: Arc<[u8]>) -> Entry {
        let charge = || Arc::new(self.prefetched.charge(content.len() as u64));
        Entry { _prefetched: (class == Class::Prefetched).then(charge), content }
    }

    pub fn get(&self, class: Class, pointer: &Pointer) -> Option<Arc<[u8]>> {
        self.entries.get(&(class, pointer.hash)).map(|entry| entry.content)
    }

    /// Callers that miss together share one load.
    pub fn get_or_load(
        &self,
        class: Class,
        pointer: &Pointer,
        load: impl FnOnce() -> Result<Arc<[u8]>>,
    ) -> Result<Arc<[u8]>> {
        let load = || load().map(|content| self.entry(class, content));
        self.entries.get_or_insert_with(&(class, pointer.hash), load).map(|entry| entry.content)
    }

    pub fn insert(&self, class: Class, pointer: &Pointer, content: Arc<[u8]>) {
        self.entries.insert((class, pointer.hash), self.entry(class, content));
    }

    pub fn take(&self, class: Class, pointer: &Pointer) -> Option<Arc<[u8]>> {
        self.entries.remove(&(class, pointer.hash)).map(|(_, entry)| entry.content)
    }

    pub fn prefetched_bytes(&self) -> u64 {
        self.prefetched.bytes()
    }

    pub fn drop_prefetched(&self) {
        self.entries.retain(|key, _| key.0 != Class::Prefetched);
    }

    pub fn budget_bytes(&self) -> u64 {
        self.entries.capacity()
    }

    pub fn used_bytes(&self) -> u64 {
        self.entries.weight()
    }

    pub fn set_budget(&self, bytes: u64) {
        self.entries.set_capacity(bytes);
    }
}

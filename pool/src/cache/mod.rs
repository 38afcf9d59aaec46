//! One byte budget for the plain content of nodes and records.
//!
//! Entries are keyed by their hash, so they can never be out of date; prefetched records are found
//! by number and checked. A hit takes one shard's lock, shared, and notes the time; all ordering is
//! left to whoever needs room. Time is counted in misses, so a run of hits writes to nothing that
//! all threads share.
//!
//! Locks are taken in the order policy, then a shard of the entries or of the misses.

mod data;
mod entries;
mod misses;
mod pages;
mod piece;
mod policy;
mod regret;
mod shelf;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::entries::{Content, Entries, Key};
pub(crate) use self::misses::{Misses, Sightings};
pub use self::pages::Pages;
use self::policy::{Arrival, Policy, Removed};
pub(crate) use self::shelf::Item;
pub use self::shelf::{Label, Proof, SHELF_RECORDS, Version};
use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::meter::Meter;

/// Nodes are validated on their way in, so file data with the same bytes must not stand in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Node,
    /// A compressed record, held while it is read in parts.
    Decoded,
    /// Read ahead of any request, and dropped once it has been served.
    Prefetched,
    /// File data that has missed twice, so that the kernel evidently does not keep it.
    Data,
}

/// Counts since the import, and present sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheStats {
    pub node_hits: u64,
    pub node_misses: u64,
    pub data_hit_bytes: u64,
    /// Includes what prefetch supplied.
    pub data_miss_bytes: u64,
    pub prefetched_bytes: u64,
    pub prefetch_used_bytes: u64,
    pub budget_bytes: u64,
    pub used_bytes: u64,
    pub node_bytes: u64,
    pub data_bytes: u64,
}

/// `None` if it failed, which says nothing about another record with the same content.
type Load = Arc<OnceLock<Option<Arc<[u8]>>>>;

pub struct Cache {
    entries: Entries,
    misses: Misses,
    /// Memory held elsewhere that counts against the budget.
    outside: Meter,
    /// What prefetches under way will add.
    arriving: Meter,
    policy: Mutex<Policy>,
    loads: Mutex<FxHashMap<Key, Load>>,
    node_misses: AtomicU64,
    data_miss_bytes: AtomicU64,
    prefetched_bytes: AtomicU64,
    prefetch_used_bytes: AtomicU64,
}

impl Cache {
    pub(crate) fn new(budget_bytes: u64, outside: Meter) -> Self {
        let cache = Self {
            entries: Entries::new(),
            misses: Misses::new(),
            outside,
            arriving: Meter::default(),
            policy: Mutex::default(),
            loads: Mutex::default(),
            node_misses: 0.into(),
            data_miss_bytes: 0.into(),
            prefetched_bytes: 0.into(),
            prefetch_used_bytes: 0.into(),
        };
        cache.set_budget(budget_bytes);
        cache
    }

    pub fn get(&self, class: Class, pointer: &Pointer) -> Option<Arc<[u8]>> {
        self.entries.get(&Key::whole(class, pointer))
    }

    /// Callers that miss together share one load.
    pub fn get_or_load(
        &self,
        class: Class,
        pointer: &Pointer,
        load: impl Fn() -> Result<Arc<[u8]>>,
    ) -> Result<Arc<[u8]>> {
        let key = Key::whole(class, pointer);
        if let Some(content) = self.entries.get(&key) {
            return Ok(content);
        }
        let load_and_keep = || {
            self.node_misses.fetch_add(u64::from(class == Class::Node), Relaxed);
            load().inspect(|content| self.keep(key, content.clone(), Arrival::Read))
        };
        let (shared, mut own) = (self.loads.lock().entry(key).or_default().clone(), None);
        let loaded = shared.get_or_init(|| {
            let outcome = own.insert(self.entries.get(&key).map_or_else(load_and_keep, Ok));
            self.loads.lock().remove(&key);
            outcome.clone().ok()
        });
        own.or_else(|| loaded.clone().map(Ok)).unwrap_or_else(load_and_keep)
    }

    /// For content that nobody has asked for yet.
    pub fn insert(&self, class: Class, pointer: &Pointer, content: Arc<[u8]>) {
        self.keep(Key::whole(class, pointer), content, Arrival::Unasked);
    }

    fn keep(&self, key: Key, content: Arc<[u8]>, arrival: Arrival) {
        self.policy.lock().insert(self, key, Content::Whole(content), arrival);
    }

    pub fn take(&self, class: Class, pointer: &Pointer) -> Option<Arc<[u8]>> {
        let key = Key::whole(class, pointer);
        let content = self.entries.get(&key)?;
        self.policy.lock().remove(self, key.id());
        Some(content)
    }

    /// Lets go of all file data if none has been read a second time since the last call. The age
    /// of an entry alone says nothing, since one epoch may take hours.
    pub fn release_idle(&self) {
        self.evict(|policy| policy.release_idle(self));
    }

    pub fn budget_bytes(&self) -> u64 {
        self.policy.lock().budget_bytes()
    }

    pub fn used_bytes(&self) -> u64 {
        self.policy.lock().used_bytes(self)
    }

    pub fn set_budget(&self, bytes: u64) {
        self.evict(|policy| policy.set_budget(self, bytes));
    }

    /// Makes way for bookkeeping that has grown.
    pub(crate) fn trim(&self) {
        self.evict(|policy| policy.trim(self));
    }

    /// Freeing gigabytes takes seconds, so it happens outside the lock.
    fn evict(&self, remove: impl FnOnce(&mut Policy) -> Removed) {
        let removed = remove(&mut self.policy.lock());
        drop(removed);
    }

    /// What is used that no entry holds.
    fn bookkeeping_bytes(&self) -> u64 {
        self.misses.bytes() + self.outside.bytes()
    }

    pub fn stats(&self) -> CacheStats {
        let ((node_hits, data_hit_bytes), policy) = (self.entries.hits(), self.policy.lock());
        CacheStats {
            node_hits,
            node_misses: self.node_misses.load(Relaxed),
            data_hit_bytes,
            data_miss_bytes: self.data_miss_bytes.load(Relaxed),
            prefetched_bytes: self.prefetched_bytes.load(Relaxed),
            prefetch_used_bytes: self.prefetch_used_bytes.load(Relaxed),
            budget_bytes: policy.budget_bytes(),
            used_bytes: policy.used_bytes(self),
            node_bytes: policy.bytes(Class::Node),
            data_bytes: policy.bytes(Class::Data),
        }
    }
}

#[cfg(test)]
mod tests;

//! Holds prefetched records until they are read.
//!
//! A record is shelved under its reader's number for it, so that a read needs no pointer to find
//! it. Such a number may come to mean other bytes, so each request brings a proof.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::{Content, Key};
use super::pages::Pages;
use super::policy::{Arrival, Policy};
use super::{Cache, Class};
use crate::format::pointer::Pointer;
use crate::meter::Charge;

/// Records with consecutive numbers share an entry of the cache, and are evicted together.
pub const SHELF_RECORDS: u64 = 64;
/// What an item costs beyond its pages and its slot.
const ITEM_BYTES: u64 = 64;

#[derive(Clone, Copy)]
pub struct Label {
    pub set: u64,
    pub number: u64,
}

impl Label {
    fn key(self) -> Key {
        Key::shelf(self.set, self.number / SHELF_RECORDS)
    }

    fn slot(self) -> usize {
        (self.number % SHELF_RECORDS) as usize
    }
}

/// A state of a set. None of its numbers changes its meaning within one.
pub type Version = [u64; 2];

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Version(Version),
    Pointer(&'a Pointer),
}

#[derive(Clone)]
pub(crate) struct Item {
    pub version: Version,
    pub hash: [u8; 32],
    pub content: Arc<Pages>,
}

impl Item {
    pub fn weight_for(len: usize) -> u64 {
        ITEM_BYTES + Pages::memory_for(len) as u64
    }

    pub fn weight(&self) -> u64 {
        Self::weight_for(self.content.len())
    }

    fn is_proven(&self, proof: Proof<'_>) -> bool {
        match proof {
            Proof::Version(version) => self.version == version,
            Proof::Pointer(pointer) => self.hash == pointer.hash,
        }
    }
}

type Slots = [Option<Item>; SHELF_RECORDS as usize];

pub(super) struct Shelf {
    slots: Box<Slots>,
    item_bytes: u64,
}

impl Shelf {
    fn new() -> Self {
        Self { slots: Box::new([const { None }; _]), item_bytes: 0 }
    }

    pub fn weight(&self) -> u64 {
        size_of::<Slots>() as u64 + self.item_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.item_bytes == 0
    }

    pub fn replace(&mut self, slot: usize, item: Option<Item>) -> Option<Item> {
        self.item_bytes += item.as_ref().map_or(0, Item::weight);
        let old = std::mem::replace(&mut self.slots[slot], item);
        self.item_bytes -= old.as_ref().map_or(0, Item::weight);
        old
    }
}

impl Cache {
    /// Takes items whose numbers are neighbours of `near`.
    pub(crate) fn shelve(&self, near: Label, items: impl Iterator<Item = (Label, Item)>) {
        let (key, mut policy) = (near.key(), self.policy.lock());
        let earlier = policy.remove(self, key.id()).filter(|entry| entry.is_for(&key));
        let mut shelf = match earlier.map(|entry| entry.content) {
            Some(Content::Shelf(shelf)) => shelf,
            _ => Shelf::new(),
        };
        for (label, item) in items {
            assert!(label.key() == key, "one shelf at a time");
            self.prefetched_bytes.fetch_add(item.content.len() as u64, Relaxed);
            shelf.replace(label.slot(), Some(item));
        }
        if !shelf.is_empty() {
            policy.insert(self, key, Content::Shelf(shelf), Arrival::Unasked);
        }
    }

    pub(crate) fn shelved(&self, label: Label, proof: Proof<'_>) -> Option<Item> {
        self.entries.with_shelf(&label.key(), |shelf| {
            shelf.slots[label.slot()].as_ref().filter(|item| item.is_proven(proof)).cloned()
        })
    }

    /// A prefetched record's whole content. A read that reaches its end takes it off the shelf.
    pub fn prefetched(&self, label: Label, proof: Proof<'_>, read_end: u64) -> Option<Arc<Pages>> {
        let Item { hash, content, .. } = self.shelved(label, proof)?;
        if read_end >= content.len() as u64 {
            if self.policy.lock().take_from_shelf(self, &label.key(), label.slot()).is_some() {
                self.prefetch_used_bytes.fetch_add(content.len() as u64, Relaxed);
            }
            self.offer_plain(&hash, 0, &content);
            self.data_miss_bytes.fetch_add(content.len() as u64, Relaxed);
        }
        Some(content)
    }

    /// Whether a shelf of records of this size would fit, or half of all that may wait. Room comes
    /// free a record at a time, and a read of a few would gain nothing.
    pub fn has_room_for_shelf(&self, record_bytes: u32) -> bool {
        let (policy, shelf_bytes) =
            (self.policy.lock(), SHELF_RECORDS * Item::weight_for(record_bytes as usize));
        self.room_under(&policy) > shelf_bytes.min(policy.bytes(Class::Prefetched))
    }

    pub(crate) fn prefetch_room(&self) -> u64 {
        self.room_under(&self.policy.lock())
    }

    /// How much more may wait to be read without taking the place of anything in use. Some is left
    /// for what grows meanwhile, since an evicted shelf has been read in vain.
    fn room_under(&self, policy: &Policy) -> u64 {
        let share = policy.share(self, Class::Prefetched) / 16 * 15;
        let taken = policy.bytes(Class::Prefetched) + self.arriving.bytes();
        share.saturating_sub(taken + policy.regret.bytes(self.entries.now()))
    }

    /// Holds room for items that are being read.
    pub(crate) fn expect(&self, bytes: u64) -> Charge {
        self.arriving.charge(bytes)
    }

    pub fn drop_prefetched(&self) {
        self.evict(|policy| policy.clear(self, Class::Prefetched));
    }
}

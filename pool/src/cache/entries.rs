//! The cached content, in shards, with the times at which each entry was used.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Class;
use super::piece::Piece;
use super::shelf::Shelf;
use crate::format::pointer::Pointer;

const SHARDS: usize = 64;
/// What an entry costs beyond its bytes: its slots in a shard and a queue, both partly empty.
pub(super) const OVERHEAD_BYTES: u64 = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub class: Class,
    pub hash: [u8; 32],
    /// Where a piece starts in its record.
    pub offset: u32,
}

impl Key {
    pub fn whole(class: Class, pointer: &Pointer) -> Self {
        Self { class, hash: pointer.hash, offset: 0 }
    }

    pub fn piece(hash: &[u8; 32], offset: usize) -> Self {
        Self { class: Class::Data, hash: *hash, offset: offset as u32 }
    }

    /// In place of a hash it has the two numbers, after a mix of them that spreads the ids.
    pub fn shelf(set: u64, shelf: u64) -> Self {
        let words = [FxBuildHasher.hash_one((set, shelf)), set, shelf, 0];
        Self { class: Class::Prefetched, hash: zerocopy::transmute!(words), offset: 0 }
    }

    /// Keys with the same hash never share an id, so an id and a hash identify an entry.
    pub fn id(&self) -> u64 {
        let place = u64::from(self.offset) << 2 | self.class as u64;
        let start = self.hash.first_chunk().expect("a hash is longer than a number");
        u64::from_le_bytes(*start) ^ place.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

pub(super) enum Content {
    Whole(Arc<[u8]>),
    Piece(Piece),
    Shelf(Shelf),
}

impl Content {
    pub fn weight(&self) -> u64 {
        OVERHEAD_BYTES
            + match self {
                // With the mean of what the allocator adds.
                Self::Whole(bytes) => bytes.len() as u64 * 9 / 8,
                Self::Piece(piece) => piece.len() as u64,
                Self::Shelf(shelf) => shelf.weight(),
            }
    }
}

/// The times of an entry's last three uses, latest first. Zero is never.
pub(super) type Uses = [u64; 3];

pub(super) struct Entry {
    pub class: Class,
    hash: [u8; 32],
    pub content: Content,
    uses: [AtomicU64; 3],
    /// The time under which its class's queue lists it, which is no later than its last use.
    pub queued: AtomicU64,
    /// How many bytes of a decoded record have been read.
    served_bytes: AtomicU32,
}

impl Entry {
    pub fn new(key: Key, content: Content, uses: Uses) -> Self {
        let (queued, served_bytes) = (uses[0].into(), 0.into());
        Self {
            class: key.class,
            hash: key.hash,
            content,
            uses: uses.map(Into::into),
            queued,
            served_bytes,
        }
    }

    /// Whether an entry that was found by the id of `key` is that key's.
    pub fn is_for(&self, key: &Key) -> bool {
        self.hash == key.hash
    }

    pub fn uses(&self) -> Uses {
        self.uses.each_ref().map(|time| time.load(Relaxed))
    }
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    entries: RwLock<FxHashMap<u64, Entry>>,
    node_hits: AtomicU64,
    data_hit_bytes: AtomicU64,
}

#[repr(align(128))]
struct Clock {
    now: AtomicU64,
    /// When file data was last read a second time, whether it hit or not.
    last_reuse: AtomicU64,
}

pub(super) struct Entries {
    shards: Box<[Shard]>,
    clock: Clock,
}

/// Leaves the cache line shared between cores if nothing changes.
fn update(time: &AtomicU64, now: u64) {
    if time.load(Relaxed) != now {
        time.store(now, Relaxed);
    }
}

impl Entries {
    pub fn new() -> Self {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Self { shards, clock: Clock { now: 1.into(), last_reuse: 0.into() } }
    }

    pub fn now(&self) -> u64 {
        self.clock.now.load(Relaxed)
    }

    /// A time later than every use so far.
    pub fn tick(&self) -> u64 {
        self.clock.now.fetch_add(1, Relaxed) + 1
    }

    pub fn last_reuse(&self) -> u64 {
        self.clock.last_reuse.load(Relaxed)
    }

    pub fn note_reuse(&self, now: u64) {
        update(&self.clock.last_reuse, now);
    }

    fn shard(&self, id: u64) -> &Shard {
        &self.shards[(id >> 32) as usize % SHARDS]
    }

    fn find<T>(&self, key: &Key, with: impl FnOnce(&Shard, &Entry) -> Option<T>) -> Option<T> {
        let (id, shard) = (key.id(), self.shard(key.id()));
        with(shard, shard.entries.read().get(&id).filter(|entry| entry.is_for(key))?)
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.find(key, |_, _| Some(())).is_some()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<[u8]>> {
        self.find(key, |shard, entry| {
            let Content::Whole(bytes) = &entry.content else { return None };
            update(&entry.uses[0], self.now());
            if key.class == Class::Node {
                shard.node_hits.fetch_add(1, Relaxed);
            }
            Some(bytes.clone())
        })
    }

    pub fn with_shelf<T>(&self, key: &Key, with: impl FnOnce(&Shelf) -> Option<T>) -> Option<T> {
        self.find(key, |_, entry| {
            let Content::Shelf(shelf) = &entry.content else { return None };
            with(shelf).inspect(|_| update(&entry.uses[0], self.now()))
        })
    }

    pub fn change_shelf<T>(&self, key: &Key, change: impl FnOnce(&mut Shelf) -> T) -> Option<T> {
        let mut entries = self.shard(key.id()).entries.write();
        match &mut entries.get_mut(&key.id()).filter(|entry| entry.is_for(key))?.content {
            Content::Shelf(shelf) => Some(change(shelf)),
            _ => None,
        }
    }

    /// Fills the start of `into` from `skipped` bytes into a piece, and says how much of it.
    pub fn copy(&self, key: &Key, skipped: usize, into: &mut [u8]) -> Option<usize> {
        self.find(key, |shard, entry| {
            let Content::Piece(piece) = &entry.content else { return None };
            let filled = Some(piece.copy_to(skipped, into)).filter(|&filled| filled > 0)?;
            let ([last, earlier, _], now) = (entry.uses(), self.now());
            // A piece that is read in parts is used once.
            let uses = if skipped == 0 { &[now, last, earlier][..] } else { &[now] };
            entry.uses.iter().zip(uses).for_each(|(time, &new)| update(time, new));
            self.note_reuse(now);
            shard.data_hit_bytes.fetch_add(filled as u64, Relaxed);
            Some(filled)
        })
    }

    /// Adds to the bytes that have been read from an entry, and returns their sum.
    pub fn note_served(&self, key: &Key, bytes: u32) -> Option<u32> {
        self.find(key, |_, entry| Some(entry.served_bytes.fetch_add(bytes, Relaxed) + bytes))
    }

    /// Looks at an entry without using it.
    pub fn peek<T>(&self, id: u64, with: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.shard(id).entries.read().get(&id).map(with)
    }

    pub fn insert(&self, id: u64, entry: Entry) {
        self.shard(id).entries.write().insert(id, entry);
    }

    pub fn remove(&self, id: u64) -> Option<Entry> {
        self.shard(id).entries.write().remove(&id)
    }

    /// Gives back the slots of entries that have gone.
    pub fn shrink(&self) {
        self.shards.iter().for_each(|shard| shard.entries.write().shrink_to_fit());
    }

    /// Of nodes, and in bytes of file data.
    pub fn hits(&self) -> (u64, u64) {
        self.shards.iter().fold((0, 0), |(nodes, data), shard| {
            (nodes + shard.node_hits.load(Relaxed), data + shard.data_hit_bytes.load(Relaxed))
        })
    }
}

//! The engine's root, and the values of the catalogue tree.

use std::collections::BTreeMap;

use cenote_pool::format::pointer::StoredRun;
use cenote_pool::format::{Cursor, put_sized};
use cenote_pool::{Error, Result, Run, Txg};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::items::{decode_pairs, encode_pairs};
use super::node::{Tally, TreeRoot};
use super::time::StoredTime;
use crate::report::ScrubStatus;
use crate::types::Timestamp;

/// Leaves room to count on without overflow.
pub const MAX_ID: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatasetId(pub u64);

impl DatasetId {
    /// The parent of the root dataset, and the owner of the pool's own metadata.
    pub const POOL: Self = Self(0);
    pub const ROOT: Self = Self(1);
}

/// What the pool's root holds for the engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineRoot {
    /// Logged operations of this commit and earlier ones are already in the trees.
    pub replay_after: Txg,
    /// For datasets and deadlists.
    pub next_id: u64,
    pub catalogue: TreeRoot,
}

impl EngineRoot {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [self.replay_after.0, self.next_id].map(U64::new).as_bytes().to_vec();
        self.catalogue.encode(&mut out);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "engine root");
        let [replay_after, next_id] = cursor.take::<[U64; 2]>()?.map(U64::get);
        cursor.require(next_id < MAX_ID)?;
        Ok(Self {
            replay_after: Txg(replay_after),
            next_id,
            catalogue: TreeRoot::decode(&mut cursor)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DatasetKind {
    Filesystem = 0,
    Snapshot = 1,
    /// Destroyed; its tree is still being freed.
    Doomed = 2,
}

/// What a filesystem holds at one commit. A snapshot is a copy of this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub tree: TreeRoot,
    /// File records that are not inline.
    pub records: Tally,
    pub files: u64,
    pub next_object: u64,
    /// Keys the hash of names, so that collisions cannot be prepared.
    pub hash_seed: u64,
}

impl Contents {
    pub fn referenced_bytes(&self) -> u64 {
        self.tree.nodes.allocated_bytes + self.records.allocated_bytes
    }
}

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatasetRecord {
    pub kind: DatasetKind,
    /// For a snapshot, its filesystem.
    pub parent: DatasetId,
    /// The last part of its name; empty for the root dataset, which goes by the pool's.
    pub name: String,
    pub guid: u64,
    pub created: Timestamp,
    pub created_txg: Txg,
    pub contents: Contents,
    /// Those set on it directly.
    pub properties: Properties,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredDataset {
    kind: u8,
    parent: U64,
    guid: U64,
    created: StoredTime,
    created_txg: U64,
    files: U64,
    next_object: U64,
    hash_seed: U64,
}

const _: () = assert!(size_of::<StoredDataset>() == 61);

impl DatasetRecord {
    pub fn encode(&self) -> Vec<u8> {
        let stored = StoredDataset {
            kind: self.kind as u8,
            parent: self.parent.0.into(),
            guid: self.guid.into(),
            created: self.created.into(),
            created_txg: self.created_txg.0.into(),
            files: self.contents.files.into(),
            next_object: self.contents.next_object.into(),
            hash_seed: self.contents.hash_seed.into(),
        };
        let mut out = stored.as_bytes().to_vec();
        self.contents.records.encode(&mut out);
        self.contents.tree.encode(&mut out);
        put_sized(&mut out, self.name.as_bytes());
        out.extend(encode_properties(&self.properties));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "dataset");
        let stored = cursor.take::<StoredDataset>()?;
        cursor.require(stored.next_object.max(stored.files).max(stored.created_txg) < MAX_ID)?;
        let kinds = [DatasetKind::Filesystem, DatasetKind::Snapshot, DatasetKind::Doomed];
        let contents = Contents {
            records: Tally::decode(&mut cursor)?,
            tree: TreeRoot::decode(&mut cursor)?,
            files: stored.files.get(),
            next_object: stored.next_object.get(),
            hash_seed: stored.hash_seed.get(),
        };
        Ok(Self {
            kind: *kinds.get(usize::from(stored.kind)).ok_or(cursor.malformed())?,
            parent: DatasetId(stored.parent.get()),
            guid: stored.guid.get(),
            created: stored.created.into(),
            created_txg: Txg(stored.created_txg.get()),
            contents,
            name: cursor.take_text()?,
            properties: decode_properties(cursor.rest())?,
        })
    }
}

pub fn encode_properties(properties: &Properties) -> Vec<u8> {
    encode_pairs(properties.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
}

pub fn decode_properties(bytes: &[u8]) -> Result<Properties> {
    let text =
        |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(|_| Error::Malformed("property"));
    decode_pairs(bytes)?.into_iter().map(|(name, value)| Ok((text(name)?, text(value)?))).collect()
}

/// Runs that a filesystem has dropped, and that exactly its snapshots from `first` to `last` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlist {
    /// [`DatasetId::POOL`] once no snapshot holds them and they are being freed.
    pub filesystem: DatasetId,
    pub first: Txg,
    pub last: Txg,
    pub bytes: u64,
    /// The number of its next item of runs.
    pub next_item: u64,
}

impl Deadlist {
    pub fn encode(&self) -> Vec<u8> {
        let fields = [self.filesystem.0, self.first.0, self.last.0, self.bytes, self.next_item];
        fields.map(U64::new).as_bytes().to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "deadlist");
        let [filesystem, first, last, bytes, next_item] = cursor.take::<[U64; 5]>()?.map(U64::get);
        cursor.require(first <= last && last.max(next_item) < MAX_ID && bytes < Tally::MAX)?;
        Ok(Self {
            filesystem: DatasetId(filesystem),
            first: Txg(first),
            last: Txg(last),
            bytes,
            next_item,
        })
    }
}

pub fn encode_runs(runs: &[Run]) -> Vec<u8> {
    runs.iter().map(|&run| StoredRun::from(run)).collect::<Vec<_>>().as_bytes().to_vec()
}

pub fn decode_runs(bytes: &[u8]) -> Result<Vec<Run>> {
    let (mut cursor, mut runs) = (Cursor::new(bytes, "deadlist"), Vec::new());
    while !cursor.is_empty() {
        runs.push(cursor.take::<StoredRun>()?.decode(&cursor)?);
    }
    Ok(runs)
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredScrub {
    resilver: u8,
    started: StoredTime,
    finished: StoredTime,
    scanned_bytes: U64,
    repaired_bytes: U64,
    errors: U64,
}

pub fn encode_scrub(scrub: &ScrubStatus) -> Vec<u8> {
    let stored = StoredScrub {
        resilver: scrub.resilver.into(),
        started: scrub.started.into(),
        finished: scrub.finished.unwrap_or_default().into(),
        scanned_bytes: scrub.scanned_bytes.into(),
        repaired_bytes: scrub.repaired_bytes.into(),
        errors: scrub.errors.into(),
    };
    stored.as_bytes().to_vec()
}

pub fn decode_scrub(bytes: &[u8]) -> Result<ScrubStatus> {
    let stored = Cursor::new(bytes, "scrub result").take::<StoredScrub>()?;
    Ok(ScrubStatus {
        resilver: stored.resilver != 0,
        started: stored.started.into(),
        finished: Some(stored.finished.into()),
        total_bytes: stored.scanned_bytes.get(),
        scanned_bytes: stored.scanned_bytes.get(),
        repaired_bytes: stored.repaired_bytes.get(),
        errors: stored.errors.get(),
    })
}

//! The catalogue's record of a filesystem, volume, snapshot or bookmark.

use std::collections::BTreeMap;

use cenote_pool::format::{Cursor, put_sized};
use cenote_pool::{MAX_RECORD_BYTES, Result, SECTOR_BYTES, Txg};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::catalogue::{DatasetId, MAX_ID, Properties, decode_properties, encode_properties};
use super::key::{Key, StoredKey};
use super::node::{Tally, TreeRoot};
use super::time::StoredTime;
use crate::types::{MAX_FILE_BYTES, Timestamp, VolumeShape};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DatasetKind {
    /// Or a volume.
    #[default]
    Filesystem = 0,
    /// A filesystem that a receive is filling, and that no name leads into.
    Receiving = 1,
    Snapshot = 2,
    /// The guid and the commit of a snapshot, without its contents.
    Bookmark = 3,
}

impl DatasetKind {
    /// It can change, and have snapshots and children.
    pub fn is_head(self) -> bool {
        self <= Self::Receiving
    }
}

/// Zeros for a filesystem.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct StoredVolume {
    size_bytes: U64,
    block_bytes: U32,
}

impl From<Option<VolumeShape>> for StoredVolume {
    fn from(shape: Option<VolumeShape>) -> Self {
        let (size, block) = shape.map_or((0, 0), |shape| (shape.size_bytes, shape.block_bytes));
        Self { size_bytes: size.into(), block_bytes: block.into() }
    }
}

impl StoredVolume {
    pub fn decode(self, cursor: &Cursor<'_>) -> Result<Option<VolumeShape>> {
        let (size_bytes, block_bytes) = (self.size_bytes.get(), self.block_bytes.get());
        if (size_bytes, block_bytes) == (0, 0) {
            return Ok(None);
        }
        cursor.require(block_bytes.is_power_of_two() && size_bytes <= MAX_FILE_BYTES)?;
        cursor.require((SECTOR_BYTES..=MAX_RECORD_BYTES).contains(&(block_bytes as usize)))?;
        Ok(Some(VolumeShape { size_bytes, block_bytes }))
    }
}

/// What a filesystem holds at one commit. A snapshot is a copy of this, and so is a new clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub tree: TreeRoot,
    /// File records that are not inline.
    pub records: Tally,
    pub files: u64,
    pub next_object: u64,
    /// Keys the hash of names, so that collisions cannot be prepared.
    pub hash_seed: u64,
    pub volume: Option<VolumeShape>,
}

impl Contents {
    pub fn referenced(&self) -> Tally {
        self.tree.nodes.plus(self.records)
    }

    pub fn referenced_bytes(&self) -> u64 {
        self.referenced().allocated_bytes
    }
}

/// Where a cut stream can be taken up again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResumePoint {
    /// Its full name in the sender's pool.
    pub snapshot: String,
    pub guid: u64,
    /// Zero for a full stream.
    pub from_guid: u64,
    /// Those of the stream's header.
    pub flags: u8,
    /// Everything before this key has been committed.
    pub next: Key,
}

impl ResumePoint {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [self.guid, self.from_guid].map(U64::new).as_bytes().to_vec();
        out.push(self.flags);
        out.extend_from_slice(StoredKey::from(self.next).as_bytes());
        put_sized(&mut out, self.snapshot.as_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "resume point");
        let [guid, from_guid] = cursor.take::<[U64; 2]>()?.map(U64::get);
        let (flags, next) = (*cursor.take::<u8>()?, (*cursor.take::<StoredKey>()?).into());
        Ok(Self { snapshot: cursor.take_text()?, guid, from_guid, flags, next })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DatasetRecord {
    pub kind: DatasetKind,
    /// For a snapshot or a bookmark, its filesystem.
    pub parent: DatasetId,
    /// The last part of its name; empty for the root dataset, which goes by the pool's.
    pub name: String,
    pub guid: u64,
    pub created: Timestamp,
    pub created_txg: Txg,
    pub contents: Contents,
    /// For a clone, the snapshot that comes before its own in its history.
    pub origin: Option<DatasetId>,
    /// Those set on it directly.
    pub properties: Properties,
    /// Those that came in a stream. They yield to its own.
    pub received: Properties,
    pub holds: BTreeMap<String, Timestamp>,
    /// A snapshot that is destroyed once it has no holds or clones.
    pub is_destroy_deferred: bool,
    /// Without one, an unfinished receive is thrown away.
    pub resume: Option<Box<ResumePoint>>,
    /// How the daemon serves a volume, in its own words.
    pub exports: String,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Stored {
    kind: u8,
    is_destroy_deferred: u8,
    parent: U64,
    origin: U64,
    guid: U64,
    created: StoredTime,
    created_txg: U64,
    files: U64,
    next_object: U64,
    hash_seed: U64,
    volume: StoredVolume,
}

const _: () = assert!(size_of::<Stored>() == 82);

impl DatasetRecord {
    pub fn encode(&self) -> Vec<u8> {
        let stored = Stored {
            kind: self.kind as u8,
            is_destroy_deferred: self.is_destroy_deferred.into(),
            parent: self.parent.0.into(),
            origin: self.origin.unwrap_or(DatasetId::POOL).0.into(),
            guid: self.guid.into(),
            created: self.created.into(),
            created_txg: self.created_txg.0.into(),
            files: self.contents.files.into(),
            next_object: self.contents.next_object.into(),
            hash_seed: self.contents.hash_seed.into(),
            volume: self.contents.volume.into(),
        };
        let mut out = stored.as_bytes().to_vec();
        self.contents.records.encode(&mut out);
        self.contents.tree.encode(&mut out);
        put_sized(&mut out, self.name.as_bytes());
        put_sized(&mut out, &encode_properties(&self.properties));
        put_sized(&mut out, &encode_properties(&self.received));
        put_sized(&mut out, &self.resume.as_ref().map_or(Vec::new(), |point| point.encode()));
        put_sized(&mut out, self.exports.as_bytes());
        for (tag, &taken) in &self.holds {
            put_sized(&mut out, tag.as_bytes());
            out.extend_from_slice(StoredTime::from(taken).as_bytes());
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        use DatasetKind::*;
        let mut cursor = Cursor::new(bytes, "dataset");
        let stored = cursor.take::<Stored>()?;
        cursor.require(stored.next_object.max(stored.files).max(stored.created_txg) < MAX_ID)?;
        let kinds = [Filesystem, Receiving, Snapshot, Bookmark];
        let contents = Contents {
            records: Tally::decode(&mut cursor)?,
            tree: TreeRoot::decode(&mut cursor)?,
            files: stored.files.get(),
            next_object: stored.next_object.get(),
            hash_seed: stored.hash_seed.get(),
            volume: stored.volume.decode(&cursor)?,
        };
        let mut record = Self {
            kind: *kinds.get(usize::from(stored.kind)).ok_or(cursor.malformed())?,
            parent: DatasetId(stored.parent.get()),
            origin: Some(DatasetId(stored.origin.get())).filter(|&id| id != DatasetId::POOL),
            guid: stored.guid.get(),
            created: stored.created.into(),
            created_txg: Txg(stored.created_txg.get()),
            is_destroy_deferred: stored.is_destroy_deferred != 0,
            contents,
            name: cursor.take_text()?,
            properties: decode_properties(cursor.take_sized()?)?,
            received: decode_properties(cursor.take_sized()?)?,
            resume: match cursor.take_sized()? {
                [] => None,
                point => Some(ResumePoint::decode(point)?.into()),
            },
            exports: cursor.take_text()?,
            holds: BTreeMap::new(),
        };
        while !cursor.is_empty() {
            record.holds.insert(cursor.take_text()?, (*cursor.take::<StoredTime>()?).into());
        }
        Ok(record)
    }
}

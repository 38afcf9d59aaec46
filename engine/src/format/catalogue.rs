//! The engine's root, and the values of the catalogue tree other than datasets.

use std::collections::BTreeMap;

use cenote_pool::format::Cursor;
use cenote_pool::format::pointer::StoredRun;
use cenote_pool::{Error, Result, Run, Txg};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::items::{decode_pairs, encode_pairs};
use super::key::{Key, StoredKey};
use super::node::{Tally, TreeRoot};
use super::time::StoredTime;
use crate::report::ScrubStatus;

/// Leaves room to count on without overflow.
pub const MAX_ID: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// For datasets, deadlists and doomed trees.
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

pub type Properties = BTreeMap<String, String>;

pub fn encode_properties(properties: &Properties) -> Vec<u8> {
    encode_pairs(properties.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
}

pub fn decode_properties(bytes: &[u8]) -> Result<Properties> {
    let text =
        |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(|_| Error::Malformed("property"));
    decode_pairs(bytes)?.into_iter().map(|(name, value)| Ok((text(name)?, text(value)?))).collect()
}

/// Runs that a filesystem has dropped, and that exactly the snapshots of its history from `first`
/// to `last` hold. A clone's history goes on through its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlist {
    /// [`DatasetId::POOL`] once the list is being removed.
    pub filesystem: DatasetId,
    /// It is being removed, and its runs have no other owner.
    pub frees: bool,
    pub first: Txg,
    pub last: Txg,
    pub tally: Tally,
    /// The number of its next item of runs.
    pub next_item: u64,
}

impl Deadlist {
    pub fn encode(&self) -> Vec<u8> {
        let fields = [self.filesystem.0, self.first.0, self.last.0, self.next_item];
        let mut out = fields.map(U64::new).as_bytes().to_vec();
        out.push(self.frees.into());
        self.tally.encode(&mut out);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "deadlist");
        let [filesystem, first, last, next_item] = cursor.take::<[U64; 4]>()?.map(U64::get);
        let (filesystem, frees) = (DatasetId(filesystem), *cursor.take::<u8>()?);
        cursor.require(first <= last && last.max(next_item) < MAX_ID)?;
        cursor.require(frees <= u8::from(filesystem == DatasetId::POOL))?;
        Ok(Self {
            filesystem,
            frees: frees == 1,
            first: Txg(first),
            last: Txg(last),
            tally: Tally::decode(&mut cursor)?,
            next_item,
        })
    }
}

/// A tree that no filesystem has any more. It still owns what was born after `after` and lies at
/// `from` or beyond. Anything else that it points to may have been freed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DoomedTree {
    pub tree: TreeRoot,
    pub after: Txg,
    pub from: Key,
    /// What it still owns.
    pub bytes: u64,
}

impl DoomedTree {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [self.after.0, self.bytes].map(U64::new).as_bytes().to_vec();
        out.extend_from_slice(StoredKey::from(self.from).as_bytes());
        self.tree.encode(&mut out);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "destroyed tree");
        let [after, bytes] = cursor.take::<[U64; 2]>()?.map(U64::get);
        let from = (*cursor.take::<StoredKey>()?).into();
        Ok(Self { tree: TreeRoot::decode(&mut cursor)?, after: Txg(after), from, bytes })
    }
}

/// Sectors that are each named by `extra` pointers besides the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedRun {
    pub sectors: u64,
    pub extra: u64,
}

impl SharedRun {
    pub fn encode(&self) -> Vec<u8> {
        [self.sectors, self.extra].map(U64::new).as_bytes().to_vec()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "shared run");
        let [sectors, extra] = cursor.take::<[U64; 2]>()?.map(U64::get);
        cursor.require((1..=u32::MAX.into()).contains(&sectors) && (1..MAX_ID).contains(&extra))?;
        Ok(Self { sectors, extra })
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

//! Send streams. Nothing here trusts its input.
//!
//! After a preamble come frames, each ending in a BLAKE3 keyed by the one before, so a frame that
//! is damaged, missing, repeated or from another stream is noticed before any of it is used. Each
//! snapshot is a header, then changes in key order, then an end.

use std::borrow::Cow;
use std::ops::Range;

use cenote_pool::format::{Cursor, put_sized};
use cenote_pool::{Error, MAX_RECORD_BYTES, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::catalogue::{MAX_ID, Properties, decode_properties, encode_properties};
use super::dataset::{ResumePoint, StoredVolume};
use super::items::MAX_ITEM_BYTES;
use super::key::{Key, Kind, StoredKey};
use super::time::StoredTime;
use crate::types::{Timestamp, VolumeShape};

pub const MAGIC: [u8; 8] = *b"CNT-SEND";
pub const VERSION: u32 = 1;
pub const MAX_PAYLOAD_BYTES: usize = 4 << 20;
pub const DIGEST_BYTES: usize = blake3::OUT_LEN;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Preamble {
    pub magic: [u8; 8],
    pub version: U32,
    /// None is defined yet.
    pub features: U32,
}

impl Preamble {
    pub const CURRENT: Self =
        Self { magic: MAGIC, version: U32::new(VERSION), features: U32::ZERO };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Header = 1,
    Changes = 2,
    /// Ends a snapshot that another follows.
    End = 3,
    /// Ends the last snapshot.
    Last = 4,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FrameStart {
    kind: u8,
    /// Less than `plain_bytes` exactly if the payload is an LZ4 block.
    stored_bytes: U32,
    plain_bytes: U32,
}

pub const FRAME_START_BYTES: usize = 9;
const _: () = assert!(size_of::<Preamble>() == 16 && size_of::<FrameStart>() == FRAME_START_BYTES);

impl FrameStart {
    /// The length of the whole frame, unverified.
    pub fn frame_bytes(&self) -> Result<usize> {
        let (stored, plain) = (self.stored_bytes.get() as usize, self.plain_bytes.get() as usize);
        let is_sound = stored <= plain && plain <= MAX_PAYLOAD_BYTES;
        is_sound.then_some(FRAME_START_BYTES + stored + DIGEST_BYTES).ok_or(Error::Damaged)
    }
}

/// The digest of a stream so far.
pub struct Chain([u8; DIGEST_BYTES]);

impl Default for Chain {
    fn default() -> Self {
        Self(blake3::hash(Preamble::CURRENT.as_bytes()).into())
    }
}

impl Chain {
    /// Room for a frame's start, to append its payload to.
    pub fn blank_frame(payload_bytes: usize) -> Vec<u8> {
        let mut frame = Vec::with_capacity(FRAME_START_BYTES + payload_bytes + DIGEST_BYTES);
        frame.resize(FRAME_START_BYTES, 0);
        frame
    }

    /// Completes a frame that began as [`Self::blank_frame`].
    pub fn seal(&mut self, kind: FrameKind, mut frame: Vec<u8>, compress: bool) -> Vec<u8> {
        let plain_bytes = frame.len() - FRAME_START_BYTES;
        let packed = compress.then(|| lz4_flex::block::compress(&frame[FRAME_START_BYTES..]));
        if let Some(packed) = packed.filter(|packed| packed.len() < plain_bytes) {
            frame.splice(FRAME_START_BYTES.., packed);
        }
        let sizes = [frame.len() - FRAME_START_BYTES, plain_bytes];
        let [stored_bytes, plain_bytes] = sizes.map(|bytes| U32::new(bytes as u32));
        let start = FrameStart { kind: kind as u8, stored_bytes, plain_bytes };
        frame[..FRAME_START_BYTES].copy_from_slice(start.as_bytes());
        self.0 = blake3::keyed_hash(&self.0, &frame).into();
        frame.extend_from_slice(&self.0);
        frame
    }

    /// Verifies the next frame, and returns its payload.
    pub fn open<'a>(&mut self, frame: &'a [u8]) -> Result<(FrameKind, Cow<'a, [u8]>)> {
        let (body, digest) = frame.split_last_chunk().ok_or(Error::Damaged)?;
        let (start, stored) = FrameStart::ref_from_prefix(body).map_err(|_| Error::Damaged)?;
        if start.frame_bytes()? != frame.len() || blake3::keyed_hash(&self.0, body) != *digest {
            return Err(Error::Damaged);
        }
        self.0 = *digest;
        let malformed = Error::Malformed("frame");
        let kinds = [FrameKind::Header, FrameKind::Changes, FrameKind::End, FrameKind::Last];
        let kind =
            kinds.into_iter().find(|&kind| kind as u8 == start.kind).ok_or(malformed.clone())?;
        if start.stored_bytes == start.plain_bytes {
            return Ok((kind, stored.into()));
        }
        let mut plain = vec![0; start.plain_bytes.get() as usize];
        let expanded = lz4_flex::block::decompress_into(stored, &mut plain).ok();
        if expanded == Some(plain.len()) { Ok((kind, plain.into())) } else { Err(malformed) }
    }
}

/// Says what the changes that follow build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Names the snapshot and its base. Changes start at its key, which is not the least only if
    /// the stream is resumed.
    pub point: ResumePoint,
    /// The filesystem that was sent; the snapshot's is this one or lies below it.
    pub top: String,
    pub created: Timestamp,
    pub next_object: u64,
    pub hash_seed: u64,
    pub volume: Option<VolumeShape>,
    pub filesystem_properties: Properties,
    pub snapshot_properties: Properties,
}

/// The bits of [`ResumePoint::flags`].
impl Header {
    pub const WITH_PROPERTIES: u8 = 1;
    pub const COMPRESSED: u8 = 2;
    /// The base belongs to another filesystem.
    pub const CLONE: u8 = 4;
    /// The stream may hold other snapshots.
    pub const ONE_OF_SEVERAL: u8 = 8;
    pub const RESUMED: u8 = 16;
    const ALL_FLAGS: u8 = 31;

    pub fn has(&self, flag: u8) -> bool {
        self.point.flags & flag != 0
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [self.next_object, self.hash_seed].map(U64::new).as_bytes().to_vec();
        out.extend_from_slice(StoredTime::from(self.created).as_bytes());
        out.extend_from_slice(StoredVolume::from(self.volume).as_bytes());
        put_sized(&mut out, &self.point.encode());
        put_sized(&mut out, self.top.as_bytes());
        put_sized(&mut out, &encode_properties(&self.filesystem_properties));
        put_sized(&mut out, &encode_properties(&self.snapshot_properties));
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "header");
        let [next_object, hash_seed] = cursor.take::<[U64; 2]>()?.map(U64::get);
        let header = Self {
            next_object,
            hash_seed,
            created: (*cursor.take::<StoredTime>()?).into(),
            volume: cursor.take::<StoredVolume>()?.decode(&cursor)?,
            point: ResumePoint::decode(cursor.take_sized()?)?,
            top: cursor.take_text()?,
            filesystem_properties: decode_properties(cursor.take_sized()?)?,
            snapshot_properties: decode_properties(cursor.take_sized()?)?,
        };
        cursor.require(next_object < MAX_ID / 2 && header.point.guid != 0)?;
        cursor.require(header.point.flags <= Self::ALL_FLAGS)?;
        cursor.require(header.has(Self::RESUMED) || header.point.next == Key::MIN)?;
        Ok(header)
    }
}

/// Sets keys to what they are in the snapshot, whatever they were, so it can be applied twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// An item as the tree has it, except that a file record is its plain bytes.
    Put(Key, &'a [u8]),
    Clear(Range<Key>),
}

impl<'a> Change<'a> {
    pub const PUT_OVERHEAD_BYTES: usize = 22;
    pub const CLEAR_BYTES: usize = 35;

    pub fn keys(&self) -> Range<Key> {
        match self {
            Self::Put(key, _) => *key..key.successor(),
            Self::Clear(keys) => keys.clone(),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(matches!(self, Self::Clear(_)).into());
        out.extend_from_slice(StoredKey::from(self.keys().start).as_bytes());
        match self {
            Self::Put(_, value) => put_sized(out, value),
            Self::Clear(keys) => out.extend_from_slice(StoredKey::from(keys.end).as_bytes()),
        }
    }

    pub fn decode_all(bytes: &'a [u8]) -> Result<Vec<Self>> {
        let (mut cursor, mut changes) = (Cursor::new(bytes, "change"), Vec::new());
        while !cursor.is_empty() {
            let (tag, key) = (*cursor.take::<u8>()?, Key::from(*cursor.take::<StoredKey>()?));
            changes.push(if tag == 0 {
                let value = cursor.take_sized()?;
                let sizes = if key.kind == Kind::RECORD {
                    1..=MAX_RECORD_BYTES
                } else {
                    0..=MAX_ITEM_BYTES
                };
                cursor.require((Kind::INODE..=Kind::ORPHAN).contains(&key.kind))?;
                cursor.require(key.object < MAX_ID && key.offset <= i64::MAX as u64)?;
                cursor.require(sizes.contains(&value.len()))?;
                Self::Put(key, value)
            } else {
                let end = Key::from(*cursor.take::<StoredKey>()?);
                cursor.require(tag == 1 && key < end)?;
                Self::Clear(key..end)
            });
        }
        Ok(changes)
    }
}

fn token_check(bytes: &[u8]) -> u32 {
    twox_hash::XxHash3_64::oneshot(bytes) as u32
}

/// Text that any shell passes on unchanged.
pub fn encode_token(point: &ResumePoint) -> String {
    let bytes = point.encode();
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{VERSION}-{:08x}-{digits}", token_check(&bytes))
}

pub fn decode_token(token: &str) -> Option<ResumePoint> {
    let token = token.trim().to_ascii_lowercase();
    let pairs = token.rsplit('-').next()?.as_bytes().chunks(2);
    let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    let point = ResumePoint::decode(&bytes.collect::<Option<Vec<_>>>()?).ok()?;
    (encode_token(&point) == token).then_some(point)
}

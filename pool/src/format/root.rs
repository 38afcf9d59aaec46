//! The root that each commit writes last, and the seal that says it was acknowledged.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::label::TABLE_SLOTS;
use super::pointer::Pointer;
use super::{Cursor, put_sized};
use crate::error::Result;
use crate::status::PoolState;
use crate::units::Txg;

/// Leaves room to count on without overflow.
const MAX_COUNTER: u64 = 1 << 62;

/// A place in the intent log's chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LogMark {
    /// Sectors since the chain began; the log wraps, and this does not.
    pub position: U64,
    /// What the next entry must start with.
    pub chain: [u8; 32],
}

/// One import of a pool. Sessions tell a member that fell behind from one written elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Session {
    pub id: U64,
    pub first_txg: U64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TablePlace {
    pub slot: u8,
    pub bytes: U32,
    pub hash: [u8; 32],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Seal {
    pub pool_id: U64,
    pub txg: U64,
}

impl Seal {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "seal");
        let seal = *cursor.take::<Self>()?;
        cursor.require(seal.txg < MAX_COUNTER)?;
        Ok(seal)
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    pool_id: U64,
    txg: U64,
    state: u8,
    session: Session,
    table: TablePlace,
    log: LogMark,
    space_records: U32,
    forward_records: U32,
}

const _: () = assert!(size_of::<Header>() == 118);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    pub pool_id: u64,
    pub txg: Txg,
    pub state: PoolState,
    pub session: Session,
    pub table: TablePlace,
    pub log: LogMark,
    /// The newest record of the space log, and how many records of its chain count.
    pub space: Option<(Pointer, u32)>,
    /// The same for the forwarding log.
    pub forwards: Option<(Pointer, u32)>,
    pub name: String,
    /// How far the engine's long jobs have come.
    pub notes: Vec<u8>,
    /// The engine's own root.
    pub payload: Vec<u8>,
}

const STATES: [PoolState; 3] = [PoolState::Active, PoolState::Exported, PoolState::Destroyed];

impl Root {
    /// Whether users may have written in this root's session. An import's first commit only repeats
    /// the root before, and its second is durable before anything is served.
    pub fn has_served(&self) -> bool {
        self.txg.0 > self.session.first_txg.get()
    }

    pub fn encode(&self) -> Vec<u8> {
        let header = Header {
            pool_id: self.pool_id.into(),
            txg: self.txg.0.into(),
            state: self.state as u8,
            session: self.session,
            table: self.table,
            log: self.log,
            space_records: self.space.as_ref().map_or(0, |space| space.1).into(),
            forward_records: self.forwards.as_ref().map_or(0, |forwards| forwards.1).into(),
        };
        let mut out = header.as_bytes().to_vec();
        for (newest, _) in self.space.iter().chain(&self.forwards) {
            newest.encode(&mut out);
        }
        put_sized(&mut out, self.name.as_bytes());
        put_sized(&mut out, &self.notes);
        out.extend_from_slice(&self.payload);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "root");
        let header = cursor.take::<Header>()?;
        cursor.require(
            header.txg < MAX_COUNTER
                && header.log.position < MAX_COUNTER
                && u64::from(header.table.slot) < TABLE_SLOTS
                && header.table.bytes > 0,
        )?;
        let mut chain = |records: U32| {
            (records != 0).then(|| Ok((Pointer::decode(&mut cursor)?, records.get()))).transpose()
        };
        let (space, forwards) = (chain(header.space_records)?, chain(header.forward_records)?);
        Ok(Self {
            pool_id: header.pool_id.get(),
            txg: Txg(header.txg.get()),
            state: *STATES.get(usize::from(header.state)).ok_or(cursor.malformed())?,
            session: header.session,
            table: header.table,
            log: header.log,
            space,
            forwards,
            name: cursor.take_text()?,
            notes: cursor.take_sized()?.to_vec(),
            payload: cursor.rest().to_vec(),
        })
    }
}

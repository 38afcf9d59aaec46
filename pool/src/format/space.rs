//! An entry of the space log: a run that became live or free.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use super::link::Entry;
use super::pointer::StoredRun;
use crate::error::Result;
use crate::units::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceChange {
    pub run: Run,
    pub live: bool,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredChange {
    run: StoredRun,
    live: u8,
}

const _: () = assert!(size_of::<StoredChange>() == 13);

impl Entry for SpaceChange {
    const WHAT: &'static str = "space record";
    const MOST: usize = 8192;

    fn encode(&self, out: &mut Vec<u8>) {
        let stored = StoredChange { run: self.run.into(), live: self.live.into() };
        out.extend_from_slice(stored.as_bytes());
    }

    fn decode(cursor: &mut Cursor<'_>) -> Result<Self> {
        let stored = cursor.take::<StoredChange>()?;
        Ok(Self { run: stored.run.decode(cursor)?, live: stored.live != 0 })
    }
}

//! A record of the space log: runs that became live or free, in order.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Cursor;
use super::pointer::{Pointer, StoredRun};
use crate::error::Result;
use crate::units::Run;

/// Keeps a record small enough for its pointer to fit in the root.
pub const MAX_CHANGES: usize = 8192;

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

pub const CHANGE_BYTES: usize = 13;
const _: () = assert!(size_of::<StoredChange>() == CHANGE_BYTES);

pub fn encode(previous: Option<&Pointer>, changes: &[SpaceChange]) -> Vec<u8> {
    let mut out = vec![u8::from(previous.is_some())];
    if let Some(previous) = previous {
        previous.encode(&mut out);
    }
    for change in changes {
        let stored = StoredChange { run: change.run.into(), live: change.live.into() };
        out.extend_from_slice(stored.as_bytes());
    }
    out
}

pub fn decode(bytes: &[u8]) -> Result<(Option<Pointer>, Vec<SpaceChange>)> {
    let mut cursor = Cursor::new(bytes, "space record");
    let previous = match cursor.take::<u8>()? {
        0 => None,
        _ => Some(Pointer::decode(&mut cursor)?),
    };
    let mut changes = Vec::new();
    while !cursor.is_empty() {
        let stored = cursor.take::<StoredChange>()?;
        changes.push(SpaceChange { run: stored.run.decode(&cursor)?, live: stored.live != 0 });
    }
    Ok((previous, changes))
}

//! Tells the devices which of their space is free.

use crate::error::{Error, Result};
use crate::pool::Pool;
use crate::space::{Discard, Discards};
use crate::units::SECTOR;

pub struct Discarded {
    /// Where to go on from. The first position is 0.
    pub next: u64,
    /// Parity and mirror copies count.
    pub raw_bytes: u64,
    /// Names a device that would not discard.
    pub refusal: Option<String>,
}

impl Pool {
    /// Whether space has been freed that is yet to be discarded.
    pub fn has_freed_space(&self) -> bool {
        self.store.allocator.lock().has_freed_space()
    }

    pub fn age_freed_space(&self) {
        self.store.allocator.lock().age_freed_space();
    }

    /// Discards the free rows of one segment, or one free extent; `None` if there is no more. It
    /// must not run beside a change of devices. `kept_bytes` is as for [`Self::begin_move`].
    pub fn discard(
        &self,
        which: Discards,
        from: u64,
        kept_bytes: impl Fn() -> u64,
    ) -> Result<Option<Discarded>> {
        self.require_writable()?;
        let mut allocator = self.store.allocator.lock();
        if !allocator.can_discard(kept_bytes().div_ceil(SECTOR)) {
            return Err(Error::NoSpace);
        }
        let Some(Discard { parcel, ranges, next }) = allocator.begin_discard(which, from) else {
            return Ok(None);
        };
        drop(allocator);
        let refusal = self.store.members.discard(&ranges);
        self.store.allocator.lock().end_discard(parcel);
        let raw_bytes = ranges.iter().map(|range| range.2).sum();
        Ok(Some(Discarded { next, raw_bytes, refusal: refusal? }))
    }
}

//! Holds prefetch back by as much as was evicted unread.
//!
//! A file of a shuffled epoch may wait for all of it. Where something else keeps taking the room,
//! as nodes do when they do not all fit, refilling it would read the dataset many times over.

/// So this is about what prefetch can go on wasting.
const FORGIVEN_BYTES_PER_MISS: u64 = 512;

#[derive(Default)]
pub(super) struct Regret {
    bytes: u64,
    since: u64,
}

impl Regret {
    pub fn bytes(&self, now: u64) -> u64 {
        self.bytes.saturating_sub(now.saturating_sub(self.since) * FORGIVEN_BYTES_PER_MISS)
    }

    pub fn note_wasted(&mut self, bytes: u64, now: u64) {
        *self = Self { bytes: self.bytes(now) + bytes, since: now };
    }

    pub fn note_used(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

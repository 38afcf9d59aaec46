//! Adds to the pool's history, which rides on the next commit and never causes a wait for one.

use crate::budget::Claim;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::history::HistoryEntry;

const MAX_TEXT_BYTES: usize = 2048;
const MAX_HOST_BYTES: usize = 64;
/// Commands may take this fraction of the pool, within the two bounds, and events as much again.
const POOL_DIVISOR: u64 = 4096;
const MIN_BUDGET_BYTES: u64 = 16 << 10;
const MAX_BUDGET_BYTES: u64 = 512 << 10;

impl Engine {
    /// `uid` gave the command `text`; with no user, it tells of an event.
    pub fn record_history(&self, uid: Option<u32>, host: &str, text: &str) -> Result<()> {
        let shared = &self.shared;
        shared.pool.require_writable()?;
        // The history is bounded, so it may go as deep into the reserve as the deletions it lists.
        shared.require_room(shared.budget().catalogue_bytes(), Claim::Freeing)?;
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let (host, text) = (cut(host, MAX_HOST_BYTES), cut(text, MAX_TEXT_BYTES));
        let entry = HistoryEntry { time: shared.env.clock.now(), uid, host, text };
        let share = shared.pool.measures().capacity_bytes / POOL_DIVISOR;
        shared
            .catalogue
            .write()
            .add_to_history(entry, share.clamp(MIN_BUDGET_BYTES, MAX_BUDGET_BYTES));
        shared.signals.note_change();
        Ok(())
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.shared.catalogue.read().history()
    }
}

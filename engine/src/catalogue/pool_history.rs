//! The pool's history: the first command, and the latest commands and events.
//!
//! Commands and events have a budget each, so a storm of errors cannot push the commands out.

use std::collections::BTreeMap;

use cenote_pool::{Error as PoolError, Result};

use super::Catalogue;
use crate::format::history::HistoryEntry;
use crate::format::key::Kind;
use crate::format::node::SLOT_BYTES;

/// The entry that made the pool, which is never dropped.
const FIRST: u64 = 0;

#[derive(Default)]
pub struct History {
    commands: Entries,
    events: Entries,
    next_number: u64,
}

#[derive(Default)]
struct Entries {
    by_number: BTreeMap<u64, HistoryEntry>,
    bytes: u64,
}

fn stored_bytes(entry: &HistoryEntry) -> u64 {
    (SLOT_BYTES + entry.encode().len()) as u64
}

impl History {
    /// Numbers must rise.
    fn push(&mut self, number: u64, entry: HistoryEntry) -> &mut Entries {
        let entries = if entry.uid.is_some() { &mut self.commands } else { &mut self.events };
        self.next_number = number + 1;
        entries.bytes += stored_bytes(&entry);
        entries.by_number.insert(number, entry);
        entries
    }

    pub(super) fn load(&mut self, number: u64, value: &[u8]) -> Result<()> {
        if number >= u64::MAX / 2 {
            return Err(PoolError::Malformed("history entry"));
        }
        self.push(number, HistoryEntry::decode(value)?);
        Ok(())
    }
}

impl Catalogue {
    /// Oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        let History { commands, events, .. } = &self.history;
        let all: BTreeMap<_, _> = commands.by_number.iter().chain(&events.by_number).collect();
        all.into_values().cloned().collect()
    }

    pub fn add_to_history(&mut self, entry: HistoryEntry, budget_bytes: u64) {
        let newest = self.history.next_number;
        self.pending.insert(Kind::HISTORY.key(newest, 0), Some(entry.encode()));
        let entries = self.history.push(newest, entry);
        while entries.bytes > budget_bytes
            && let Some((&oldest, dropped)) = entries.by_number.range(FIRST + 1..).next()
        {
            entries.bytes -= stored_bytes(dropped);
            entries.by_number.remove(&oldest);
            self.pending.insert(Kind::HISTORY.key(oldest, 0), None);
        }
    }
}

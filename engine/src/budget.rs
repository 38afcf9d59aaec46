//! The size of a pool's reserve, and the most that a change can cost in it.

use cenote_pool::{Measures, Pointer};

use crate::dataset::{Prepared, Staged, State};
use crate::env::Limits;
use crate::format::items::Record;
use crate::format::log::Change;
use crate::format::node::SLOT_BYTES;

const SECTOR: u64 = cenote_pool::SECTOR_BYTES as u64;
const MAX_RESERVE_BYTES: u64 = 16 << 30;

/// How far into the pool's reserve an operation may go. Each number is the eighths of the reserve
/// that it must leave; the last eighth is for commits' own records and for destroying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Ordinary = 8,
    /// Snapshots, properties, and deleting what a snapshot keeps.
    Housekeeping = 7,
    /// Pages stored through a mapping.
    Writeback = 5,
    /// Deleting what no snapshot keeps.
    Freeing = 1,
}

/// What an overlay needs, once it has one more operation's changes.
pub struct Needs {
    pub total: u64,
    pub for_paths: u64,
    pub for_growth: u64,
    /// About what the operation adds to its dataset, before compression.
    pub added: u64,
}

#[derive(Clone, Copy)]
pub struct Budget {
    pub reserve_bytes: u64,
    row_bytes: u64,
    metadata_copies: u64,
    /// The most that one ordinary node takes, in whole rows.
    node_bytes: u64,
    /// The most space that a byte added to a tree takes, with its share of padding and parents.
    growth_factor: u64,
    inline_bytes: u64,
    batch_bytes: u64,
}

impl Budget {
    pub fn new(measures: Measures, limits: &Limits) -> Self {
        let Measures { capacity_bytes: capacity, row_bytes, metadata_copies } = measures;
        let (target, inline_bytes) = (limits.node_bytes as u64, limits.inline_bytes as u64);
        let node_bytes = (target * 5 / 4).next_multiple_of(row_bytes);
        // A deletion must fit between two claims' shares however wide the rows are.
        let least = limits.min_reserve_bytes.max(64 * node_bytes * metadata_copies);
        Self {
            reserve_bytes: (capacity / 64).min(MAX_RESERVE_BYTES).max(least.min(capacity / 2)),
            row_bytes,
            metadata_copies,
            node_bytes,
            growth_factor: 1 + node_bytes.div_ceil(target),
            inline_bytes,
            batch_bytes: limits.stream_bytes.max(1) as u64,
        }
    }

    /// What a claim must leave free.
    pub fn kept_bytes(&self, claim: Claim) -> u64 {
        self.reserve_bytes / 8 * claim as u64
    }

    /// For one change to the catalogue.
    pub fn catalogue_bytes(&self) -> u64 {
        4 * self.node_bytes * self.metadata_copies
    }

    fn record_bytes(&self, plain_bytes: u32) -> (u64, u64) {
        let plain = u64::from(plain_bytes);
        let item = if plain <= self.inline_bytes {
            plain
        } else {
            Pointer::max_encoded_bytes(plain as usize) as u64
        };
        let data = if plain <= self.inline_bytes { 0 } else { plain.next_multiple_of(SECTOR) };
        (data, item)
    }

    pub fn needs(&self, state: &State, prepared: &Prepared<'_>) -> Needs {
        let open = &state.open;
        let (mut data, mut records, mut item_bytes, mut paths) = (0, 0, 0, 0);
        let (mut previous, mut cloned) = (None, 0);
        for change in prepared.changes() {
            let (key, (new_data, new_item)) = match change {
                Change::Put(key, value) => {
                    let original = Record::pointer_at(*key, value);
                    cloned += original.as_ref().map_or(0, Pointer::allocated_bytes);
                    // Each of its runs may split an entry of the table of shared blocks.
                    let entries = original.map_or(0, |original| 2 * original.runs.len());
                    (key, (0, (value.len() + entries * (SLOT_BYTES + 16)) as u64))
                }
                Change::Patch(patch) => (&patch.key, self.record_bytes(patch.new_bytes)),
                Change::Delete(key) => (key, (0, 0)),
                Change::Clear(_) => {
                    paths += 2;
                    continue;
                }
            };
            let (old_data, old_item) = match open.items.get(key) {
                Some(Staged::Value(value)) => (0, value.len() as u64),
                Some(Staged::Record(old)) if !old.is_claimed() => {
                    self.record_bytes(old.plain_bytes)
                }
                Some(_) => (0, 0),
                None => {
                    // Consecutive records of one write share their paths.
                    paths += u64::from(
                        previous.replace((key.kind, key.object)) != Some((key.kind, key.object)),
                    );
                    item_bytes += SLOT_BYTES as u64;
                    (0, 0)
                }
            };
            data += new_data.saturating_sub(old_data);
            records += u64::from(new_data > old_data);
            item_bytes += new_item.saturating_sub(old_item);
        }

        let added = data + cloned + item_bytes;

        // Records are packed, and each batch pads its last row. A batch is short only when it has
        // taken every record that was waiting, which happens to one operation's records once.
        data += (self.row_bytes - SECTOR) * records.min(2 + data / self.batch_bytes);

        // A path is rewritten with one neighbour, but never more than the whole tree is.
        let tree = &state.tree;
        let frozen_growth = state.frozen.as_ref().map_or(0, |frozen| frozen.reserved_for_growth);
        let whole_tree =
            tree.nodes.plain_bytes.saturating_add(tree.nodes.count.saturating_mul(self.row_bytes));
        let whole_tree =
            whole_tree.saturating_mul(self.metadata_copies).saturating_add(frozen_growth);
        let path = (u64::from(tree.height) + 1) * self.node_bytes * self.metadata_copies;
        let for_paths =
            (open.reserved_for_paths + paths * path).min(whole_tree).max(open.reserved_for_paths);
        let growth = item_bytes * self.growth_factor * self.metadata_copies;
        let first_change = if open.reserved.bytes() == 0 { self.catalogue_bytes() } else { 0 };
        let more = data + growth + first_change + for_paths - open.reserved_for_paths;
        let for_growth = open.reserved_for_growth + growth;
        Needs { total: open.reserved.bytes() + more, for_paths, for_growth, added }
    }
}

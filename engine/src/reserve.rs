//! Promises space to an operation before it is acknowledged, so that its commit cannot run out.
//!
//! A promise is an upper bound, and lapses when its group has been committed. An operation that
//! finds too little forces commits, which turn bounds into facts, before it gives up.

use cenote_pool::{Charge, Error as PoolError, Measures, Meter, Pointer};

use crate::dataset::{Allowance, Overlay, Prepared, Staged, State};
use crate::env::Limits;
use crate::error::{Error, Result};
use crate::format::items::Record;
use crate::format::log::Change;
use crate::format::node::SLOT_BYTES;
use crate::shared::Shared;

const SECTOR: u64 = cenote_pool::SECTOR_BYTES as u64;
const MAX_RESERVE_BYTES: u64 = 16 << 30;
/// How many commits an operation forces while others keep taking what each one frees.
const MAX_FORCED_COMMITS: usize = 8;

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
struct Needs {
    total: u64,
    for_paths: u64,
    for_growth: u64,
    /// About what the operation adds to its dataset, before compression.
    added: u64,
}

#[derive(Clone, Copy)]
pub struct Budget {
    reserve_bytes: u64,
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

    fn needs(&self, state: &State, prepared: &Prepared<'_>) -> Needs {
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

fn charge_quotas(open: &mut Overlay, allowance: &Allowance, added: u64) {
    if !allowance.quotas.is_empty() {
        let total = open.under_quotas.first().map_or(0, Charge::bytes) + added;
        open.under_quotas = allowance.quotas.iter().map(|quota| quota.0.charge(total)).collect();
    }
}

impl Shared {
    pub fn budget(&self) -> Budget {
        **self.budget.load()
    }

    pub fn set_budget(&self, measures: Measures) {
        self.budget.store(Budget::new(measures, &self.env.limits).into());
    }

    /// Fails unless `bytes`, with all that is promised already, leave the claim's share free.
    pub fn require_room(&self, bytes: u64, claim: Claim) -> Result<()> {
        // Promises are read first: a commit that ends in between can only make this too careful.
        let promised = self.meters.reserved.bytes().saturating_add(bytes);
        let kept = self.budget().kept_bytes(claim);
        let fits = promised.saturating_add(kept) <= self.pool.space().free_bytes;
        if fits { Ok(()) } else { Err(PoolError::NoSpace.into()) }
    }

    pub fn reserve(
        &self,
        state: &mut State,
        allowance: &Allowance,
        prepared: &Prepared<'_>,
        claim: Claim,
    ) -> Result<()> {
        let Needs { total, for_paths, for_growth, added } = self.budget().needs(state, prepared);
        self.require_quota(allowance, added, claim)?;
        let (before, open) = (state.open.reserved.bytes(), &mut state.open);
        open.reserved.set(total);
        if total > before {
            let held_back = if claim == Claim::Freeing { 0 } else { allowance.held_back };
            self.require_room(held_back, claim).inspect_err(|_| open.reserved.set(before))?;
        }
        (open.reserved_for_paths, open.reserved_for_growth) = (for_paths, for_growth);
        charge_quotas(open, allowance, added);
        Ok(())
    }

    /// A quota never stops deleting, renaming or changing attributes. Stores through a mapping,
    /// whose owner can no longer be told, may pass it by their share of the reserve.
    pub fn require_quota(&self, allowance: &Allowance, added: u64, claim: Claim) -> Result<()> {
        let grace = match claim {
            Claim::Ordinary => 0,
            Claim::Writeback => self.budget().reserve_bytes / 4,
            Claim::Housekeeping | Claim::Freeing => return Ok(()),
        };
        let is_over = |(taken, left): &(Meter, u64)| taken.bytes() + added > left + grace;
        if added > 0 && allowance.quotas.iter().any(is_over) {
            Err(Error::QuotaExceeded)
        } else {
            Ok(())
        }
    }

    fn has_promises(&self) -> bool {
        self.meters.reserved.bytes() > 0
    }

    /// Retries `attempt` for as long as committing may make room for it. Call with no pin held.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut commits, mut can_help) = (0, true);
        loop {
            match attempt() {
                Err(Error::Pool(PoolError::NoSpace)) if can_help => {}
                // Compression and deletions count once they are committed.
                Err(Error::QuotaExceeded)
                    if commits < MAX_FORCED_COMMITS / 4 && self.has_promises() =>
                {
                    commits += 1;
                    self.commit_through(self.open_txg())?;
                    continue;
                }
                outcome => return outcome,
            }
            let is_freeing = self.catalogue.read().has_doomed();
            // Waits out a commit that has ended its promises and not yet listed its frees.
            drop(self.committer.lock());
            let is_pending = self.has_promises() || self.pool.has_retired_space();
            can_help = is_freeing || (is_pending && commits < MAX_FORCED_COMMITS);
            if can_help {
                commits += usize::from(!is_freeing);
                self.commit_through(self.open_txg())?;
                self.pool.wait_for_readers();
            } else {
                can_help = self.make_room()?;
            }
        }
    }

    /// What new files can surely take: the free rows, less the reserve and their own metadata.
    pub fn available_bytes(&self) -> u64 {
        let unwritten = self.meters.dirty.bytes();
        let kept = self.budget().reserve_bytes + unwritten + 4 * self.budget().catalogue_bytes();
        self.pool.space().free_bytes.saturating_sub(kept) / 64 * 63
    }
}

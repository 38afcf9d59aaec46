//! One step of a walk that verifies and repairs records. No tree is held between steps: each picks
//! up the current root, and goes on from a key.

use std::ops::Range;

use cenote_pool::{Pointer, Scope, Suspects, Txg, Verification};

use crate::error::Result;
use crate::format::catalogue::DatasetId;
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
use crate::format::notes::Position;
use crate::shared::Shared;
use crate::tree::{ReadAhead, Visit, Walk};
use crate::types::ObjectId;

/// A step cannot give way to other I/O, so it ends early if its records are larger than this.
const BYTES_PER_ITEM: u64 = 8 << 10;
/// A small part of a step's leaves are read at a time, so few are read in vain at its end.
const ITEMS_PER_LEAF_AHEAD: usize = 1024;

pub struct WalkStep<'a> {
    pub scope: &'a Scope,
    /// Subtrees born no later than this hold nothing that is in scope.
    pub after: Txg,
    pub items: usize,
}

#[derive(Default)]
pub struct Walked {
    pub bytes: u64,
    /// Records and nodes that are beyond repair, and the files that lose by them.
    pub errors: u64,
    pub damage: Vec<(DatasetId, ObjectId)>,
}

impl Shared {
    /// `None` when all trees have been walked. `verify` does the work, and returns what is lost.
    pub fn walk_step(
        &self,
        step: WalkStep<'_>,
        position: &mut Position,
        verify: impl FnOnce(Verification) -> Vec<usize>,
    ) -> Option<Walked> {
        let no_commit = self.committer.lock();
        let (pin, target) =
            (self.pool.pin(), position.target(&self.catalogue.read(), step.scope.ceiling));
        drop(no_commit);
        let (target, mut lost) = (target?, Vec::new());

        let mut records: Vec<(Pointer, Range<Key>)> = Vec::new();
        let walk =
            Walk { from: position.from, after: target.after.max(step.after), items: step.items };
        let leaves = step.items.div_ceil(ITEMS_PER_LEAF_AHEAD);
        let (source, mut bytes) = (ReadAhead::new(&self.pool, walk.after, leaves), 0);
        let rest = walk.run_until(&source, &target.root, &mut |visit| {
            let mut found = |at: Pointer, keys| {
                if at.birth > target.after && self.pool.is_in_scope(step.scope, &at) {
                    bytes += at.allocated_bytes();
                    records.push((at, keys));
                }
            };
            match visit {
                Visit::Node(pointer, keys) => found(pointer.clone(), keys),
                Visit::Unreadable(keys) => lost.push(keys),
                Visit::Item(key, value) if key.kind == Kind::RECORD => {
                    match Record::decode(value) {
                        Ok(Record::Inline(_)) => {}
                        Ok(Record::Stored(pointer)) => found(pointer, key..key.successor()),
                        Ok(Record::Lost(_)) | Err(_) => lost.push(key..key.successor()),
                    }
                }
                Visit::Item(..) => {}
            }
            bytes >= step.items as u64 * BYTES_PER_ITEM
        });
        let (pointers, keys): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        lost.extend(
            verify(self.pool.plan_verification(pointers)).into_iter().map(|at| keys[at].clone()),
        );
        drop(pin);

        match rest {
            Some(key) => position.from = key,
            None => position.next_tree(),
        }
        lost.sort_by_key(|keys| (keys.start, keys.end));
        lost.dedup();
        let errors = lost.len() as u64;
        let damage: Vec<_> =
            lost.into_iter().flat_map(|keys| self.victims(target.dataset, keys)).collect();
        damage.iter().for_each(|&(dataset, file)| self.note_damage(dataset, file));
        Some(Walked { bytes, errors, damage })
    }

    /// Ends a pass over the trees, and says whether the pool's own records are whole.
    pub fn settle_walk(&self, suspects: &Suspects) -> Result<bool> {
        let is_whole = self.pool.verify_space_log(suspects);
        // Both protected roots must be ones whose every record was either verified or written
        // since. This also releases freed neighbours that rows were waiting for.
        self.free_what_is_due()?;
        self.pool.retry_suspects(suspects);
        Ok(is_whole)
    }
}

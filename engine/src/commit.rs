//! Turns a transaction group into a new root.
//!
//! Freezing is brief and does no I/O. Writing happens beside new operations, which go to the next
//! group and read through the frozen overlay until the new trees are durable and published.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cenote_pool::{Class, Commit, Pointer, PoolState, Run, Txg, coalesce};
use parking_lot::MutexGuard;

use crate::catalogue::Catalogue;
use crate::dataset::{Content, Overlay, Staged};
use crate::error::Result;
use crate::format::catalogue::{DatasetId, EngineRoot};
use crate::format::dataset::Contents;
use crate::format::items::Record;
use crate::format::key::Kind;
use crate::format::node::{Node, Tally, TreeRoot};
use crate::shared::{Frozen, Shared};
use crate::signals::Worker;
use crate::tree::{self, Dropped, Edit, Edits, NodeSink, Uncached};

/// The right to commit, with no group left frozen.
pub type Turn<'a> = MutexGuard<'a, Option<Frozen>>;

/// A commit in progress.
pub struct Writing<'a> {
    pub shared: &'a Shared,
    pub commit: Commit<'a>,
    /// Nodes to take out of the cache once no tree has them.
    replaced: Vec<Pointer>,
}

impl NodeSink for Writing<'_> {
    fn store(&mut self, node: &Node) -> cenote_pool::Result<Pointer> {
        let pointer = self.commit.write(node.bytes())?;
        self.shared.pool.cache().insert(Class::Node, &pointer, node.bytes().clone());
        Ok(pointer)
    }
}

impl Shared {
    /// Closes the open group, unless one is frozen already.
    pub fn freeze(&self, frozen: &mut Option<Frozen>) {
        frozen.get_or_insert_with(|| {
            let log = self.pool.log_mark();
            let open = self.datasets.lock();
            let mut states: Vec<_> = open.values().map(|dataset| dataset.state.write()).collect();
            let txg = Txg(self.open_txg.fetch_add(1, SeqCst));
            self.signals.note_freeze();
            let changed =
                open.values().zip(&mut states).filter(|(_, state)| !state.open.is_empty());
            let datasets = changed.map(|(dataset, state)| {
                let overlay =
                    Arc::new(std::mem::replace(&mut state.open, Overlay::new(&self.meters)));
                state.frozen = Some(overlay.clone());
                (dataset.clone(), overlay, dataset.ids.lock().next())
            });
            Frozen { txg, log, datasets: datasets.collect() }
        });
    }

    pub fn take_turn(&self) -> Result<Turn<'_>> {
        let mut turn = self.committer.lock();
        self.pool.require_writable()?;
        if turn.is_some() {
            self.commit(&mut turn)?;
        }
        Ok(turn)
    }

    /// Returns once `txg`, which is no later than the open group, is durable.
    pub fn commit_through(&self, txg: Txg) -> Result<()> {
        if self.pool.durable_txg() < txg {
            let mut turn = self.take_turn()?;
            if self.pool.durable_txg() < txg {
                self.commit(&mut turn)?;
            }
        }
        Ok(())
    }

    /// Afterwards both protected roots hold every change so far.
    pub fn commit_twice(&self) -> Result<()> {
        (0..2).try_for_each(|_| self.commit_through(self.open_txg()))
    }

    /// Makes every change so far durable, without a commit if there is none to make.
    pub fn commit_changes(&self) -> Result<()> {
        let (txg, mut turn) = (self.open_txg(), self.take_turn()?);
        let has_changes = self.signals.changes() > 0 || self.pool.has_unrecorded_members();
        if has_changes && self.pool.durable_txg() < txg { self.commit(&mut turn) } else { Ok(()) }
    }

    pub fn commit(&self, turn: &mut Turn<'_>) -> Result<()> {
        self.commit_with(turn, PoolState::Active, |_, _| {})
    }

    /// `after_trees` changes the catalogue once it holds this group's trees.
    pub fn commit_with(
        &self,
        turn: &mut Turn<'_>,
        state: PoolState,
        after_trees: impl FnOnce(&mut Catalogue, Txg),
    ) -> Result<()> {
        let commit = self.pool.begin_commit()?;
        self.freeze(turn);
        let Frozen { txg, log, datasets } = turn.take().expect("just frozen");
        assert_eq!(txg, commit.txg(), "groups are committed in order");
        let mut writing = Writing { shared: self, commit, replaced: Vec::new() };

        let staged = datasets.iter().flat_map(|(_, overlay, _)| overlay.items.values());
        self.write_all(staged.filter_map(|staged| match staged {
            Staged::Record(record) => Some(record),
            _ => None,
        }))?;
        let trees = datasets.iter().map(|(dataset, overlay, next_object)| {
            writing.dataset(dataset.id, overlay, *next_object)
        });
        let trees = trees.collect::<Result<Vec<_>>>()?;
        after_trees(&mut self.catalogue.write(), txg);
        writing.reclaim();
        let root = writing.catalogue()?;
        let Writing { commit, replaced, .. } = writing;
        commit.finish(root.encode(), log, state)?;

        let catalogue = self.catalogue.read();
        if catalogue.has_limits() {
            self.refresh_open_datasets(&catalogue);
        }
        drop(catalogue);
        for ((dataset, ..), tree) in datasets.iter().zip(trees) {
            let mut state = dataset.state.write();
            (state.tree, state.frozen) = (tree, None);
            state.backlog.forget_through(txg);
        }
        replaced.iter().for_each(|node| drop(self.pool.cache().take(Class::Node, node)));
        // What this commit freed is released by the next.
        self.signals.wake(Worker::Commit);
        Ok(())
    }
}

/// What a tree no longer has, by the commit that wrote it.
type Deaths = BTreeMap<Txg, (Vec<Run>, Tally)>;

impl Writing<'_> {
    /// Applies edits to a tree, keeping the totals in `contents` true.
    fn merge(&mut self, contents: &mut Contents, edits: Edits<'_>) -> Result<Deaths> {
        let (shared, mut deaths, mut replaced) = (self.shared, Deaths::new(), Vec::new());
        let mut die = |pointer: &Pointer| {
            let (runs, tally) = deaths.entry(pointer.birth).or_default();
            cenote_pool::gather(runs, &pointer.runs);
            tally.add(pointer);
        };
        let mut on_drop = |dropped: Dropped<'_>| match dropped {
            Dropped::Node(pointer) => {
                die(pointer);
                replaced.push(pointer.clone());
            }
            Dropped::Item(key, _) if key.kind == Kind::INODE => {
                contents.files = contents.files.saturating_sub(1)
            }
            Dropped::Item(key, value) => {
                if let Some(pointer) = Record::pointer_at(key, value) {
                    die(&pointer);
                    contents.records.remove(&pointer);
                }
            }
        };
        let (source, node_bytes) = (Uncached(&shared.pool), shared.env.limits.node_bytes);
        contents.tree =
            tree::merge(&source, self, node_bytes, &contents.tree, edits, &mut on_drop)?;
        self.replaced.append(&mut replaced);
        Ok(deaths)
    }

    /// Takes one pointer from each run of a dataset, and frees what has no other.
    pub fn free(&mut self, runs: &[Run]) {
        self.commit.free(&self.shared.catalogue.write().unshare(runs));
    }

    fn dataset(&mut self, id: DatasetId, overlay: &Overlay, next_object: u64) -> Result<TreeRoot> {
        let mut contents = self.shared.catalogue.read().record(id).contents.clone();
        contents.next_object = next_object;
        let (mut cloned, mut originals) = (Vec::new(), Vec::new());
        let items = overlay.items.iter().map(|(&key, staged)| {
            let value = match staged {
                Staged::Deleted => None,
                Staged::Value(value) if let Some(original) = Record::pointer_at(key, value) => {
                    let pointer = Pointer { birth: self.commit.txg(), ..original.clone() };
                    originals.push(original);
                    cenote_pool::gather(&mut cloned, &pointer.runs);
                    contents.records.add(&pointer);
                    Some(Cow::from(Record::Stored(pointer).encode()))
                }
                Staged::Value(value) => Some(Cow::from(value)),
                Staged::Record(record) => Some(Cow::from(match record.content() {
                    Content::InMemory(plain) => Record::Inline(&plain).encode(),
                    Content::Written(written) => {
                        let pointer = self.commit.adopt(&written);
                        contents.records.add(&pointer);
                        Record::Stored(pointer).encode()
                    }
                })),
            };
            contents.files += u64::from(key.kind == Kind::INODE && value.is_some());
            (key, value)
        });
        let items: Vec<Edit<'_>> = items.collect();
        self.shared.verify_for_walk(originals);
        let deaths =
            self.merge(&mut contents, Edits { cleared: &overlay.cleared(), items: &items })?;

        let mut catalogue = self.shared.catalogue.write();
        // Copies are counted first, since their originals may be among the deaths.
        coalesce(&mut cloned);
        catalogue.share(&cloned);
        let mut held = Deaths::new();
        for (birth, (runs, tally)) in deaths {
            match catalogue.first_holder(id, birth) {
                Some(first_holder) => {
                    let all = held.entry(first_holder).or_default();
                    all.0.extend(runs);
                    all.1 = all.1.plus(tally);
                }
                None => self.commit.free(&catalogue.unshare(&runs)),
            }
        }
        for (first_holder, (mut runs, tally)) in held {
            coalesce(&mut runs);
            catalogue.bury(id, first_holder, &runs, tally);
        }
        let tree = contents.tree.clone();
        catalogue.update(id, |record| record.contents = contents);
        Ok(tree)
    }

    fn catalogue(&mut self) -> Result<EngineRoot> {
        let mut catalogue = self.shared.catalogue.write();
        let (items, next_id) = (catalogue.take_edits(), catalogue.next_id);
        let mut contents = Contents { tree: catalogue.tree.clone(), ..Contents::default() };
        drop(catalogue);
        let deaths = self.merge(&mut contents, Edits { cleared: &[], items: &items })?;
        deaths.values().for_each(|(runs, _)| self.commit.free(runs));
        self.shared.catalogue.write().tree = contents.tree.clone();
        Ok(EngineRoot { replay_after: self.commit.txg(), next_id, catalogue: contents.tree })
    }
}

//! Finds what each dataset added to the snapshot before it, and what it dropped.

use std::collections::BTreeMap;

use cenote_pool::Txg;

use super::compare::{Finding, compare};
use super::deadlists::{Holders, Unexplained};
use super::sectors::Sectors;
use super::{Checker, FileCheck};
use crate::catalogue::normalize_property;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{Contents, DatasetKind, DatasetRecord};
use crate::format::items::Record;
use crate::format::key::Key;
use crate::format::node::{Tally, TreeRoot};
use crate::tree::Cached;

/// What a dataset's tree was found to hold.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub nodes: Tally,
    pub records: Tally,
    /// What the snapshot before does not have.
    pub written: Tally,
    /// Of a snapshot: what it wrote, and the next of its filesystem dropped.
    pub unique: Tally,
    /// What it dropped that its own filesystem's snapshots wrote.
    pub left_to_snapshots: Tally,
}

pub type Censuses = BTreeMap<DatasetId, Census>;

/// By birth.
type Dropped = BTreeMap<Txg, (Sectors, Tally)>;

/// Is told each item that differs, with its old and its new value.
type OnItem<'a> = &'a mut dyn FnMut(Key, Option<&[u8]>, Option<&[u8]>);

impl Checker<'_> {
    /// Adopts what only `new` has, which must have been born after the commit of `old`. `census`
    /// goes from that of `old` to that of `new`.
    pub(super) fn check_tree(
        &mut self,
        name: &str,
        (old, old_txg): (&TreeRoot, Txg),
        (new, new_txg): (&TreeRoot, Txg),
        census: &mut Census,
        on_item: OnItem<'_>,
    ) -> Dropped {
        let (mut dropped, mut is_misdated) = (Dropped::new(), false);
        compare(&Cached(self.pool), old, new, &mut |finding| {
            let (tally, gone, born) = match finding {
                Finding::OldNode(pointer) => (&mut census.nodes, Some(pointer.clone()), None),
                Finding::NewNode { pointer, keys, parent_birth } => {
                    (&mut census.nodes, None, Some((pointer.clone(), keys, parent_birth)))
                }
                Finding::Item { key, old, new, leaf_birth } => {
                    on_item(key, old, new);
                    let [old, new] = [old, new].map(|value| Record::pointer_at(key, value?));
                    (&mut census.records, old, new.map(|pointer| (pointer, key..key, leaf_birth)))
                }
                Finding::Unreadable(key) => {
                    return self.problem(format!("{name}: a tree node cannot be read, at {key:?}"));
                }
            };
            if let Some(pointer) = gone {
                let (sectors, total) = dropped.entry(pointer.birth).or_default();
                sectors.add(&pointer.runs, 1);
                total.add(&pointer);
                tally.remove(&pointer);
            }
            if let Some((pointer, keys, parent_birth)) = born {
                tally.add(&pointer);
                census.written.add(&pointer);
                // Walks skip a subtree by its birth, so nothing in it may be younger.
                if pointer.birth > parent_birth.min(new_txg) || pointer.birth == Txg(0) {
                    let key = keys.start;
                    self.problem(format!(
                        "{name}: a record claims an impossible birth, at {key:?}"
                    ));
                }
                is_misdated |= pointer.birth <= old_txg;
                self.adopt(name, keys, pointer);
            }
        });
        self.verify(name);
        // Births alone decide what is freed, and what a scrub has read already.
        if is_misdated {
            self.problem(format!("{name}: its births do not say what it shares with snapshots"));
        }
        if census.nodes != new.nodes {
            let (found, claimed) = (census.nodes, new.nodes);
            self.problem(format!("{name}: its tree has {found:?}, but claims {claimed:?}"));
        }
        dropped
    }

    /// Takes what each one dropped out of `unexplained`.
    pub(super) fn check_datasets(&mut self, unexplained: &mut Unexplained) -> Censuses {
        let mut records: Vec<_> = self.catalogue.records().collect();
        records.sort_by_key(|&(id, _)| self.lineage.place(id).1);
        let mut censuses = Censuses::new();
        for (id, record) in records {
            let name = self.catalogue.full_name(id);
            self.check_record(&name, record);
            if record.kind == DatasetKind::Bookmark {
                continue;
            }
            let (filesystem, txg) = self.lineage.place(id);
            let before = self.lineage.before((filesystem, txg));
            let Census { nodes, records, .. } = before.map(|id| censuses[&id]).unwrap_or_default();
            let mut census = Census { nodes, records, ..Census::default() };
            for (birth, (sectors, tally)) in self.check_contents(&name, id, before, &mut census) {
                let first = before.and_then(|last| self.lineage.first_holder(last, birth));
                // Only an impossible birth has no holder, and that has been reported.
                let Some((first, last)) = first.zip(before) else { continue };
                unexplained.explain(Holders { filesystem, first, last }, &sectors, tally);
                if self.lineage.place(first).0 == filesystem {
                    census.left_to_snapshots = census.left_to_snapshots.plus(tally);
                    if let Some(holder) = censuses.get_mut(&first).filter(|_| first == last) {
                        holder.unique = holder.unique.plus(tally);
                    }
                }
            }
            censuses.insert(id, census);
        }
        censuses
    }

    fn check_record(&mut self, name: &str, record: &DatasetRecord) {
        if record.created_txg > self.pool.durable_txg() {
            self.problem(format!("{name}: it was made in a commit that has not happened"));
        }
        for (property, value) in record.properties.iter().chain(&record.received) {
            if normalize_property(property, value).as_ref() != Ok(value) {
                self.problem(format!("{name}: its property {property:?} is invalid"));
            }
        }
        let is_out_of_place = (record.kind != DatasetKind::Snapshot && !record.holds.is_empty())
            || (record.kind != DatasetKind::Receiving && record.resume.is_some())
            || (record.kind == DatasetKind::Bookmark && record.contents != Contents::default());
        if is_out_of_place {
            self.problem(format!("{name}: it has what its kind of dataset cannot"));
        }
    }

    fn check_contents(
        &mut self,
        name: &str,
        id: DatasetId,
        before: Option<DatasetId>,
        census: &mut Census,
    ) -> Dropped {
        let (catalogue, source, empty) = (self.catalogue, Cached(self.pool), Contents::default());
        let (kind, new) = (catalogue.record(id).kind, &catalogue.record(id).contents);
        let before = before.map(|before| catalogue.record(before));
        let (old, old_txg) = before.map_or((&empty, Txg(0)), |at| (&at.contents, at.created_txg));
        let new_txg = self.lineage.place(id).1.min(self.pool.durable_txg());
        // Half of a stream is no tree of files yet.
        let mut files = (kind != DatasetKind::Receiving)
            .then(|| FileCheck::new(&source, old, new, &self.env.limits));
        let dropped = self.check_tree(
            name,
            (&old.tree, old_txg),
            (&new.tree, new_txg),
            census,
            &mut |key, old, new| files.iter_mut().for_each(|files| files.change(key, old, new)),
        );
        if census.records != new.records {
            let (found, claimed) = (census.records, new.records);
            self.problem(format!("{name}: its files have {found:?}, but it claims {claimed:?}"));
        }
        if let Some(files) = files {
            files.finish().into_iter().for_each(|text| self.problem(format!("{name}: {text}")));
            self.report.datasets += 1;
            self.report.files += if kind == DatasetKind::Filesystem { new.files } else { 0 };
        }
        dropped
    }
}

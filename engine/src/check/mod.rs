//! `pool check`: reads a pool offline, and recomputes from its roots all that it claims.

mod files;
mod runs;
mod space;

use std::ops::Range;
use std::sync::Arc;

use cenote_pool::io::Backend;
use cenote_pool::{ImportOptions, Pointer, Pool, Run, SECTOR_BYTES, Suspects, Txg};

use self::files::FileCheck;
use self::runs::RunSet;
use crate::catalogue::{Catalogue, normalize_property};
use crate::engine::load;
use crate::env::Env;
use crate::error::Result;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::DatasetKind;
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
use crate::format::log::decode_entry;
use crate::format::node::{Tally, TreeRoot};
use crate::report::CheckReport;
use crate::tree::{Uncached, Visit, Walk};

/// More than anyone will read.
const MAX_PROBLEMS: usize = 1000;
const VERIFY_BATCH_RECORDS: usize = 4096;

struct Checker<'a> {
    pool: &'a Pool,
    env: &'a Env,
    catalogue: &'a Catalogue,
    report: CheckReport,
    suspects: Suspects,
    total_bytes: u64,
    progress: &'a mut dyn FnMut(u64, u64),
}

/// What a walk of one tree found.
#[derive(Default)]
struct Census {
    runs: Vec<Run>,
    /// Those born after the snapshot before.
    young_runs: Vec<Run>,
    nodes: Tally,
    records: Tally,
}

/// The sectors of one tree.
struct Reached {
    all: RunSet,
    /// Those born after the snapshot before.
    young: RunSet,
}

/// Writes nothing. `progress` is told the bytes done, and about how many there are.
pub fn check(
    backend: Arc<dyn Backend>,
    env: Env,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<CheckReport> {
    let (pool, _, catalogue) =
        load(backend, &env, &ImportOptions { read_only: true, ..ImportOptions::default() })?;
    let mut checker = Checker {
        pool: &pool,
        env: &env,
        catalogue: &catalogue,
        report: CheckReport::default(),
        suspects: Suspects::default(),
        total_bytes: catalogue.usage().of(DatasetId::ROOT).stored.allocated_bytes,
        progress,
    };
    checker.check_space();
    if let Err(error) = pool.read_log().try_for_each(|entry| decode_entry(&entry?.body).map(drop)) {
        checker.problem(format!("the intent log cannot be read: {error}"));
    }
    let mut report = checker.report;
    report.repairable_sectors = pool.repaired_bytes() / SECTOR_BYTES as u64;
    Ok(report)
}

impl Checker<'_> {
    fn problem(&mut self, text: String) {
        if self.report.problems.len() < MAX_PROBLEMS {
            self.report.problems.push(text);
        }
    }

    /// Each record comes with the keys below it, which are none unless it is a node.
    fn verify(&mut self, name: &str, batch: &mut Vec<(Range<Key>, Pointer)>) {
        let pointers: Vec<_> = batch.iter().map(|record| &record.1).collect();
        self.report.checked_bytes +=
            pointers.iter().map(|pointer| pointer.allocated_bytes()).sum::<u64>();
        for lost in self.pool.verify(&pointers, &mut self.suspects) {
            let Key { object, offset, .. } = batch[lost].0.start;
            let what = if batch[lost].0.is_empty() { "file" } else { "metadata near object" };
            self.problem(format!("{name}: {what} {object} is damaged at {offset}"));
        }
        batch.clear();
        (self.progress)(self.report.checked_bytes, self.total_bytes.max(self.report.checked_bytes));
    }

    /// Walks a whole tree, and reads the records born after `verified_through`.
    fn walk(
        &mut self,
        name: &str,
        root: &TreeRoot,
        (verified_through, newest): (Txg, Txg),
        mut on_item: impl FnMut(Key, &[u8]),
    ) -> (Reached, Tally) {
        let (mut census, mut batch, source) = (Census::default(), Vec::new(), Uncached(self.pool));
        // Where the keys of each node above end, and its birth. Walks skip a subtree by its birth,
        // so nothing in it may be younger.
        let mut above: Vec<(Key, Txg)> = Vec::new();
        Walk::ALL.run(&source, root, &mut |visit| {
            let (keys, pointer, tally) = match visit {
                Visit::Node(pointer, keys) => (keys, pointer.clone(), &mut census.nodes),
                Visit::Unreadable(keys) => {
                    return self.problem(format!(
                        "{name}: a tree node cannot be read, at {:?}",
                        keys.start
                    ));
                }
                Visit::Item(key, value) => {
                    on_item(key, value);
                    match (key.kind == Kind::RECORD).then(|| Record::decode(value)) {
                        Some(Ok(Record::Stored(pointer))) => {
                            (key..key, pointer, &mut census.records)
                        }
                        _ => return,
                    }
                }
            };
            tally.add(&pointer);
            cenote_pool::gather(&mut census.runs, &pointer.runs);
            let key = keys.start;
            above.retain(|node| key < node.0);
            let latest = above.last().map_or(newest, |parent| parent.1.min(newest));
            above.push((keys.end, pointer.birth));
            if pointer.birth > latest || pointer.birth == Txg(0) {
                self.problem(format!("{name}: a record claims an impossible birth, at {key:?}"));
            }
            if pointer.birth > verified_through {
                cenote_pool::gather(&mut census.young_runs, &pointer.runs);
                batch.push((keys, pointer));
            }
            if batch.len() >= VERIFY_BATCH_RECORDS {
                self.verify(name, &mut batch);
            }
        });
        self.verify(name, &mut batch);
        if census.nodes != root.nodes {
            self.problem(format!(
                "{name}: its tree has {:?}, but claims {:?}",
                census.nodes, root.nodes
            ));
        }
        let (all, young) = (self.distinct(name, census.runs), RunSet::new(census.young_runs).0);
        (Reached { all, young }, census.records)
    }

    fn distinct(&mut self, name: &str, runs: Vec<Run>) -> RunSet {
        let (set, has_overlap) = RunSet::new(runs);
        if has_overlap {
            self.problem(format!("{name}: some sectors are used twice"));
        }
        set
    }

    /// Checks one dataset by itself, and returns the sectors that it reaches.
    fn check_dataset(&mut self, id: DatasetId, verified_through: Txg) -> Reached {
        let (record, name) = (self.catalogue.record(id), self.catalogue.full_name(id));
        if record.created_txg > self.pool.durable_txg() {
            self.problem(format!("{name}: it was made in a commit that has not happened"));
        }
        for (property, value) in &record.properties {
            if normalize_property(property, value).as_ref() != Ok(value) {
                self.problem(format!("{name}: its property {property:?} is invalid"));
            }
        }
        let newest = match record.kind {
            DatasetKind::Snapshot => record.created_txg,
            _ => self.pool.durable_txg(),
        };
        // An unfinished receive is not yet a tree of files.
        let mut files = (record.kind != DatasetKind::Receiving)
            .then(|| FileCheck::new(&record.contents, &self.env.limits));
        let on_item =
            |key: Key, value: &[u8]| files.iter_mut().for_each(|files| files.item(key, value));
        let (runs, records) =
            self.walk(&name, &record.contents.tree, (verified_through, newest), on_item);
        if records != record.contents.records {
            self.problem(format!(
                "{name}: its files have {records:?}, but it claims {:?}",
                record.contents.records
            ));
        }
        if let Some(files) = files {
            files
                .finish()
                .into_iter()
                .for_each(|problem| self.problem(format!("{name}: {problem}")));
            self.report.datasets += 1;
            self.report.files +=
                if record.kind == DatasetKind::Filesystem { record.contents.files } else { 0 };
        }
        runs
    }
}

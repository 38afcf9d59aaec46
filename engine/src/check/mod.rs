//! `pool check`: reads a pool offline, and recomputes from its roots all that it claims.

mod files;
mod runs;
mod space;

use std::sync::Arc;

use cenote_pool::io::Backend;
use cenote_pool::{ImportOptions, Pointer, Pool, Run, SECTOR_BYTES, Suspects, Txg};

use self::files::FileCheck;
use self::runs::RunSet;
use crate::catalogue::Catalogue;
use crate::engine::load;
use crate::env::Env;
use crate::error::Result;
use crate::format::catalogue::{DatasetId, DatasetKind};
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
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
    nodes: Tally,
    records: Tally,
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
        total_bytes: catalogue.used_bytes(DatasetId::ROOT),
        progress,
    };
    checker.check_space();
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

    fn verify(&mut self, name: &str, batch: &mut Vec<(Key, Pointer)>) {
        let pointers: Vec<_> = batch.iter().map(|record| &record.1).collect();
        self.report.checked_bytes +=
            pointers.iter().map(|pointer| pointer.allocated_bytes()).sum::<u64>();
        for lost in self.pool.verify(&pointers, &mut self.suspects) {
            let Key { kind, object, offset } = batch[lost].0;
            let what = if kind == Kind::RECORD { "file" } else { "metadata near object" };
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
    ) -> (RunSet, Tally) {
        let (mut census, mut batch, source) = (Census::default(), Vec::new(), Uncached(self.pool));
        Walk::ALL.run(&source, root, &mut |visit| {
            let (key, pointer, tally) = match visit {
                Visit::Node(pointer, keys) => (keys.start, pointer.clone(), &mut census.nodes),
                Visit::Unreadable(keys) => {
                    return self.problem(format!(
                        "{name}: a tree node cannot be read, at {:?}",
                        keys.start
                    ));
                }
                Visit::Item(key, value) => {
                    on_item(key, value);
                    match (key.kind == Kind::RECORD).then(|| Record::decode(value)) {
                        Some(Ok(Record::Stored(pointer))) => (key, pointer, &mut census.records),
                        _ => return,
                    }
                }
            };
            tally.add(&pointer);
            cenote_pool::gather(&mut census.runs, &pointer.runs);
            if pointer.birth > newest || pointer.birth == Txg(0) {
                self.problem(format!("{name}: a record claims an impossible birth, at {key:?}"));
            }
            if pointer.birth > verified_through {
                batch.push((key, pointer));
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
        (self.distinct(name, census.runs), census.records)
    }

    fn distinct(&mut self, name: &str, runs: Vec<Run>) -> RunSet {
        let (set, has_overlap) = RunSet::new(runs);
        if has_overlap {
            self.problem(format!("{name}: some sectors are used twice"));
        }
        set
    }

    /// Checks one dataset by itself, and returns the sectors that it reaches.
    fn check_dataset(&mut self, id: DatasetId, verified_through: Txg) -> RunSet {
        let (record, name) = (self.catalogue.record(id), self.catalogue.full_name(id));
        let newest = match record.kind {
            DatasetKind::Snapshot => record.created_txg,
            _ => self.pool.durable_txg(),
        };
        // What is left of a destroyed filesystem is no longer a tree of files.
        let mut files = (record.kind != DatasetKind::Doomed)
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

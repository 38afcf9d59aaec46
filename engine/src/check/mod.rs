//! `pool check`: reads a pool offline, and recomputes from its roots all that it claims.
//!
//! Each dataset is compared with the snapshot before it, so the time follows the space in use and
//! not the number of snapshots.

mod balance;
mod compare;
mod deadlists;
mod figures;
mod files;
mod lineage;
mod sectors;
mod space;
mod trees;

use std::ops::Range;
use std::sync::Arc;

use cenote_pool::io::Backend;
use cenote_pool::{ImportOptions, Pointer, Pool, SECTOR_BYTES, Suspects};

pub(crate) use self::files::FileCheck;
use self::lineage::Lineage;
use self::space::Owners;
use crate::catalogue::Catalogue;
use crate::engine::load;
use crate::env::Env;
use crate::error::Result;
use crate::format::catalogue::DatasetId;
use crate::format::key::Key;
use crate::format::log::decode_entry;
use crate::report::CheckReport;

/// More than anyone will read.
const MAX_PROBLEMS: usize = 1000;
const VERIFY_BATCH_RECORDS: usize = 4096;

struct Checker<'a> {
    pool: &'a Pool,
    env: &'a Env,
    catalogue: &'a Catalogue,
    lineage: &'a Lineage<'a>,
    report: CheckReport,
    owners: Owners,
    /// Records that wait to be read. Each has the keys below it, which are none unless it is a node.
    unverified: Vec<(Range<Key>, Pointer)>,
    suspects: Suspects,
    total_bytes: u64,
    progress: &'a mut dyn FnMut(u64, u64),
}

/// Writes nothing. `progress` is told the bytes done, and about how many there are.
pub fn check(
    backend: Arc<dyn Backend>,
    env: Env,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<CheckReport> {
    let (pool, _, catalogue) = load(
        backend,
        &env,
        &ImportOptions { read_only: true, discard_log: true, ..ImportOptions::default() },
    )?;
    let mut checker = Checker {
        pool: &pool,
        env: &env,
        catalogue: &catalogue,
        lineage: &Lineage::new(&catalogue),
        report: CheckReport::default(),
        owners: Owners::default(),
        unverified: Vec::new(),
        suspects: Suspects::default(),
        total_bytes: catalogue.usage().of(DatasetId::ROOT).stored.allocated_bytes,
        progress,
    };
    let has_space = pool.load_space().is_ok() && pool.verify_space_log(&checker.suspects);
    let mut unexplained = checker.check_deadlists();
    let censuses = checker.check_datasets(&mut unexplained);
    checker.report_unexplained(unexplained);
    checker.check_figures(&censuses);
    checker.check_doomed_trees();
    checker.check_owners(has_space);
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

    /// Counts a pointer as an owner of its sectors, and has them read by the next [`Self::verify`].
    fn adopt(&mut self, name: &str, keys: Range<Key>, pointer: Pointer) {
        self.owners.add(&pointer.runs, !keys.is_empty());
        self.unverified.push((keys, pointer));
        if self.unverified.len() >= VERIFY_BATCH_RECORDS {
            self.verify(name);
        }
    }

    fn verify(&mut self, name: &str) {
        let batch = std::mem::take(&mut self.unverified);
        let pointers: Vec<_> = batch.iter().map(|record| &record.1).collect();
        self.report.checked_bytes +=
            pointers.iter().map(|pointer| pointer.allocated_bytes()).sum::<u64>();
        for lost in self.pool.verify(&pointers, &self.suspects) {
            let Key { object, offset, .. } = batch[lost].0.start;
            let what = if batch[lost].0.is_empty() { "file" } else { "metadata near object" };
            self.problem(format!("{name}: {what} {object} is damaged at {offset}"));
        }
        (self.progress)(self.report.checked_bytes, self.total_bytes.max(self.report.checked_bytes));
    }
}

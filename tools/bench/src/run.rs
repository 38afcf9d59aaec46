//! The timing and the files that workloads share.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::content::Content;
use crate::figures::median;
use crate::files::{Stream, Tree};
use crate::options::{KIB, Options, Workload};
use crate::process::check_interrupt;
use crate::side::Side;

pub const BLOCK_BYTES: u64 = 4 * KIB;
pub const TREE: &str = "tree";
const SNAPSHOTS: u64 = 11;

pub fn stored_bytes(files: u64, file_kib: u64) -> u64 {
    files * (file_kib * KIB).next_multiple_of(BLOCK_BYTES)
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

pub fn tree<'a>(
    side: &dyn Side,
    options: &Options,
    content: &'a Content,
    files: u64,
    file_kib: u64,
) -> Tree<'a> {
    let (root, file_bytes) = (side.root().join(TREE), (file_kib * KIB) as usize);
    Tree { root, files, file_bytes, files_per_directory: options.files_per_directory, content }
}

/// The median time of the command. A small change before each gives it something to commit.
pub fn snapshot_milliseconds(side: &dyn Side, prefix: &str) -> Result<f64> {
    let times = (0..SNAPSHOTS).map(|number| {
        check_interrupt()?;
        let name = format!("{prefix}{number}");
        fs::write(side.root().join("latest"), &name)?;
        Ok(1000.0 * seconds(|| side.snapshot(&name))?)
    });
    median(&times.collect::<Result<Vec<_>>>()?).context("no snapshot was taken")
}

/// One side's turn at a scenario.
pub struct Run<'a> {
    pub side: &'a mut dyn Side,
    pub images: &'a [PathBuf],
    pub options: &'a Options,
    pub content: &'a Content,
    pub record: &'a mut dyn FnMut(Workload, f64),
}

impl<'a> Run<'a> {
    /// Always does the work, which later steps may need, and records its rate if that is wanted.
    pub fn time(
        &mut self,
        workload: Workload,
        amount: f64,
        work: impl FnOnce(&dyn Side) -> Result<()>,
    ) -> Result<()> {
        let elapsed = seconds(|| work(self.side))?;
        if self.options.wants(workload) {
            (self.record)(workload, amount / elapsed);
        }
        Ok(())
    }

    /// Does the work with empty caches, if it is wanted.
    pub fn time_cold(
        &mut self,
        workload: Workload,
        amount: f64,
        work: impl FnOnce(&dyn Side) -> Result<()>,
    ) -> Result<()> {
        if !self.options.wants(workload) {
            return Ok(());
        }
        self.side.make_cold()?;
        self.time(workload, amount, work)
    }

    pub fn tree(&self, files: u64, file_kib: u64) -> Tree<'a> {
        tree(self.side, self.options, self.content, files, file_kib)
    }

    pub fn stream(&self, size_bytes: u64, transfer_bytes: u64) -> Stream<'a> {
        let (path, content) = (self.side.root().join("stream"), self.content);
        Stream {
            path,
            size_bytes,
            transfer_bytes: transfer_bytes as usize,
            first_piece: 0,
            content,
        }
    }

    pub fn first_epoch(&mut self, workload: Workload, tree: &Tree<'_>, readers: u64) -> Result<()> {
        if !self.options.wants(workload) {
            return Ok(());
        }
        self.side.make_cold()?;
        self.epoch(workload, tree, readers)
    }

    pub fn epoch(&mut self, workload: Workload, tree: &Tree<'_>, readers: u64) -> Result<()> {
        if !self.options.unlisted {
            tree.list_and_stat()?;
        }
        let order = tree.shuffled(0);
        self.time(workload, tree.files as f64, |_| tree.read(&order, readers))
    }
}

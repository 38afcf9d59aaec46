//! A workload for several threads in which any state shows whether it is one moment of history.
//!
//! Each writer counts through versions. For each it overwrites a file in place, replaces another
//! by rename, and then records in a shared file its version and those that it saw the others
//! finish.

use std::array;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cenote_engine::{Filesystem, RenameMode, Result};

use crate::bench::*;

pub const WRITERS: usize = 3;
const SLOT_BYTES: usize = 8 * WRITERS;

type Versions = [u64; WRITERS];

pub struct Ledger {
    bench: Bench,
    finished: [AtomicU64; WRITERS],
    durable: [AtomicU64; WRITERS],
}

/// Spans whole and partial records, and starts with its version.
fn content(writer: usize, version: u64) -> Vec<u8> {
    let mut bytes = noise(version * WRITERS as u64 + writer as u64, [300, 20_000, 50_000][writer]);
    bytes[..8].copy_from_slice(&version.to_le_bytes());
    bytes
}

fn words(bytes: &[u8]) -> Versions {
    array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

fn load(versions: &[AtomicU64; WRITERS]) -> Versions {
    versions.each_ref().map(|version| version.load(SeqCst))
}

/// The version that a file holds, all of it.
fn version_of(files: &Filesystem, name: &str, writer: usize) -> Result<u64> {
    let bytes = files.get(&format!("{name}{writer}"))?;
    let version = words(&bytes)[0];
    assert!(bytes == content(writer, version), "{name}{writer} is torn at version {version}");
    Ok(version)
}

/// Asserts that `files`, which must not be changing, is one moment no earlier than `floor`.
fn audit(files: &Filesystem, floor: Versions) -> Result<Versions> {
    let shared = files.get("shared")?;
    let slots: Vec<Versions> = shared.chunks(SLOT_BYTES).map(words).collect();
    let recorded: Versions = array::from_fn(|writer| slots[writer][writer]);
    for (writer, &last) in recorded.iter().enumerate() {
        let in_place = version_of(files, "in-place", writer)?;
        let renamed = version_of(files, "renamed", writer)?;
        let steps = [last, renamed, in_place, last + 1];
        assert!(steps.is_sorted(), "writer {writer} is out of order: {steps:?}");
        assert!(last >= floor[writer], "lost: {recorded:?} is before {floor:?}");
        assert!(slots.iter().all(|seen| seen[writer] <= last), "an effect lacks its cause");
    }
    Ok(recorded)
}

impl Ledger {
    pub fn new(bench: Bench) -> Self {
        bench.files.put("shared", &[0; WRITERS * SLOT_BYTES]).unwrap();
        for writer in 0..WRITERS {
            for name in ["in-place", "renamed"] {
                bench.files.put(&format!("{name}{writer}"), &content(writer, 0)).unwrap();
            }
        }
        bench.engine.commit().unwrap();
        Self { bench, finished: Default::default(), durable: Default::default() }
    }

    pub fn bench(&self) -> &Bench {
        &self.bench
    }

    /// Repeats `step` until the machine stops, which is the only excuse for an error.
    pub fn repeat(&self, rounds: u64, step: impl Fn(&Self, u64) -> Result<()>) {
        for round in (0..rounds).take_while(|_| !self.bench.disks.is_stopped()) {
            if let Err(error) = step(self, round) {
                assert!(self.bench.disks.is_stopped(), "{error:?}");
            }
        }
    }

    pub fn write(&self, writer: usize) -> Result<()> {
        let files = &self.bench.files;
        let mut seen = load(&self.finished);
        seen[writer] += 1;
        let bytes = content(writer, seen[writer]);
        files.store(files.id(&format!("in-place{writer}"))?, 0, &bytes)?;

        let (partial, renamed) = (format!("partial{writer}"), format!("renamed{writer}"));
        let replaced = files.id(&renamed)?;
        files.put(&partial, &bytes)?;
        files.rename(ROOT, partial.as_bytes(), ROOT, renamed.as_bytes(), RenameMode::Replace)?;
        files.release(replaced)?;

        let slot = seen.map(u64::to_le_bytes);
        files.store(files.id("shared")?, writer * SLOT_BYTES, slot.as_flattened())?;
        self.finished[writer].store(seen[writer], SeqCst);
        if seen[writer].is_multiple_of(writer as u64 + 1) {
            self.make_durable(|| files.sync())?;
        }
        Ok(())
    }

    /// Runs a call that makes durable whatever finished before it, and returns what that was.
    pub fn make_durable(&self, call: impl FnOnce() -> Result<()>) -> Result<Versions> {
        let covered = load(&self.finished);
        call()?;
        if !self.bench.disks.is_stopped() {
            self.durable.iter().zip(covered).for_each(|(it, to)| _ = it.fetch_max(to, SeqCst));
        }
        Ok(covered)
    }

    pub fn read(&self, round: u64) -> Result<()> {
        let writer = round as usize % WRITERS;
        let floor = self.finished[writer].load(SeqCst);
        assert!(version_of(&self.bench.files, "in-place", writer)? >= floor, "a stale read");
        let damaged = self.bench.engine.status().damaged_objects;
        assert!(damaged == 0 || self.bench.disks.is_stopped(), "something was reported damaged");
        let names = self.bench.files.list(ROOT, 0, 100)?;
        assert!((0..=WRITERS).contains(&(names.len() - 2 * WRITERS - 1)), "{names:?}");
        Ok(())
    }

    pub fn snapshot(&self) -> Result<()> {
        let (engine, name) = (&self.bench.engine, ["tank@audit".to_string()]);
        let floor = self.make_durable(|| engine.snapshot(&name))?;
        audit(&engine.open(&name[0])?, floor)?;
        engine.destroy_datasets(&name)
    }

    /// Cuts the power, audits what is left, and carries on from there.
    pub fn crash(&self) -> Self {
        let bench = self.bench.import(self.bench.disks.power_cycle()).unwrap();
        bench.check();
        let versions = audit(&bench.files, load(&self.durable)).unwrap();
        let (files, snapshot) = (&bench.files, ["tank@audit".to_string()]);
        if bench.engine.dataset(&snapshot[0]).is_ok() {
            bench.engine.destroy_datasets(&snapshot).unwrap();
        }
        for partial in (0..WRITERS).map(|writer| format!("partial{writer}")) {
            if files.id(&partial).is_ok() {
                files.delete(&partial).unwrap();
            }
        }
        Self { bench, finished: versions.map(Into::into), durable: versions.map(Into::into) }
    }

    /// How many versions the writers have finished in all.
    pub fn progress(&self) -> u64 {
        load(&self.finished).iter().sum()
    }
}

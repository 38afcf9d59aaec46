//! Scrub: verifies and repairs everything the pool holds. A resilver is a scrub of just the
//! records that a returning member missed.
//!
//! Each filesystem is walked oldest snapshot first, skipping what the walk before already saw, so
//! a shared record is read once. No tree is held between steps: each step picks up the current
//! root, and goes on from a key.

use std::ops::Range;

use cenote_pool::{Pointer, Suspects, Txg};

use crate::catalogue::{Catalogue, DamageSet, MAX_DAMAGED_OBJECTS, METADATA};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::items::Record;
use crate::format::key::{Key, Kind};
use crate::format::node::TreeRoot;
use crate::report::ScrubStatus;
use crate::shared::Shared;
use crate::tree::{Uncached, Visit, Walk};

/// A step walks this fraction of the usual items, since each may be a whole record to read.
const STEP_DIVISOR: usize = 8;

pub struct Scrub {
    status: ScrubStatus,
    /// Records born no later than this are out of scope.
    floor: Txg,
    /// Nor are those born after this. `None` until the first step.
    ceiling: Option<Txg>,
    /// The filesystem being walked; the catalogue comes first, as [`DatasetId::POOL`].
    filesystem: Option<DatasetId>,
    /// Its snapshots up to this commit are done.
    done_through: Txg,
    /// The snapshot being walked, if it is one from before the scrub began.
    old_snapshot: Option<Txg>,
    from: Key,
    suspects: Suspects,
    found: DamageSet,
    repaired_before: u64,
}

/// The tree that the next step walks.
struct Target {
    dataset: DatasetId,
    root: TreeRoot,
    old_snapshot: Option<Txg>,
}

impl Scrub {
    /// A snapshot taken since the scrub began holds all that is in scope of the live tree, so the
    /// walk moves over to it and keeps its place.
    fn target(&mut self, catalogue: &Catalogue, ceiling: Txg) -> Option<Target> {
        let wanted = self.filesystem?;
        if wanted == DatasetId::POOL {
            return Some(Target {
                dataset: wanted,
                root: catalogue.tree.clone(),
                old_snapshot: None,
            });
        }
        let found = catalogue.filesystem_from(wanted);
        if found != self.filesystem {
            self.move_to(found);
        }
        let snapshot = catalogue.snapshots(found?, self.done_through.next()).next();
        let old_snapshot = snapshot.map(|snapshot| snapshot.0).filter(|&txg| txg < ceiling);
        if std::mem::replace(&mut self.old_snapshot, old_snapshot) != old_snapshot {
            self.from = Key::MIN;
        }
        let dataset = snapshot.map_or(found?, |snapshot| snapshot.1);
        Some(Target {
            dataset,
            root: catalogue.record(dataset).contents.tree.clone(),
            old_snapshot,
        })
    }

    fn move_to(&mut self, filesystem: Option<DatasetId>) {
        (self.filesystem, self.done_through, self.from) = (filesystem, self.floor, Key::MIN);
    }
}

impl Shared {
    pub fn start_scrub(&self, resilver: bool) -> Result<()> {
        self.pool.require_writable()?;
        let mut running = self.scrub_turn.lock();
        if running.as_ref().is_some_and(|scrub| !scrub.status.resilver) {
            return Err(Error::Rejected(
                "currently scrubbing; stop that scrub first, or wait for it".to_owned(),
            ));
        }
        let since = self.pool.stale_since().filter(|_| resilver);
        let floor = Txg(since.map_or(0, |txg| txg.0 - 1));
        let total_bytes = self.catalogue.read().usage().of(DatasetId::ROOT).stored.allocated_bytes;
        let status = ScrubStatus {
            resilver,
            started: self.env.clock.now(),
            total_bytes,
            ..ScrubStatus::default()
        };
        *self.scrub_progress.lock() = Some(status.clone());
        *running = Some(Scrub {
            status,
            floor,
            ceiling: None,
            filesystem: Some(DatasetId::POOL),
            done_through: floor,
            old_snapshot: None,
            from: Key::MIN,
            suspects: Suspects::default(),
            found: DamageSet::new(),
            repaired_before: self.pool.repaired_bytes(),
        });
        self.signals.want_maintenance();
        Ok(())
    }

    pub fn stop_scrub(&self) {
        let mut running = self.scrub_turn.lock();
        (*running, *self.scrub_progress.lock()) = (None, None);
    }

    /// Says whether there is more to do.
    pub fn scrub_step(&self) -> Result<bool> {
        let mut running = self.scrub_turn.lock();
        let Some(scrub) = &mut *running else { return Ok(false) };
        self.pool.require_writable()?;
        let has_more = match scrub.ceiling {
            None => {
                // Records that share a row are adopted at most one commit apart, and a row can be
                // mended only if all of them are in scope.
                self.commit_through(self.open_txg())?;
                self.commit_through(self.open_txg())?;
                scrub.ceiling = Some(self.pool.durable_txg());
                true
            }
            Some(ceiling) => self.walk_step(scrub, ceiling) || self.reclaim_step()?,
        };
        scrub.status.repaired_bytes = self.pool.repaired_bytes() - scrub.repaired_before;
        scrub.status.total_bytes = scrub.status.total_bytes.max(scrub.status.scanned_bytes);
        if !has_more {
            self.finish_scrub(scrub)?;
            *running = None;
        }
        *self.scrub_progress.lock() = running.as_ref().map(|scrub| scrub.status.clone());
        parking_lot::MutexGuard::unlock_fair(running);
        Ok(has_more)
    }

    fn walk_step(&self, scrub: &mut Scrub, ceiling: Txg) -> bool {
        let no_commit = self.committer.lock();
        let (pin, target) = (self.pool.pin(), scrub.target(&self.catalogue.read(), ceiling));
        drop(no_commit);
        let Some(target) = target else { return false };

        let (after, mut lost) = (scrub.done_through, Vec::new());
        let mut records: Vec<(Pointer, Range<Key>)> = Vec::new();
        let items = self.env.limits.step_items.div_ceil(STEP_DIVISOR);
        let walk = Walk { from: scrub.from, after, items };
        let rest = walk.run(&Uncached(&self.pool), &target.root, &mut |visit| match visit {
            Visit::Node(pointer, keys) => records.push((pointer.clone(), keys)),
            Visit::Unreadable(keys) => lost.push(keys),
            Visit::Item(key, value) if key.kind == Kind::RECORD => match Record::decode(value) {
                Ok(Record::Inline(_)) => {}
                Ok(Record::Stored(pointer)) => records.push((pointer, key..key.successor())),
                Ok(Record::Lost(_)) | Err(_) => lost.push(key..key.successor()),
            },
            Visit::Item(..) => {}
        });
        records.retain(|(pointer, _)| after < pointer.birth && pointer.birth <= ceiling);
        let pointers: Vec<_> = records.iter().map(|record| &record.0).collect();
        lost.extend(
            self.pool
                .verify(&pointers, &mut scrub.suspects)
                .into_iter()
                .map(|at| records[at].1.clone()),
        );
        scrub.status.scanned_bytes +=
            pointers.iter().map(|pointer| pointer.allocated_bytes()).sum::<u64>();
        drop(pin);

        lost.sort_by_key(|keys| (keys.start, keys.end));
        lost.dedup();
        scrub.status.errors += lost.len() as u64;
        for keys in lost {
            for damage in self.victims(target.dataset, keys) {
                self.note_damage(damage.0, damage.1);
                if scrub.found.len() < MAX_DAMAGED_OBJECTS {
                    scrub.found.insert(damage);
                }
            }
        }
        match (rest, target.old_snapshot) {
            (Some(key), _) => scrub.from = key,
            (None, Some(txg)) => (scrub.done_through, scrub.from) = (txg, Key::MIN),
            (None, None) => scrub.move_to(scrub.filesystem.map(|id| DatasetId(id.0 + 1))),
        }
        true
    }

    fn finish_scrub(&self, scrub: &mut Scrub) -> Result<()> {
        // Both protected roots must be ones whose every record was either verified or written
        // since. This also releases freed neighbours that rows were waiting for.
        let commit_twice = || (0..2).try_for_each(|_| self.commit_through(self.open_txg()));
        if !self.pool.verify_space_log(&mut scrub.suspects) {
            scrub.status.errors += 1;
            scrub.found.insert((DatasetId::POOL, METADATA));
            self.note_damage(DatasetId::POOL, METADATA);
        }
        commit_twice()?;
        self.pool.wait_for_readers();
        self.pool.finish_verifying(&mut scrub.suspects)?;
        if !scrub.suspects.is_empty() {
            let rows = scrub.suspects.len();
            tracing::warn!(rows, "bad parity was left alone: its rows hold unverified sectors");
        } else if scrub.status.errors == 0 {
            self.pool.mark_members_complete();
        }
        scrub.status.repaired_bytes = self.pool.repaired_bytes() - scrub.repaired_before;
        scrub.status.finished = Some(self.env.clock.now());
        let mut catalogue = self.catalogue.write();
        if !scrub.status.resilver {
            catalogue.retain_damage(|damage| scrub.found.contains(damage));
        }
        catalogue.set_last_scrub(scrub.status.clone());
        drop(catalogue);
        commit_twice()
    }
}

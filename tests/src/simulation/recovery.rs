//! How lives and runs end, and what must hold afterwards.

use std::sync::Arc;

use cenote_engine::{CheckReport, Engine, Env, Error, ObjectId, check};
use cenote_pool::{ImportOptions, SECTOR_BYTES};

use super::choose_command::LIMITS;
use super::hazards::rot_some;
use super::observe::read_pool;
use super::plan::{Plan, Theme};
use super::run::Run;
use super::twin::Twin;
use crate::model::{Command, Entry, Model, Operation};
use crate::sim::{Count, Disks, Fault};

/// The rows that an emptied pool may use, two copies counted: its top directory, its catalogue,
/// and a record of free space that is not due to be condensed.
const EMPTY_ROWS: u64 = 2 * 12;

/// Requires that a pool with no files and only its root dataset has given all its space back.
#[track_caller]
pub fn assert_empty(engine: &Engine) {
    engine.sync().expect("syncing");
    let status = engine.status();
    assert_eq!((status.freeing_bytes, engine.datasets().len()), (0, 1));
    assert_eq!(engine.open(Plan::POOL).expect("opening").usage().files, 1, "files remain");
    let width = status.pool.groups.iter().map(|group| group.layout.width()).max().unwrap_or(1);
    let rows = status.pool.raw_allocated_bytes / (width * SECTOR_BYTES) as u64;
    assert!(rows <= EMPTY_ROWS, "an empty pool uses {rows} rows");
}

/// Runs `check`, which must find nothing and write nothing.
#[track_caller]
pub fn assert_sound(disks: &Disks, env: &Env) -> CheckReport {
    let disks = disks.fork();
    let report = check(disks.clone(), env.clone(), &mut |_, _| {}).expect("check could not run");
    assert!(report.problems.is_empty(), "check found {:#?}", report.problems);
    assert_eq!(disks.counters()[Count::BytesWritten], 0, "check wrote");
    report
}

impl Run {
    pub(super) fn crash_and_recover(&mut self) {
        if self.is_running() && self.generator.one_in(3) {
            self.reach("exports");
            self.twin.commit_by(Engine::export);
        }
        let restless = self.plan.theme == Theme::Restless;
        if restless && self.generator.one_in(3) {
            self.hazards.start_healing(&self.twin.disks);
        }
        let engine = loop {
            self.reach(if self.is_running() { "crashes when idle" } else { "crashes in mid-I/O" });
            if restless || (self.plan.theme != Theme::Calm && self.generator.one_in(4)) {
                let event = self.hazards.move_cable(&self.twin.disks, &mut self.generator.random);
                self.trace(event);
            }
            self.twin.disks = if self.generator.one_in(8) {
                self.reach("crashes of the process alone");
                self.disks().reopen()
            } else {
                self.disks().power_cycle()
            };
            self.hazards.note_restart();
            if self.verbose {
                println!("{}", self.headers.describe_roots(self.disks()));
            }
            match self.generator.random.u8(..12) {
                0 => self.assert_read_only_import(),
                1 | 2 => self.assert_previous_root_is_whole(),
                3 => _ = assert_sound(self.disks(), &self.env),
                _ => {}
            }
            if self.generator.one_in(4) != restless {
                self.light_fuse(24);
            }
            self.trace("import");
            let imported = self.import(self.disks(), false);
            let engine = self.twin.expect("import", imported);
            match engine.filter(|_| self.is_running()) {
                Some(engine) => break engine,
                None => self.reach("crashes during recovery"),
            }
        };
        self.disks().stop_after(u64::MAX);
        let (model, undone) = self.recovered_model(&engine);
        self.reach(if undone > 0 {
            "recoveries that rewound"
        } else {
            "recoveries that lost nothing"
        });
        self.twin = Twin::new(self.disks().clone(), engine, model);
        self.assert_checks_clean(self.disks().clone(), false);
    }

    fn import(&self, disks: &Arc<Disks>, read_only: bool) -> Result<Engine, Error> {
        let options = ImportOptions { read_only, ..ImportOptions::default() };
        Engine::import(disks.clone(), self.env.clone(), &options)
    }

    /// Reads the whole pool, which must be in a state that the model allows.
    fn recovered_model(&self, engine: &Engine) -> (Model, usize) {
        let found = read_pool(engine).expect("reading the recovered pool");
        let mut reasons = Vec::new();
        let mut models = std::iter::once(&self.twin.model).chain(&self.twin.alternatives);
        let recovered =
            models.find_map(|model| model.recovered(&found).map_err(|why| reasons.push(why)).ok());
        recovered.unwrap_or_else(|| panic!("after recovery, {}", reasons.join("\nor else, ")))
    }

    pub(super) fn assert_checks_clean(&self, disks: Arc<Disks>, fully_repaired: bool) {
        let report = assert_sound(&disks, &self.env);
        assert!(!fully_repaired || report.repairable_sectors == 0, "a scrub missed {report:?}");
    }

    fn assert_read_only_import(&mut self) {
        self.reach("read-only imports");
        let disks = self.disks().fork();
        self.recovered_model(&self.import(&disks, true).expect("a read-only import"));
        assert_eq!(disks.counters()[Count::BytesWritten], 0, "a read-only import wrote");
    }

    /// Space that the root before the newest reaches must not have been reused.
    fn assert_previous_root_is_whole(&mut self) {
        let disks = self.disks().fork();
        let newest = self.headers.erase_newest_root(&disks);
        self.headers.erase_seals(&disks);
        // An import's first root repeats the one it found, and scrubs repair only the newest.
        if newest.txg.0 > newest.session.first_txg.get() && newest.txg > self.hazards.healed_txg {
            self.reach("previous roots checked");
            assert_sound(&disks, &self.env);
        }
    }

    /// Destroys everything, which must give back all the space.
    pub(super) fn end_empty(&mut self) {
        if !self.unbind() {
            return self.reach("pools too full to take apart");
        }
        let others = self.twin.model.names().filter(|name| *name != Plan::POOL);
        let others: Vec<String> = others.cloned().collect();
        if !others.is_empty() {
            self.command(&Command::Destroy(others));
        }
        if self.twin.model.is_read_only(Plan::POOL) {
            let (name, property) = (Plan::POOL.into(), "readonly".into());
            self.command(&Command::SetProperty { name, property, value: None });
        }
        self.empty_directory(ObjectId::ROOT);
        self.operate(Plan::POOL, &Operation::ReleaseAll);
        let root = self.twin.model.datasets[Plan::POOL].tree().nodes[&ObjectId::ROOT].clone();
        for name in super::generate::XATTR_NAMES {
            if root.xattrs.contains_key(name.as_bytes()) {
                self.operate(Plan::POOL, &Operation::RemoveXattr { id: ObjectId::ROOT, name });
            }
        }
        assert_empty(&self.twin.engine);
        self.assert_checks_clean(self.disks().clone(), false);
        self.reach("pools emptied");
    }

    /// Undoes whatever would keep a dataset from being destroyed, and says whether that fitted.
    fn unbind(&mut self) -> bool {
        for saved in self.twin.saved_receives() {
            self.abort_receive(&saved.name);
        }
        let mut commands = Vec::new();
        for (name, dataset) in &self.twin.model.datasets {
            let limits = dataset.properties.keys().filter(|set| LIMITS.contains(&set.as_str()));
            commands.extend(limits.map(|limit| Command::SetProperty {
                name: name.clone(),
                property: limit.clone(),
                value: None,
            }));
            let release =
                |tag: &String| Command::Release { tag: tag.clone(), snapshots: vec![name.clone()] };
            commands.extend(dataset.holds.iter().map(release));
        }
        let mut fitted = commands.iter().all(|command| self.command(command));
        // The root dataset cannot be destroyed, so neither can what it is a clone of.
        while fitted && self.twin.model.origin(Plan::POOL).is_some() {
            let model = &self.twin.model;
            let apart =
                model.promoted_names(Plan::POOL).into_iter().filter(|to| model.exists(&to.1));
            let apart = Vec::from_iter(apart.map(|(from, _)| (from.clone(), from + "_")));
            fitted = self.command(&match apart.is_empty() {
                true => Command::Promote(Plan::POOL.into()),
                false => Command::Rename(apart),
            });
        }
        fitted
    }

    fn empty_directory(&mut self, dir: ObjectId) {
        let tree = self.twin.model.datasets[Plan::POOL].tree().clone();
        for (name, id) in &tree.nodes[&dir].entries {
            let entry = Entry { dir, name: name.clone() };
            if tree.nodes[id].is_directory() {
                self.empty_directory(*id);
                self.operate(Plan::POOL, &Operation::RemoveDir(entry));
            } else {
                self.operate(Plan::POOL, &Operation::Unlink(entry));
            }
        }
    }

    /// Damages every disk. From here on a call may fail, but may not return anything wrong.
    pub(super) fn end_in_ruin(&mut self) {
        // The second commit leaves the same files under both protected roots.
        self.twin.commit_by(Engine::sync);
        let offline = self.generator.random.bool();
        if offline {
            self.twin.commit_by(Engine::export);
        }
        let one_in = 8 << self.generator.random.u8(..4);
        for disk in 0..self.plan.sizes_bytes.len() {
            rot_some(&self.twin.disks, disk, one_in, &mut self.generator.random);
            self.disks().arm(disk, Fault::LostWrite, one_in);
        }
        self.twin.doomed = true;
        self.trace("every disk is damaged");
        if offline {
            self.twin.disks = self.disks().power_cycle();
            let read_only = self.generator.random.bool();
            let imported = self.import(self.disks(), read_only);
            let Some(engine) = self.twin.expect("import", imported) else {
                return self.reach("ruined pools refused");
            };
            let model = self.twin.model.recovered(&self.twin.model.observed());
            let (model, _) = model.expect("its own state");
            self.twin = Twin::new(self.disks().clone(), engine, model);
            self.twin.doomed = true;
        } else {
            (0..40).for_each(|_| self.step());
        }
        let unreadable = self.twin.compare_everything();
        self.reach(if unreadable > 0 {
            "ruined pools with errors"
        } else {
            "ruined pools read whole"
        });
    }
}

//! Changes the devices of a running pool. A device is opened and judged here; the engine then
//! decides whether the change is safe, and only after that is the device written to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cenote_engine::{Engine, JobKind, JobState};
use cenote_pool::io::{Access, Backend, DeviceSlot, Devices};
use cenote_pool::{Change, Health, MemberState};
use parking_lot::Mutex;

use crate::control::devices::{DeviceRequest, Intake, JobAction};
use crate::devices::fresh;
use crate::devices::members::{self, is_same_path};
use crate::paths::Provisional;

pub(super) struct Keeper {
    engine: Engine,
    pub devices: Arc<Devices>,
    /// A device that one request has opened is not closed under it by another.
    turn: Mutex<()>,
}

impl Keeper {
    pub fn new(engine: Engine, devices: Arc<Devices>) -> Self {
        Self { engine, devices, turn: Mutex::new(()) }
    }

    pub fn carry_out(&self, request: DeviceRequest) -> Result<()> {
        let (_turn, engine) = (self.turn.lock(), &self.engine);
        ensure!(
            !engine.status().pool.read_only,
            "the pool is imported read-only; import it for writing first"
        );
        let change = |change| Ok(engine.change_devices(&change)?);
        match request {
            DeviceRequest::Add(plan) => self.admit(&plan.paths(), plan.intake, None, |slots| {
                let (groups, mut changes) = plan.topology.arrange(slots);
                changes.insert(0, Change::Add { groups, spares: Vec::new() });
                Change::Together(changes)
            }),
            DeviceRequest::Attach { group, path, intake } => {
                self.admit(&[path], intake, None, |slots| Change::Attach {
                    group,
                    device: slots[0],
                })
            }
            DeviceRequest::Reshape { group, layout, paths, intake } => {
                self.admit(&paths, intake, None, |slots| Change::Reshape {
                    group,
                    layout,
                    devices: slots.to_vec(),
                })
            }
            DeviceRequest::Replace { member, path, intake } => self.replace(member, path, intake),
            DeviceRequest::Online { path, expand } => {
                self.with_open(&[path], |slots| change(Change::Online { device: slots[0], expand }))
            }
            DeviceRequest::Detach { member } => change(Change::Detach(member)),
            DeviceRequest::Offline { member } => change(Change::Offline(member)),
            DeviceRequest::Clear { member } => Ok(engine.clear(member)?),
            DeviceRequest::Remove { member } => change(Change::Remove(member)),
            DeviceRequest::RemoveGroup { group } => change(Change::RemoveGroup(group)),
            DeviceRequest::Job(kind, action) => self.steer(kind, action),
        }
    }

    fn steer(&self, kind: JobKind, action: JobAction) -> Result<()> {
        let (engine, jobs) = (&self.engine, self.engine.status().jobs);
        let job = jobs.iter().find(|job| job.kind == kind && job.ended.is_none());
        let is_held_up = job.is_some_and(|job| job.state != JobState::Running);
        Ok(match (action, kind) {
            (JobAction::Start, JobKind::Scrub) if !is_held_up => engine.start_scrub(),
            (JobAction::Start, JobKind::Rebalance) if !is_held_up => engine.rebalance(),
            (JobAction::Start, JobKind::Trim) if !is_held_up => engine.trim(),
            (JobAction::Start | JobAction::Resume, _) => engine.resume_job(kind),
            (JobAction::Pause, _) => engine.pause_job(kind),
            (JobAction::Cancel, _) => engine.cancel_job(kind),
        }?)
    }

    fn replace(&self, member: u64, path: PathBuf, intake: Intake) -> Result<()> {
        let (pool, paths) = (self.engine.status().pool, [path]);
        let replace = |slots: &[DeviceSlot]| Change::Replace { member, device: slots[0] };
        if pool.spares.iter().any(|spare| is_same_path(spare, &paths[0])) {
            return self
                .with_open(&paths, |slots| Ok(self.engine.change_devices(&replace(slots))?));
        }
        let is_in_place =
            members::all(&pool).any(|old| old.id == member && is_same_path(old, &paths[0]));
        if is_in_place && paths[0].exists() {
            // A new disk behind a node that is still open as the old one must be opened anew.
            self.require_outsiders(&paths, intake, Some(member))?;
            intake.inspect(&paths, Access::Peek)?;
            let known_slots = self.devices.devices().len();
            if self.with_open(&paths, |slots| Ok(slots[0].0 < known_slots))? {
                self.engine.change_devices(&Change::Offline(member))?;
            }
        }
        self.admit(&paths, intake, Some(member), replace)
    }

    /// Makes the change that `join` describes. One of them may hold the label of the `replaced` member.
    fn admit(
        &self,
        paths: &[PathBuf],
        intake: Intake,
        replaced: Option<u64>,
        join: impl FnOnce(&[DeviceSlot]) -> Change,
    ) -> Result<()> {
        self.require_outsiders(paths, intake, replaced)?;
        intake.inspect(paths, Access::Peek)?;
        let mut made = Provisional::default();
        intake.make_images(paths, &mut made)?;
        let outcome = self.with_open(paths, |slots| {
            // They were not held until now, so they are judged again.
            intake.require_unused(&self.devices, slots.iter().copied())?;
            let change = join(slots);
            self.engine.rehearse(&change)?;
            fresh::erase_signatures(&self.devices, slots, &made)?;
            Ok(self.engine.change_devices(&change)?)
        });
        // A commit that failed may still have been stored, and would then need these files.
        if outcome.is_ok() || self.engine.status().pool.health == Health::Suspended {
            made.keep();
        }
        outcome
    }

    /// Not even `-f` overwrites one member to make another.
    fn require_outsiders(
        &self,
        paths: &[PathBuf],
        intake: Intake,
        replaced: Option<u64>,
    ) -> Result<()> {
        let pool = self.engine.status().pool;
        for path in paths {
            let Some(member) = members::labelled(&pool, path) else { continue };
            let is_away = !matches!(member.state, MemberState::Online | MemberState::Stale);
            let is_renewed = is_away && replaced == Some(member.id);
            if !(is_renewed && intake.force) {
                refuse_member(path, &pool.name, is_away, is_renewed)?;
            }
        }
        Ok(())
    }

    /// Whichever of the devices do not end up as members are closed again.
    fn with_open<T>(
        &self,
        paths: &[PathBuf],
        work: impl FnOnce(&[DeviceSlot]) -> Result<T>,
    ) -> Result<T> {
        let mut slots = Vec::new();
        let opened =
            paths.iter().try_for_each(|path| self.devices.add(path).map(|slot| slots.push(slot)));
        let outcome = opened.map_err(Into::into).and_then(|()| work(&slots));
        slots.into_iter().for_each(|slot| self.engine.release_device(slot));
        outcome
    }
}

fn refuse_member(path: &Path, pool: &str, is_away: bool, is_renewed: bool) -> Result<()> {
    let way_out = match (is_away, is_renewed) {
        (_, true) => "`cenote pool online` copies only what it missed, and '-f' rewrites all of it",
        (true, _) => "bring it back with `cenote pool online`, or choose another device",
        (false, _) => "choose another device",
    };
    bail!("cannot use '{}': it is part of active pool '{pool}'; {way_out}", path.display())
}

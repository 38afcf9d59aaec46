//! Runs in which the pool's devices change, under the same workload and model as the others.
//!
//! A run is a series of *episodes*. Each starts one job, and goes on working while the job is
//! stepped, paused, cancelled and cut by crashes, and while as many disks rot or vanish as the pool
//! can bear both before and after. It ends with the pool healed. Nothing may be lost by then, and
//! every group must survive the loss of as many members as it has parity.

mod choose;
mod harm;

use std::collections::BTreeSet;

use cenote_engine::{Engine, Error, JobKind, PoolError};
use cenote_pool::{Change, MemberState, MemberStatus, PoolSpec, PoolStatus, Txg};
use fastrand::Rng;

use super::hazards::Hazards;
use super::plan::{Plan, Theme};
use super::recovery::assert_sound;
use super::run::{MAX_JOB_STEPS, Run};
use crate::sim::Counters;

const DISK_BYTES: std::ops::Range<u64> = 2600 << 10..3600 << 10;

pub struct DeviceRun {
    pub run: Run,
    /// Plants a bug: rot is "repaired" by copying the rotten sector over its twins.
    pub launders: bool,
    /// The disks that may be harmed in this episode.
    suspects: BTreeSet<usize>,
    /// Whether some harm was of a kind that the pool is not told of.
    needs_scrub: bool,
}

fn disk_of(member: &MemberStatus) -> usize {
    member.path.trim_start_matches("disk").parse().expect("a simulated disk")
}

fn members(status: &PoolStatus) -> impl Iterator<Item = &MemberStatus> {
    status.groups.iter().flat_map(|group| &group.members)
}

impl DeviceRun {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut plan = Plan::draw(&mut random);
        plan.theme = if random.u8(..8) == 0 { Theme::Full } else { Theme::Calm };
        plan.spec.groups.truncate(if plan.theme == Theme::Full { 1 } else { 2 });
        let disks = plan.spec.groups.iter().flat_map(|group| &group.devices);
        plan.sizes_bytes = disks.map(|_| random.u64(DISK_BYTES) & !0xfff).collect();
        // The table's room to grow follows the size of the log.
        plan.limits.pool.min_log_bytes = 384 << 10;
        plan.limits.pool.min_extent_bytes = 64 << 10;
        let mut run = Run::with_plan(random, plan);
        run.hazards = Hazards::new(PoolSpec { name: String::new(), groups: Vec::new() });
        Self { run, launders: false, suspects: BTreeSet::new(), needs_scrub: false }
    }

    pub fn finish(mut self) -> Counters {
        self.run.trace(&self.run.plan);
        for _ in 0..4 {
            self.episode();
        }
        self.run.end_empty();
        self.run.counters()
    }

    fn random(&mut self) -> &mut Rng {
        &mut self.run.generator.random
    }

    fn engine(&self) -> &Engine {
        &self.run.twin.engine
    }

    fn status(&self) -> PoolStatus {
        self.engine().status().pool
    }

    /// Makes a call that may be refused, and says whether it was carried out.
    fn ask(&mut self, what: &'static str, call: impl FnOnce(&Engine) -> Result<(), Error>) -> bool {
        let outcome = call(self.engine());
        self.run.trace((what, &outcome));
        let is_done = match outcome {
            Err(Error::Pool(PoolError::WouldNotFit { .. })) => {
                self.run.reach("jobs refused for space");
                false
            }
            Err(
                Error::Rejected(_)
                | Error::Pool(PoolError::BadSpec(_) | PoolError::DeviceTooSmall { .. }),
            ) => false,
            outcome => self.run.twin.expect(what, outcome).is_some(),
        };
        if is_done {
            self.run.reach(what);
        }
        is_done
    }

    fn change(&mut self, what: &'static str, change: Change) -> bool {
        self.run.trace(&change);
        self.ask(what, |engine| engine.change_devices(&change))
    }

    fn episode(&mut self) {
        self.load();
        let job = self.choose_job();
        self.choose_suspects(&job);
        if self.run.generator.one_in(3) {
            self.harm();
        }
        if self.run.generator.one_in(4) {
            self.run.light_fuse(16);
        }
        self.start(job);
        for _ in 0..self.random().u8(1..4) {
            (0..self.random().u8(..25)).for_each(|_| self.step());
            self.run.light_fuse(24);
            (0..30).for_each(|_| self.step());
            self.crash();
        }
        self.heal();
        self.assert_survives_losses();
    }

    /// Gives the job some segments to work on.
    fn load(&mut self) {
        if self.run.plan.theme == Theme::Full && self.random().bool() {
            self.run.fill();
        }
        for _ in 0..6 {
            let name = self.run.generator.dataset(&self.run.twin.model, 0);
            let (tree, len) = (
                self.run.twin.model.datasets[&name].tree(),
                self.run.generator.random.usize(1..80_000),
            );
            let operation = self.run.generator.ballast(tree, len, false);
            self.run.operate(&name, &operation);
            (0..3).for_each(|_| self.run.step());
        }
    }

    fn step(&mut self) {
        if !self.run.is_running() {
            return;
        }
        let jobs = self.engine().status().jobs.into_iter().filter(|job| !job.state.has_ended());
        let kind = self.run.generator.pick(jobs).map_or(JobKind::Trim, |job| job.kind);
        match self.random().u8(..100) {
            0..40 => self.run.step(),
            40..46 => self.harm(),
            46 => _ = self.ask("pauses", |engine| engine.pause_job(kind)),
            47..50 => _ = self.ask("resumptions", |engine| engine.resume_job(kind)),
            50 => _ = self.ask("cancellations", |engine| engine.cancel_job(kind)),
            51..54 => self.engine().start_discard_round(),
            54..57 => self.bring_back(),
            57 => _ = self.ask("trims", Engine::trim),
            58 => _ = self.ask("scrubs", Engine::start_scrub),
            59 => _ = self.ask("rebalances", Engine::rebalance),
            _ => _ = self.run.twin.expect("a job's step", self.engine().job_step()),
        }
    }

    fn crash(&mut self) {
        let open =
            |engine: &Engine| engine.status().jobs.into_iter().filter(|job| !job.state.has_ended());
        let before: Vec<_> = open(self.engine()).map(|job| (job.kind, job.started)).collect();
        self.run.crash_and_recover();
        let mut after = open(self.engine());
        if after.any(|job| job.done_bytes > 0 && before.contains(&(job.kind, job.started))) {
            self.run.reach("jobs resumed after a crash");
        }
    }

    fn finish_jobs(&mut self) {
        for steps in 0.. {
            assert!(steps < MAX_JOB_STEPS, "a job does not end");
            if !self.engine().job_step().expect("a job's step") {
                break;
            } else if steps < 40 && self.run.generator.one_in(8) {
                self.run.interrupt_scrub();
            }
        }
    }

    /// Stops all harm, mends or replaces the members, and lets every job end.
    fn heal(&mut self) {
        self.run.trace("healing");
        self.suspects.iter().for_each(|&disk| self.run.disks().disarm(disk));
        let status = self.status();
        for member in members(&status).chain(&status.spares) {
            self.revive(member);
        }
        for kind in JobKind::ALL {
            self.engine().resume_job(kind).ok();
        }
        self.finish_jobs();
        if std::mem::take(&mut self.needs_scrub) {
            self.engine().start_scrub().expect("starting a scrub");
            self.finish_jobs();
        }
        let status = self.engine().status();
        assert!(status.scrub.is_none_or(|scrub| scrub.errors == 0), "data was lost");
        assert_eq!(self.engine().damage(), []);
        assert!(status.jobs.iter().all(|job| job.state.has_ended()), "{:?}", status.jobs);
        let is_sound = |member: &MemberStatus| member.state == MemberState::Online;
        assert!(members(&status.pool).all(is_sound), "{:#?}", status.pool);
        self.run.twin.commit_by(Engine::sync);
        self.run.twin.compare_everything();
        self.run.assert_checks_clean(self.run.disks().fork(), true);
        self.run.hazards.healed_txg = self.run.hazards.healed_txg.max(self.status().txg);
    }

    /// Stops checking the root before the newest, which takes knowing where every disk's roots are.
    fn forget_roots(&mut self) {
        self.run.hazards.healed_txg = Txg(u64::MAX);
    }

    fn assert_survives_losses(&mut self) {
        let disks = self.run.disks().fork();
        for mut group in self.status().groups {
            self.random().shuffle(&mut group.members);
            let lost = group.members.iter().take(group.layout.parity());
            lost.for_each(|member| disks.unplug(disk_of(member)));
        }
        assert_sound(&disks.power_cycle(), &self.run.env);
    }
}

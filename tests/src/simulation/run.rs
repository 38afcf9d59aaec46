//! One run: its lives, and the random steps that fill them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use cenote_engine::{Clock, Engine, Env, Error, JobKind, Owner, Status, Timestamp};
use cenote_pool::MemberState;
use fastrand::Rng;

use super::generate::Generator;
use super::hazards::Hazards;
use super::headers::Headers;
use super::plan::{Plan, Theme};
use super::twin::Twin;
use crate::model::{Command, Dataset, Model, Operation};
use crate::sim::{Count, Counters, Disks, Fault, SeededEntropy, SimClock};

/// More steps than this for one background job means that it never ends.
pub(super) const MAX_JOB_STEPS: usize = 100_000;

pub struct Run {
    /// Print every step.
    pub verbose: bool,
    pub plan: Plan,
    pub headers: Headers,
    pub(super) env: Env,
    pub(super) twin: Twin,
    pub(super) generator: Generator,
    pub(super) hazards: Hazards,
    clock: Arc<SimClock>,
    reached: Counters,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::draw(&mut random);
        Self::with_plan(random, plan)
    }

    pub(super) fn with_plan(mut random: Rng, plan: Plan) -> Self {
        let disks = plan.disks(random.u64(..));
        let clock = Arc::new(SimClock::default());
        let entropy = Arc::new(SeededEntropy::new(random.u64(..)));
        let env = Env { clock: clock.clone(), entropy, limits: plan.limits.clone() };
        let properties = [("recordsize".to_string(), plan.record_bytes.to_string())];
        let engine =
            Engine::create(disks.clone(), env.clone(), &plan.spec, Owner::default(), &properties)
                .expect("creating the pool");
        let model = Model::new(Plan::POOL, &properties, clock.now());
        Self {
            verbose: false,
            env,
            headers: Headers::read(&disks, plan.sizes_bytes.len()),
            twin: Twin::new(disks, engine, model),
            generator: Generator::new(random, &plan),
            hazards: Hazards::new(plan.spec.clone()),
            plan,
            clock,
            reached: Counters::default(),
        }
    }

    pub fn disks(&self) -> &Arc<Disks> {
        &self.twin.disks
    }

    /// Plays the run to its end, and returns what happened in it.
    pub fn finish(mut self) -> Counters {
        self.trace(&self.plan);
        for _ in 0..self.plan.lives {
            self.live();
            self.crash_and_recover();
        }
        if self.generator.one_in(5) {
            self.end_in_ruin();
        } else {
            self.end_empty();
        }
        self.counters()
    }

    pub(super) fn counters(mut self) -> Counters {
        self.reached.merge(&self.twin.disks.counters());
        self.reached
    }

    pub(super) fn trace(&self, event: impl Debug) {
        if self.verbose {
            println!("{event:?}");
        }
    }

    pub(super) fn reach(&mut self, what: &'static str) {
        self.trace(what);
        self.reached.add(Count::Reached(what), 1);
    }

    pub(super) fn is_running(&self) -> bool {
        !self.twin.disks.is_stopped()
    }

    /// Works for a while, then lights a fuse and works until the machine stops.
    fn live(&mut self) {
        if self.generator.one_in(4) {
            let disk = self.generator.random.usize(..self.plan.sizes_bytes.len());
            self.disks().disarm(disk);
            self.disks().arm(disk, Fault::ShortTransfer, 4);
            self.disks().arm(disk, Fault::TryAgain, 8);
        }
        if self.plan.theme == Theme::Full && self.generator.random.bool() {
            self.fill();
        }
        if self.hazards.is_healing() && !self.generator.one_in(4) {
            self.heal();
        }
        let most_steps = if self.plan.theme == Theme::Restless { 5 } else { 40 };
        for _ in 0..self.generator.random.usize(..most_steps) {
            self.step();
        }
        if self.generator.one_in(8) {
            self.twin.compare_everything();
        }
        self.hazards.assert_no_false_blame(&self.twin.engine.status().pool);
        self.light_fuse(12);
        if self.hazards.is_healing() {
            self.heal();
        }
        for _ in 0..30 {
            if self.is_running() {
                self.step();
            }
        }
    }

    pub(super) fn light_fuse(&mut self, requests_per_disk: u64) {
        let most = requests_per_disk * self.plan.sizes_bytes.len() as u64;
        let requests = self.generator.random.u64(..most);
        self.trace(format_args!("stop after {requests} writes and flushes"));
        self.disks().stop_after(requests);
    }

    pub(super) fn step(&mut self) {
        if !self.twin.doomed && self.generator.random.u8(..100) < self.plan.command_percent {
            return self.administer();
        }
        let name = self.generator.dataset(&self.twin.model, 2);
        match self.generator.random.u8(..100) {
            0..6 => self.copy(&name),
            6..56 => {
                let operation = self.generator.operation(self.twin.model.datasets[&name].tree());
                self.operate(&name, &operation);
            }
            56..70 => {
                let name = self.generator.dataset(&self.twin.model, 20);
                self.trace(("query", &name));
                self.twin.query(&name, &mut self.generator);
            }
            70..79 => {
                self.trace(("fsync", &name));
                self.twin.sync(&name);
            }
            79..83 if !self.twin.doomed => self.administer(),
            83..86 if matches!(self.plan.theme, Theme::Faulty | Theme::Full) => self.meddle(),
            _ => self.work(),
        }
    }

    fn administer(&mut self) {
        if self.generator.one_in(4) {
            return self.transfer();
        }
        let command = self.generator.command(&self.twin.model);
        self.command(&command);
    }

    fn copy(&mut self, name: &str) {
        let copy = self.generator.copy(self.twin.model.datasets[name].tree());
        self.trace((name, copy));
        let now = self.tick();
        if self.twin.copy(name, &copy, now) > 0 {
            self.reach("ranges copied");
        }
    }

    /// A step of what the workers do.
    fn work(&mut self) {
        let choice = self.generator.random.u8(..32);
        let Self { twin, .. } = self;
        let (what, step): (_, fn(&mut Twin)) = match choice {
            0..7 => ("freeze", Twin::freeze),
            7..13 => ("commit_frozen", Twin::commit_frozen),
            13 | 14 => ("commit", |twin| _ = twin.commit_by(Engine::commit)),
            15 => ("syncfs", |twin| _ = twin.commit_by(|engine| engine.open(Plan::POOL)?.commit())),
            16 => ("pool sync", |twin| _ = twin.commit_by(Engine::sync)),
            17..23 => ("stream", |twin| _ = twin.expect("stream", twin.engine.stream_step())),
            23..27 => ("reclaim", |twin| _ = twin.expect("reclaim", twin.engine.reclaim_step())),
            27..31 => ("scrub", |twin| _ = twin.expect("scrub", twin.engine.scrub_step())),
            _ => ("start scrub", |twin| match twin.engine.start_scrub() {
                Err(Error::Rejected(_)) => {
                    _ = twin.expect("cancel", twin.engine.cancel_job(JobKind::Scrub))
                }
                result => _ = twin.expect("start_scrub", result),
            }),
        };
        if self.verbose {
            println!("{what:?}");
        }
        step(twin);
    }

    fn meddle(&mut self) {
        if self.hazards.has_suspects() && self.generator.one_in(4) {
            self.trace("damage stops");
            self.hazards.start_healing(&self.twin.disks);
        } else if let Some(harm) = self.hazards.strike(&self.twin.disks, &mut self.generator.random)
        {
            self.trace(harm);
        }
    }

    fn tick(&mut self) -> Timestamp {
        self.clock.advance(Duration::from_nanos(self.generator.random.u64(1..50_000_000)));
        self.clock.now()
    }

    /// Returns false if the pool had no room.
    pub(super) fn operate(&mut self, name: &str, operation: &Operation) -> bool {
        self.trace((name, operation));
        let now = self.tick();
        let fitted = self.twin.operate(name, operation, now);
        self.reach(if fitted { "operations" } else { "operations refused for space" });
        fitted
    }

    /// Returns false if there was no room.
    pub(super) fn command(&mut self, command: &Command) -> bool {
        self.trace(command);
        let (now, is_valid) = (self.tick(), self.twin.model.refusals(command).is_empty());
        let fitted = self.twin.command(command, now);
        self.reach(match (fitted, is_valid) {
            (true, true) => command.kind(),
            (true, false) => "dataset commands refused",
            (false, _) => "dataset commands refused for space",
        });
        fitted
    }

    /// Writes ever smaller pieces until none fits.
    pub(super) fn fill(&mut self) {
        let mut len = 256 << 10;
        let (crumbs, writeback) = (self.generator.one_in(3), self.generator.one_in(3));
        for _ in 0..500 {
            let name = self.generator.dataset(&self.twin.model, 0);
            if crumbs {
                // Small files and commits between them strand sectors, which fragments the pool.
                (0..4).for_each(|_| self.step());
            }
            let tree = self.twin.model.datasets.get(&name).map(Dataset::tree);
            let Some(tree) = tree else { continue };
            let operation = self.generator.ballast(tree, len, writeback);
            if !self.operate(&name, &operation) {
                len /= 4;
            }
            if len < 1024 {
                return self.reach("pools filled");
            }
        }
    }

    /// Scrubs or resilvers to the end while work goes on, which clears the suspects.
    pub(super) fn heal(&mut self) {
        let scrubs = self.hazards.needs_scrub() || self.generator.one_in(5);
        let was_stale = has_stale_member(&self.twin.engine.status());
        self.trace(("healing", scrubs));
        if scrubs {
            // Refused if none is running.
            self.twin.engine.cancel_job(JobKind::Scrub).ok();
            self.twin.expect("start_scrub", self.twin.engine.start_scrub());
        }
        let mut interruptions = self.generator.random.u8(..20);
        for steps in 0.. {
            assert!(steps < MAX_JOB_STEPS, "the scrub does not end");
            if self.twin.expect("scrub", self.twin.engine.scrub_step()) != Some(true) {
                break;
            }
            if interruptions > 0 && self.is_running() {
                interruptions -= 1;
                self.interrupt_scrub();
            }
        }
        if self.is_running() && self.twin.commit_by(Engine::commit) {
            let status = self.twin.engine.status();
            if scrubs {
                let scrub = status.scrub.as_ref().expect("a scrub ran");
                assert!(scrub.finished.is_some() && scrub.errors == 0, "{scrub:?}");
                assert!(!has_stale_member(&status), "a scrub left a member stale");
                self.reach("healing scrubs");
            } else if was_stale && !has_stale_member(&status) {
                self.reach("healing resilvers");
            }
            assert_eq!(self.twin.engine.damage(), []);
            self.hazards.finish_healing(&status.pool);
            self.assert_checks_clean(self.disks().fork(), !self.hazards.has_suspects());
        }
    }

    /// Changes what the scrub has yet to reach.
    pub(super) fn interrupt_scrub(&mut self) {
        let name = self.generator.dataset(&self.twin.model, 0);
        match self.generator.random.u8(..10) {
            0 | 2 => self.administer(),
            3 | 4 => self.copy(&name),
            1 => _ = self.twin.commit_by(Engine::sync),
            _ => {
                let operation = self.generator.operation(self.twin.model.datasets[&name].tree());
                self.operate(&name, &operation);
            }
        }
    }
}

fn has_stale_member(status: &Status) -> bool {
    let mut members = status.pool.groups.iter().flat_map(|group| &group.members);
    members.any(|member| member.state == MemberState::Stale)
}

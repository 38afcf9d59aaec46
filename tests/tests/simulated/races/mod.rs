//! Many threads on one engine, with power cuts: under a seeded scheduler, and running free.

mod ledger;
mod scheduler;
mod versions;

use std::sync::Arc;
use std::thread;

use cenote_engine::{Engine, Error, Limits, Result, Worker};
use cenote_pool::{Change, Layout};
use cenote_tests::sim::{Count, Fault, Rot, Verdict};
use fastrand::Rng;

use self::ledger::{Ledger, WRITERS};
use self::scheduler::{Task, explore, likely_point};
use crate::bench::*;

fn ledger(seed: u64) -> Arc<Ledger> {
    let mut limits = Limits { node_bytes: 512, stream_bytes: 16 * KIB, ..small_limits() };
    limits.dirty_bytes = (128 * KIB) << (seed % 3);
    limits.pool.cache_bytes = (16 << 10) << (seed % 5);
    let shape = [MIRROR, (2, 1), PLAIN, (2, 2)][seed as usize % 4];
    let device_bytes = if seed % 7 < 3 { 5 * MIB / shape.0 } else { 16 * MIB };
    Arc::new(Ledger::new(Bench::with(seed, shape, device_bytes, limits)))
}

fn task(
    ledger: &Arc<Ledger>,
    rounds: u64,
    step: impl Fn(&Ledger, u64) -> Result<()> + Send + 'static,
) -> Task {
    let ledger = ledger.clone();
    Box::new(move || ledger.repeat(rounds, step))
}

/// Writers, readers, and a thread that takes and audits snapshots.
fn users(ledger: &Arc<Ledger>, rounds: u64) -> Vec<Task> {
    let writer = |writer| task(ledger, rounds, move |ledger, _| ledger.write(writer));
    let mut tasks: Vec<Task> = (0..WRITERS).map(writer).collect();
    for first in 0..2 {
        tasks.push(task(ledger, 2 * rounds, move |ledger, round| ledger.read(first + round)));
    }
    tasks.push(task(ledger, rounds / 3, |ledger, _| ledger.snapshot()));
    tasks
}

/// Gives reads and the scrub something to repair while space is freed and reused around them,
/// and now and then has that disk fail in the middle of it all.
fn rot_and_scrub(ledger: &Ledger, random: &mut Rng) {
    let Bench { disks, engine, .. } = ledger.bench();
    if ledger.bench().members().len() > 1 {
        // The first sector is a label, without which the disk would not be recognised.
        let chosen = disks.written(0).into_iter().skip(1).filter(|_| random.u8(..4) == 0);
        assert!(disks.rot(0, chosen, Rot::FlipBit) > 0);
        disks.disarm(0);
        if random.u8(..3) == 0 {
            disks.arm(0, Fault::FailedFlush, 10);
        }
    }
    assert!(matches!(engine.start_scrub(), Ok(()) | Err(Error::Rejected(_))));
    // Segments move and space is discarded under them too. A pool may be too full, or busy.
    let layout = engine.status().pool.groups[0].layout;
    let layout = Layout::new(layout.data() % 2 + 1, layout.parity()).unwrap();
    engine.change_devices(&Change::Reshape { group: 0, layout, devices: Vec::new() }).ok();
    engine.trim().ok();
}

fn maintain(engine: &Engine) -> Result<()> {
    engine.reclaim_step()?;
    engine.job_step().map(drop)
}

#[test]
fn explored_schedules_keep_every_promise() {
    let (mut preemptions, mut cuts_in_flight) = (0, 0);
    for seed in 0..scaled(50) {
        let (mut ledger, mut random) = (ledger(seed), Rng::with_seed(seed));
        for life in 0..4 {
            rot_and_scrub(&ledger, &mut random);
            let mut tasks = users(&ledger, 6);
            tasks.push(task(&ledger, 12, |ledger, _| {
                ledger.make_durable(|| ledger.bench().engine.commit()).map(drop)
            }));
            tasks.push(task(&ledger, 8, |ledger, _| ledger.bench().engine.stream_step().map(drop)));
            tasks.push(task(&ledger, 8, |ledger, _| maintain(&ledger.bench().engine)));
            ledger.bench().disks.stop_after(random.u64(..1000));
            ledger.bench().disks.set_hook(|_| {
                likely_point();
                Verdict::Proceed
            });
            preemptions += explore(seed * 4 + life, tasks);
            cuts_in_flight += u64::from(ledger.bench().disks.is_stopped());
            ledger = Arc::new(ledger.crash());
        }
    }
    println!("{preemptions} preemptions, {cuts_in_flight} power cuts in mid-work");
    assert!(preemptions > scaled(1000) && cuts_in_flight > 0);
}

#[test]
fn free_running_threads_and_workers_keep_every_promise() {
    for seed in 0..scaled(8) {
        let (mut ledger, mut random) = (ledger(seed), Rng::with_seed(seed));
        for _ in 0..10 {
            rot_and_scrub(&ledger, &mut random);
            let Bench { disks, engine, .. } = ledger.bench();
            disks.stop_after(random.u64(..2500));
            let workers = Worker::ALL.map(|worker| {
                let engine = engine.clone();
                thread::spawn(move || engine.work(worker))
            });
            let users: Vec<_> = users(&ledger, 300).into_iter().map(thread::spawn).collect();
            let outcomes: Vec<_> = users.into_iter().map(|user| user.join()).collect();
            engine.stop_workers();
            assert!(workers.into_iter().all(|worker| worker.join().is_ok()), "seed {seed}");
            assert!(outcomes.iter().all(|outcome| outcome.is_ok()), "seed {seed}");
            ledger = Arc::new(ledger.crash());
        }
        assert!(ledger.progress() > 0 && ledger.bench().disks.counters()[Count::PowerCuts] == 10);
    }
}

//! Threads that clone, roll back, destroy and replicate the datasets that others are using.
//!
//! Nearly any call may be refused, but none may hang, meet damage or return a torn record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cenote_engine::{Engine, Error, Limits, Owner, ReceiveOptions, Result, SendOptions};
use cenote_tests::model::{filesystem_of, is_within};
use cenote_tests::sim::Verdict;
use cenote_tests::simulation::frames;
use fastrand::Rng;

use super::scheduler::{Task, explore, likely_point};
use crate::bench::*;

const RECORD: usize = 16 * KIB;
const FILES: [&str; 2] = ["one", "two"];

type Step = fn(&Engine, &mut Rng) -> Result<()>;

/// It starts with the seed of the rest.
fn record(seed: u64) -> Vec<u8> {
    [&seed.to_le_bytes()[..], &noise(seed, RECORD - 8)].concat()
}

fn names(engine: &Engine, chosen: impl Fn(&str) -> bool) -> Vec<String> {
    engine
        .datasets()
        .into_iter()
        .skip(1)
        .map(|info| info.name)
        .filter(|name| chosen(name))
        .collect()
}

fn any(engine: &Engine, random: &mut Rng, is_snapshot: bool) -> Result<String> {
    random.choice(names(engine, |name| name.contains('@') == is_snapshot)).ok_or(Error::NoDataset)
}

fn new_name(random: &mut Rng) -> String {
    format!("tank/{}", random.char('a'..='d'))
}

fn write(engine: &Engine, random: &mut Rng) -> Result<()> {
    let (files, first) = (engine.open(&any(engine, random, false)?)?, random.usize(..2));
    let (from, to) = (files.id(FILES[first])?, files.id(FILES[1 - first])?);
    files.store(from, random.usize(..3) * RECORD, &record(random.u64(..)))?;
    files.copy_range(from, 0, to, RECORD as u64, 2 * RECORD as u64, false)?;
    if random.bool() { files.sync() } else { Ok(()) }
}

fn verify(engine: &Engine, name: &str) -> Result<()> {
    let files = engine.open(name)?;
    for content in FILES.map(|file| files.get(file)) {
        let (content, seed) =
            (content?, |at: &[u8]| u64::from_le_bytes(*at.first_chunk().unwrap()));
        assert!(
            content.len() == 3 * RECORD && content.chunks(RECORD).all(|at| at == record(seed(at)))
        );
    }
    Ok(())
}

fn read(engine: &Engine, random: &mut Rng) -> Result<()> {
    let snapshot = any(engine, random, true)?;
    verify(engine, &snapshot)?;
    engine.diff(&snapshot, filesystem_of(&snapshot))?;
    verify(engine, filesystem_of(&snapshot))
}

fn administer(engine: &Engine, random: &mut Rng) -> Result<()> {
    let (filesystem, snapshot) = (any(engine, random, false)?, any(engine, random, true));
    match random.u8(..10) {
        0..3 => engine.snapshot(&[format!("{filesystem}@{}", random.u16(..))]),
        3 | 4 => engine.clone_snapshot(&snapshot?, &new_name(random), &[]),
        5 => engine.promote(&filesystem),
        6 => engine.rollback(&snapshot?, &[]),
        7 => engine.destroy_deferred(&[snapshot?]),
        8 => engine.rename(&[(filesystem, new_name(random))]),
        _ if filesystem == "tank/first" => engine.reclaim_step().map(drop),
        _ => engine.destroy_datasets(&names(engine, |name| is_within(name, &filesystem))),
    }
}

fn replicate(engine: &Engine, random: &mut Rng) -> Result<()> {
    let snapshot = any(engine, random, true)?;
    let (target, filesystem) = (new_name(random), filesystem_of(&snapshot));
    let options = ReceiveOptions { force: true, resumable: random.bool(), ..Default::default() };
    let transfer = |snapshot: &str, from| {
        let stream = frames(engine.send(snapshot, &SendOptions { from, ..Default::default() })?)?;
        engine.receive(&target, &options, &mut &stream.concat()[..], &mut ()).map(drop)
    };
    _ = engine.abort_receive(&target);
    transfer(&snapshot, None)?;
    let next = format!("{filesystem}@{}", random.u16(..));
    engine.snapshot(std::slice::from_ref(&next))?;
    transfer(&next, Some(snapshot.clone()))
}

fn maintain(engine: &Engine, _: &mut Rng) -> Result<()> {
    _ = engine.start_scrub();
    (0..4).try_for_each(|_| engine.scrub_step().map(drop))?;
    engine.stream_step()?;
    engine.commit()
}

/// Snapshots with one guid have one content, and no scrub took freed space for damage.
fn audit(bench: &Bench) {
    let mut fingerprints = BTreeMap::new();
    for info in bench.engine.datasets().into_iter().skip(1).filter(|info| !info.is_incomplete) {
        verify(&bench.engine, &info.name).unwrap();
        let found = bench.engine.open(&info.name).unwrap().fingerprint(ROOT).unwrap();
        assert_eq!(*fingerprints.entry(info.guid).or_insert(found), found, "{}", info.name);
    }
    assert_eq!(bench.engine.damage(), []);
}

/// A snapshot holds all that its filesystem got in the commit that made it, so nothing may be
/// written to a received filesystem until that commit is closed.
#[test]
fn a_write_that_races_the_end_of_a_receive_comes_after_its_snapshot() {
    for seed in 0..scaled(60) {
        let mut bench = Bench::with(seed, MIRROR, 16 * MIB, small_limits());
        bench.files.put("one", &record(0)).unwrap();
        bench.engine.snapshot(&["tank@start".into()]).unwrap();
        let stream = frames(bench.engine.send("tank@start", &Default::default()).unwrap());
        let (receiver, writer) = (bench.engine.clone(), bench.engine.clone());
        let receive = move || {
            let stream = &mut &stream.unwrap().concat()[..];
            receiver.receive("tank/copy", &Default::default(), stream, &mut ()).unwrap();
        };
        let write = move || {
            let files = std::iter::repeat_with(|| writer.open("tank/copy")).flatten().next();
            let files = files.unwrap();
            files.put("two", &record(1)).unwrap();
            files.sync().unwrap();
        };
        explore(seed, vec![Box::new(receive), Box::new(write)]);
        bench.crash();
        assert!(bench.engine.open("tank/copy").unwrap().get("two").unwrap() == record(1));
    }
}

#[test]
fn explored_schedules_of_clones_rollbacks_and_receives_lose_nothing() {
    let steps: [Step; 7] = [write, write, read, administer, administer, replicate, maintain];
    let successes = Arc::new(steps.map(|_| AtomicU64::new(0)));
    for seed in 0..scaled(40) {
        let limits = Limits { node_bytes: 512, step_items: 4, ..small_limits() };
        let mut bench = Bench::with(seed, MIRROR, 16 * MIB, limits);
        bench.engine.create_dataset("tank/first", Owner::default(), &[]).unwrap();
        for file in FILES {
            bench.engine.open("tank/first").unwrap().put(file, &record(0).repeat(3)).unwrap();
        }
        bench.engine.snapshot(&["tank/first@start".into()]).unwrap();
        let tasks = steps.into_iter().enumerate().map(|(seat, step)| -> Task {
            let (engine, disks, successes) =
                (bench.engine.clone(), bench.disks.clone(), successes.clone());
            let mut random = Rng::with_seed(seed * 8 + seat as u64);
            Box::new(move || {
                for _ in 0..8 {
                    match step(&engine, &mut random) {
                        Ok(()) => _ = successes[seat].fetch_add(1, SeqCst),
                        Err(error @ (Error::Pool(_) | Error::BadStream(_))) => {
                            assert!(disks.is_stopped(), "{error:?}")
                        }
                        Err(_) => {}
                    }
                }
            })
        });
        let tasks = tasks.collect();
        bench.disks.stop_after(Rng::with_seed(seed).u64(200..2000));
        bench.disks.set_hook(|_| {
            likely_point();
            Verdict::Proceed
        });
        explore(seed, tasks);
        assert!(
            bench.members().iter().all(|member| member.checksum_errors == 0)
                || bench.disks.is_stopped()
        );
        bench.crash();
        audit(&bench);
    }
    assert!(successes.iter().all(|count| count.load(SeqCst) > 0), "{successes:?}");
}

//! Log devices: whatever becomes of them, a synced write is there or the import says so.

use std::sync::Arc;

use cenote_engine::{Error, PoolError, Result};
use cenote_pool::{Change, Health, ImportOptions};
use cenote_tests::sim::{Access, Count, Disks, Fault, Rot, Verdict};

use crate::bench::*;

/// After the two disks of the mirror.
const LOG: usize = 2;

fn add_log(bench: &Bench) -> Result<()> {
    bench.engine.change_devices(&Change::AddLog(bench.disks.slot(bench.disks.add(2 * MIB as u64))))
}

fn with_logs(seed: u64, count: usize) -> Bench {
    let bench = Bench::new(seed, MIRROR);
    (0..count).for_each(|_| add_log(&bench).unwrap());
    bench
}

fn put_synced(bench: &Bench, file: u64) -> Result<()> {
    bench.files.put(&file.to_string(), &noise(file, 5000))?;
    bench.files.sync()
}

fn has(bench: &Bench, file: u64) -> bool {
    bench.files.get(&file.to_string()) == Ok(noise(file, 5000))
}

fn is_missing<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Pool(PoolError::LogMissing(_))))
}

fn without(bench: &Bench, lost: usize) -> Arc<Disks> {
    let disks = bench.disks.fork();
    disks.unplug(lost);
    disks.power_cycle()
}

#[test]
fn a_sync_touches_only_the_log_device_and_survives_a_crash() {
    let mut bench = with_logs(0, 1);
    bench.disks.set_hook(|io| {
        assert!(io.disk == LOG || io.access == Access::Read, "{io:?}");
        Verdict::Proceed
    });
    (0..5).for_each(|file| put_synced(&bench, file).unwrap());
    bench.disks.clear_hook();
    bench.crash();
    assert!((0..5).all(|file| has(&bench, file)));
}

#[test]
fn losing_the_only_log_in_a_crash_stops_the_import_until_it_is_given_up() {
    let bench = with_logs(0, 1);
    put_synced(&bench, 0).unwrap();
    bench.engine.commit().unwrap();
    put_synced(&bench, 1).unwrap();
    let disks = without(&bench, LOG);
    let written = disks.counters()[Count::BytesWritten];
    for (read_only, rewind) in [(false, false), (true, false), (false, true)] {
        let options = ImportOptions { read_only, rewind, ..ImportOptions::default() };
        assert!(is_missing(&bench.import_with(disks.clone(), &options)));
    }
    assert_eq!(disks.counters()[Count::BytesWritten], written);

    let options = ImportOptions { discard_log: true, ..ImportOptions::default() };
    let mut bench = bench.import_with(disks, &options).unwrap();
    assert!(has(&bench, 0) && !has(&bench, 1));
    put_synced(&bench, 2).unwrap();
    bench.crash();
    assert!(has(&bench, 2));
}

#[test]
fn an_old_copy_of_the_log_device_is_not_believed() {
    let bench = with_logs(0, 1);
    let old = bench.disks.fork();
    for file in 0..3 {
        bench.engine.commit().unwrap();
        put_synced(&bench, file).unwrap();
    }
    let disks = bench.disks.power_cycle();
    disks.transplant(LOG, &old);
    assert!(is_missing(&bench.import(disks)));
}

#[test]
fn a_log_device_is_not_needed_after_an_export_or_beside_another() {
    let bench = with_logs(0, 1);
    put_synced(&bench, 0).unwrap();
    bench.engine.export().unwrap();
    assert!(has(&bench.import(without(&bench, LOG)).unwrap(), 0));

    let bench = with_logs(0, 2);
    put_synced(&bench, 0).unwrap();
    assert!(
        [LOG, LOG + 1].iter().all(|&lost| has(&bench.import(without(&bench, lost)).unwrap(), 0))
    );
}

#[test]
fn rot_in_any_one_sector_of_a_lone_log_device_loses_nothing() {
    let bench = with_logs(0, 1);
    let before = bench.disks.fork();
    (0..3).for_each(|file| put_synced(&bench, file).unwrap());
    let is_new = |&at: &u64| bench.disks.sector(LOG, at) != before.sector(LOG, at);
    let entries: Vec<_> = bench.disks.written(LOG).into_iter().filter(is_new).collect();
    assert!(entries.len() >= 12);
    for (at, rot) in entries.iter().flat_map(|&at| [(at, Rot::Garbage), (at, Rot::Unreadable)]) {
        let disks = bench.disks.fork().power_cycle();
        assert_eq!(disks.rot(LOG, [at], rot), 1);
        let bench = bench.import(disks).unwrap();
        assert!((0..3).all(|file| has(&bench, file)), "{rot:?} at {at}");
    }
}

#[test]
fn a_log_device_that_dies_hands_the_log_back_to_the_pool() {
    let mut bench = with_logs(0, 1);
    put_synced(&bench, 0).unwrap();
    bench.disks.unplug(LOG);
    put_synced(&bench, 1).unwrap();
    let pool = bench.engine.status().pool;
    put_synced(&bench, 2).unwrap();
    assert_eq!((pool.health, pool.txg), (Health::Online, bench.engine.status().pool.txg));
    bench.crash();
    assert!((0..3).all(|file| has(&bench, file)));
}

/// The commit's root replays from before the last entry, which only the dead device has.
#[test]
fn a_log_device_that_dies_during_a_commit_is_still_asked_for() {
    let bench = with_logs(0, 1);
    put_synced(&bench, 0).unwrap();
    bench.engine.freeze();
    put_synced(&bench, 1).unwrap();
    bench.disks.unplug(LOG);
    bench.engine.commit_frozen().unwrap();
    assert!(is_missing(&bench.import(bench.disks.fork().power_cycle())));
    let disks = bench.disks.fork();
    disks.plug_in(LOG);
    assert!(has(&bench.import(disks.power_cycle()).unwrap(), 1));

    put_synced(&bench, 2).unwrap();
    let bench = bench.import(bench.disks.power_cycle()).unwrap();
    assert!((0..3).all(|file| has(&bench, file)));
}

/// One random step, of which any may meet the power cut.
fn step(
    bench: &Bench,
    random: &mut fastrand::Rng,
    next: &mut u64,
    synced: &mut Vec<u64>,
) -> Result<()> {
    let logs = bench.engine.status().pool.logs;
    let Some(log) = random.choice(&logs) else { return add_log(bench) };
    let disk: usize = log.path.trim_start_matches("disk").parse().unwrap();
    let change = |change| bench.engine.change_devices(&change);
    match random.u8(..24) {
        0 if logs.len() < 2 => add_log(bench)?,
        1 => change(Change::Remove(log.id))?,
        2 => change(Change::Offline(log.id))?,
        3 => bench.disks.unplug(disk),
        4 => bench.disks.arm(disk, [Fault::WriteError, Fault::FailedFlush][random.usize(..2)], 4),
        5..8 => {
            bench.disks.disarm(disk);
            bench.disks.plug_in(disk);
            change(Change::Online { device: bench.disks.slot(disk), expand: false })?;
        }
        8..10 => bench.engine.freeze(),
        10..12 => bench.engine.commit_frozen()?,
        _ => {
            *next += 1;
            put_synced(bench, *next)?;
            synced.push(*next);
        }
    }
    Ok(())
}

#[test]
fn no_series_of_failures_changes_and_crashes_loses_a_synced_write_silently() {
    let (mut refusals, mut torn) = (0, 0);
    for seed in 0..scaled(150) {
        let (mut bench, mut random) = (with_logs(seed, 1), fastrand::Rng::with_seed(seed));
        let (mut next, mut synced) = (0, Vec::new());
        for _ in 0..4 {
            bench.disks.stop_after(random.u64(..600));
            for _ in 0..25 {
                // A refusal, or the power cut; neither promises anything.
                step(&bench, &mut random, &mut next, &mut synced).ok();
            }
            let all = LOG..bench.disks.count();
            all.clone().filter(|_| random.u8(..4) == 0).for_each(|disk| bench.disks.unplug(disk));
            let disks = bench.disks.power_cycle();
            let mut outcome = bench.import(disks.clone());
            if is_missing(&outcome) {
                refusals += 1;
                all.for_each(|disk| disks.plug_in(disk));
                outcome = bench.import(disks.power_cycle());
            }
            bench = outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(synced.iter().all(|&file| has(&bench, file)), "seed {seed}");
        }
        torn += bench.disks.counters()[Count::SectorsTorn];
        bench.check();
    }
    assert!(refusals > 0 && torn > 0);
}

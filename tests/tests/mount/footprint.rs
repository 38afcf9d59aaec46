//! What large reads cost in device bytes and memory, and what an idle daemon costs.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use cenote_tests::rig::{Rig, Shape, is_long, map_file, noise, wait_until};

const MIB: usize = 1 << 20;
const PAGE: usize = 4096;

/// A pool with one cold file, whose content repeats this block.
fn cold_file(mebibytes: usize) -> (Rig, Vec<u8>) {
    let (rig, block) = (Rig::with_pool(Shape::MIRROR, "2G"), noise(0, MIB));
    let file = File::create(rig.path("tank/file")).unwrap();
    (0..mebibytes).for_each(|at| file.write_all_at(&block, (at * MIB) as u64).unwrap());
    drop(file);
    rig.reimport();
    (rig, block)
}

/// Requests, and bytes read from the devices.
fn cost(rig: &Rig, work: impl FnOnce(File)) -> (u64, u64) {
    let before = (rig.requests(), rig.device_bytes().0);
    work(File::open(rig.path("tank/file")).unwrap());
    (rig.requests() - before.0, rig.device_bytes().0 - before.1)
}

/// The sum of the lines with this in their name, in a process's or a thread's `status`.
fn status_numbers(path: impl AsRef<std::path::Path>, field: &str) -> u64 {
    let status = fs::read_to_string(path).unwrap_or_default();
    let values =
        status.lines().filter_map(|line| line.split_once(field)?.1.split_whitespace().next());
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}

/// GoogleCloudPlatform/gcsfuse#2828
#[test]
fn eight_threads_on_one_mapping_cost_at_most_twice_a_sequential_read() {
    let mebibytes = if is_long() { 1024 } else { 256 };
    let (rig, block) = cold_file(mebibytes);
    let sequential = cost(&rig, |mut file| {
        let mut buffer = vec![0; MIB];
        (0..mebibytes).for_each(|_| file.read_exact(&mut buffer).unwrap());
    });
    rig.reimport();
    let mapped = cost(&rig, |file| {
        let walk = |eighth: &[u8]| {
            let mut pages = eighth.chunks(PAGE).zip(block.chunks(PAGE).cycle());
            assert!(pages.all(|(read, written)| read[..16] == written[..16]));
        };
        let mapping = map_file(&file, false);
        thread::scope(|scope| {
            mapping.chunks(mapping.len() / 8).for_each(|part| _ = scope.spawn(move || walk(part)))
        });
    });
    println!("requests and bytes: {mapped:?} mapped, {sequential:?} sequential");
    assert!(sequential.1 >= (mebibytes * MIB) as u64);
    assert!(mapped.0 <= 2 * sequential.0 && mapped.1 <= 2 * sequential.1);
    rig.finish();
}

/// juicedata/juicefs#5134
#[test]
fn random_small_reads_fetch_little_more_than_they_ask_for() {
    const READS: usize = 10_000;
    let mebibytes = if is_long() { 1024 } else { 512 };
    let ((rig, block), mut random) = (cold_file(mebibytes), fastrand::Rng::with_seed(0));
    let (_, fetched) = cost(&rig, |file| {
        for offset in (0..READS).map(|_| random.usize(..mebibytes * MIB / PAGE) * PAGE) {
            let mut page = [0; PAGE];
            file.read_exact_at(&mut page, offset as u64).unwrap();
            assert!(page == block[offset % MIB..][..PAGE]);
        }
    });
    println!("{fetched} bytes fetched for {}", READS * PAGE);
    assert!(fetched <= (2 * READS * PAGE) as u64);
    rig.finish();
}

/// awslabs/mountpoint-s3#1326. The shards are compressed, so each reader has a record decoded.
#[test]
fn five_hundred_open_shards_stay_within_the_budget() {
    const BUDGET_MIB: u64 = 32;
    let (rig, shard_bytes) =
        (Rig::with_pool(Shape::MIRROR, "2G"), if is_long() { 4 * MIB } else { MIB });
    let content = |shard| noise(shard, 1024).repeat(shard_bytes / 1024);
    let path = |shard| rig.path(format!("tank/{shard}.tar"));
    (0..500).for_each(|shard| fs::write(path(shard), content(shard)).unwrap());
    rig.run(&format!("pool set cachesize={BUDGET_MIB}M tank"));
    rig.reimport();
    let (mut shards, mut part) = (
        Vec::from_iter((0..500).map(|at| File::open(path(at)).unwrap())),
        vec![0; shard_bytes / 16],
    );
    for _ in 0..16 {
        for (shard, file) in (0..).zip(&mut shards) {
            file.read_exact(&mut part).unwrap();
            assert!(part.ends_with(&noise(shard, 1024)));
        }
    }
    let peak_kib = status_numbers(format!("/proc/{}/status", rig.pool_number("pid")), "VmHWM:");
    println!("a peak of {peak_kib} KiB");
    assert!((1..=(BUDGET_MIB + 256) << 10).contains(&peak_kib));
    drop(shards);
    rig.finish();
}

#[test]
fn a_prefetched_file_leaves_the_daemon_when_the_kernel_has_it() {
    const FILES: u64 = 4000;
    const FILE_KIB: u64 = 32;
    let rig = Rig::with_pool(Shape::MIRROR, "1G");
    let (path, content) =
        (|file| rig.path(format!("tank/{file}")), |file| noise(file, FILE_KIB as usize * 1024));
    (0..FILES).for_each(|file| fs::write(path(file), content(file)).unwrap());
    rig.reimport();
    let status = format!("/proc/{}/status", rig.pool_number("pid"));
    let resident_after = |chosen: fn(&u64) -> bool| {
        let mut files = (0..FILES).filter(chosen);
        assert!(files.all(|file| fs::read(path(file)).unwrap() == content(file)));
        status_numbers(&status, "RssAnon:")
    };
    let (full_kib, later_kib) =
        (resident_after(|file| file % 16 == 0), resident_after(|file| file % 2 == 1));
    assert!(later_kib + FILES * FILE_KIB * 4 / 10 <= full_kib, "{full_kib}, then {later_kib}");
    rig.finish();
}

#[test]
fn an_idle_daemon_uses_no_measurable_cpu() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.run("pool add -s 64M tank cache devices/fast.img log devices/log.img");
    rig.shell("for n in $(seq 200); do head -c 50000 /dev/urandom > tank/$n; done; rm tank/1*");
    rig.run("prefetch --direct tank");
    let process = std::path::PathBuf::from(format!("/proc/{}", rig.pool_number("pid")));
    let activity = || {
        let stat = fs::read_to_string(process.join("stat")).unwrap();
        let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        let threads = fs::read_dir(process.join("task")).unwrap().flatten();
        let switches = threads.map(|at| status_numbers(at.path().join("status"), "ctxt_switches:"));
        (times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>(), switches.sum::<u64>())
    };
    // The work before, and any `sync` on the machine, may keep it busy for a while.
    wait_until("the daemon is idle for two seconds", || {
        let before = activity();
        thread::sleep(Duration::from_secs(2));
        let after = activity();
        assert!(after.1 > 0);
        after.0 == before.0 && after.1.abs_diff(before.1) <= 10
    });
    rig.finish();
}

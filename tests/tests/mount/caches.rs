//! `stats`, `prefetch`, and cache and log devices, as a user meets them.

use std::fs::{self, File};
use std::io::Write;

use cenote_tests::rig::{Rig, Shape, noise, overwrite};
use rustix::fs::Advice;
use serde_json::Value;

const FILES: u64 = 100;
const FILE_BYTES: u64 = 112 << 10;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn write_samples(rig: &Rig) {
    fs::create_dir(rig.path("tank/train")).unwrap();
    for file in 0..FILES {
        fs::write(rig.path(format!("tank/train/{file}")), noise(file, FILE_BYTES as usize))
            .unwrap();
    }
    rig.reimport();
}

/// With a kernel that keeps nothing. Returns the bytes read from the mirror.
fn epoch(rig: &Rig, seed: u64) -> u64 {
    // The commit of a command's history may read, too.
    rig.run("pool sync tank");
    let (before, mut order) = (rig.device_bytes().0, Vec::from_iter(0..FILES));
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    for file in order {
        let path = rig.path(format!("tank/train/{file}"));
        assert!(fs::read(&path).unwrap() == noise(file, FILE_BYTES as usize));
        rustix::fs::fadvise(File::open(path).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
    rig.device_bytes().0 - before
}

#[test]
fn stats_show_what_epochs_and_prefetch_did() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    write_samples(&rig);
    rig.run(&format!("pool set cachesize={} tank", FILES * FILE_BYTES / 2));
    let from_disks = [0, 1, 2].map(|seed| epoch(&rig, seed));
    assert!(from_disks[2] <= FILES * FILE_BYTES * 55 / 100, "{from_disks:?}");

    let stats = rig.stats();
    let hits = number(&stats["cache"]["data_hit_bytes"]);
    assert!(hits >= FILES * FILE_BYTES * 45 / 100, "{stats}");
    assert!(hits + number(&stats["cache"]["data_miss_bytes"]) >= 2 * FILES * FILE_BYTES, "{stats}");
    assert!(number(&stats["requests"]["read"]["count"]) >= 2 * FILES, "{stats}");
    assert!(number(&stats["requests"]["read"]["mean_nanoseconds"]) > 0, "{stats}");
    assert_eq!(number(&stats["requests"]["write"]["count"]), 0);
    let devices = stats["devices"].as_object().unwrap().values();
    assert_eq!(
        devices.map(|device| number(&device["read"]["bytes"])).sum::<u64>(),
        rig.device_bytes().0
    );

    let page = rig.run("stats");
    for word in ["file data", "HIT RATE", "lookup", "0.img"] {
        assert!(page.contains(word), "{page}");
    }
    let metrics = rig.run("pool metrics");
    assert!(
        metrics.contains(&format!("cenote_cache_data_hit_bytes_total{{pool=\"tank\"}} {hits}")),
        "{metrics}"
    );
    assert!(rig.fail("stats nothing").contains("no such pool"));
    rig.finish();
}

#[test]
fn prefetch_leaves_an_epoch_nothing_to_ask_for() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("mkdir tank/small && mkfifo tank/small/pipe && ln -s /dev/zero tank/small/link");
    (0..200).for_each(|file| {
        fs::write(rig.path(format!("tank/small/{file}")), noise(file, 8192)).unwrap()
    });
    write_samples(&rig);
    assert_eq!(rig.run("prefetch tank/train tank/small"), "read 12.5M in 300 files");
    let before = rig.stats();
    assert!(number(&before["cache"]["prefetch_used_bytes"]) > 0, "{before}");
    rig.shell("cat tank/train/* tank/small/[0-9]* > /dev/null");
    assert_eq!(rig.stats()["requests"]["read"]["count"], before["requests"]["read"]["count"]);

    let output = rig.output("prefetch tank/absent tank/small/7");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"read 8K in 1 file\n"[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot prefetch 'tank/absent'"));
    rig.finish();
}

#[test]
fn a_cache_device_stays_warm_and_is_harmless() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.run("pool add -s 128M tank cache devices/fast.img");
    assert!(rig.run("pool status tank").contains("\tcache\n"));
    write_samples(&rig);
    rig.run("prefetch --direct tank");
    assert_eq!(epoch(&rig, 0), 0);
    rig.reimport();
    assert_eq!(epoch(&rig, 1), 0);
    assert!(number(&rig.stats()["tier"]["hit_bytes"]) >= FILES * FILE_BYTES);
    for listing in ["stats", "pool iostat -v", "pool list -v", "pool status -j", "pool metrics"] {
        assert!(rig.run(listing).contains("fast.img"), "{listing}");
    }

    rig.reimport();
    overwrite(&rig.path("devices/fast.img"), 4 << 20..10 << 20);
    assert!(epoch(&rig, 2) > 0);
    assert!(number(&rig.stats()["tier"]["damaged_bytes"]) > 0);

    rig.export();
    fs::remove_file(rig.path("devices/fast.img")).unwrap();
    rig.import();
    assert!(epoch(&rig, 3) >= FILES * FILE_BYTES);
    assert!(rig.run("pool status tank").contains("UNAVAIL"));
    rig.run("pool remove -w tank fast.img");
    assert_eq!(rig.run("pool status -x tank"), "pool 'tank' is healthy");
    rig.finish();
}

#[test]
fn a_missing_log_device_stops_an_import_after_a_crash() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.run("pool destroy tank");
    rig.run("pool create -s 128M -m ./tank tank mirror devices/0.img devices/1.img log devices/log.img cache devices/fast.img");
    let logged = || {
        number(
            &rig.stats()["devices"].as_object().unwrap().values().nth(2).unwrap()["write"]["bytes"],
        )
    };
    let (before, mut file) = (logged(), File::create(rig.path("tank/journal")).unwrap());
    for line in noise(0, 100_000).chunks(1000) {
        file.write_all(line).and_then(|()| file.sync_data()).unwrap();
    }
    assert!(logged() > before && rig.run("pool status tank").contains("\tlogs\n"));
    drop(file);
    rig.kill_daemon();

    let (there, away) = (rig.path("devices/log.img"), rig.path("log.img"));
    fs::rename(&there, &away).unwrap();
    let refusal = rig.fail("pool import -d devices tank");
    assert!(refusal.contains("log.img") && refusal.contains("-m"), "{refusal}");
    fs::rename(&away, &there).unwrap();
    rig.import();
    assert!(fs::read(rig.path("tank/journal")).unwrap() == noise(0, 100_000));

    rig.kill_daemon();
    fs::remove_file(&there).unwrap();
    rig.run("pool import -m -d devices tank");
    rig.run("pool remove tank log.img fast.img");
    rig.run("pool add -s 128M tank log mirror devices/a.img devices/b.img");
    assert_eq!(rig.status()["logs"].as_object().unwrap().len(), 2);
    assert!(rig.fail("pool add tank cache devices/a.img").contains("part of active pool"));
    rig.finish();
}

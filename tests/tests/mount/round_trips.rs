//! What common workloads cost, in requests to the daemon and bytes to the devices.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

use cenote_tests::rig::{Rig, Shape, noise, open_with};
use rustix::fs::OFlags;

const FILES: u64 = 1000;

fn requests_of(rig: &Rig, work: impl FnOnce()) -> u64 {
    let before = rig.requests();
    work();
    rig.requests() - before
}

fn samples(rig: &Rig) -> impl Iterator<Item = PathBuf> {
    (0..FILES).map(|index| rig.path(format!("tank/{index}.jpg")))
}

#[test]
fn small_files_cost_few_requests_and_none_once_cached() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let content = noise(1, 8192);
    let create = || samples(&rig).for_each(|path| fs::write(path, &content).unwrap());
    let created = requests_of(&rig, create);
    assert!(created <= 5 * FILES + 20, "{created} requests to create");
    rig.reimport();

    let listed = requests_of(&rig, || {
        let entries = fs::read_dir(rig.path("tank")).unwrap();
        let sizes = entries.map(|entry| entry.unwrap().metadata().unwrap().len());
        assert_eq!(sizes.sum::<u64>(), FILES * 8192);
    });
    assert!(listed <= FILES / 15, "{listed} requests to list and stat");

    let epoch = || {
        for path in samples(&rig) {
            let mut bytes = [0; 8192];
            File::open(path).unwrap().read_exact(&mut bytes).unwrap();
            assert!(bytes == *content);
        }
    };
    let (first, second) = (requests_of(&rig, epoch), requests_of(&rig, epoch));
    assert!(first <= FILES + 20, "{first} requests in the first epoch");
    assert!(second <= 5, "{second} requests in the second epoch");
    rig.finish();
}

/// GoogleCloudPlatform/gcsfuse#585
#[test]
fn a_missing_name_is_asked_for_once_and_shows_as_soon_as_it_exists() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let present = || samples(&rig).filter(|path| path.exists()).count();
    assert!(requests_of(&rig, || assert_eq!(present(), 0)) >= FILES);
    assert!(requests_of(&rig, || (0..9).for_each(|_| assert_eq!(present(), 0))) <= 5);
    fs::write(rig.path("tank/7.jpg"), "").unwrap();
    assert_eq!(present(), 1);
    rig.finish();
}

/// tensorflow/tensorboard#6903
#[test]
fn appending_to_a_followed_log_costs_no_more_as_it_grows() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = rig.path("tank/events");
    File::create(&path).unwrap();
    let mut follower = File::open(&path).unwrap();
    let mut costs = Vec::new();
    for thousand in 0..10 {
        let requests = requests_of(&rig, || {
            for event in noise(thousand, 100_000).chunks(100) {
                open_with(&path, OFlags::WRONLY | OFlags::APPEND).write_all(event).unwrap();
                let mut seen = [0; 100];
                follower.read_exact(&mut seen).unwrap();
                assert_eq!(seen, event);
            }
        });
        // Commits come by the clock, so measure the cost of one that a single append causes.
        rig.run("pool sync tank");
        let before = rig.device_bytes();
        open_with(&path, OFlags::WRONLY | OFlags::APPEND).write_all(b"\n").unwrap();
        follower.read_exact(&mut [0]).unwrap();
        rig.run("pool sync tank");
        let after = rig.device_bytes();
        costs.push((requests, after.0 - before.0, after.1 - before.1));
    }
    let (first, last) = (costs[0], costs[9]);
    assert!(last.0 <= first.0 + 20, "{costs:?}");
    // The file's last record is the most that may be read, or rewritten on each device.
    let record = rig.number("recordsize", "tank");
    assert!(last.1 <= first.1 + record && last.2 <= first.2 + 2 * record, "{costs:?}");
    drop(follower);
    rig.finish();
}

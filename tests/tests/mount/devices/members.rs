//! Attaching, replacing and taking back devices.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use cenote_tests::rig::{Rig, Shape, noise, wait_until};

use super::{assert_says, config, disk, store, verify, with_only};

#[test]
fn a_plain_device_becomes_a_mirror_and_hands_over() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    store(&rig, 1);
    rig.run("pool attach -w --size 64M tank devices/0.img devices/1.img");
    rig.run("pool attach -sw --size 80M tank mirror-0 devices/2.img");
    assert_eq!(config(&rig), "mirror-0 ONLINE 0.img ONLINE 1.img ONLINE 2.img ONLINE");
    assert_says(&rig.run("pool status"), "scan: resilvered");
    store(&rig, 2);
    rig.run("pool detach tank 0.img");
    rig.run(&format!("pool detach tank {}", rig.member(1)["guid"].as_str().unwrap()));
    assert_eq!(config(&rig), "2.img ONLINE");
    // Both are let go at once, and neither still claims to be a member.
    rig.run("pool create -m none other mirror devices/0.img devices/1.img");
    rig.run("pool destroy other");
    rig.reimport();
    verify(&rig, &[1, 2]);
    rig.finish();
}

#[test]
fn a_working_a_missing_and_a_blanked_device_are_replaced() {
    let rig = Rig::default();
    let blanked = disk(&rig, 2);
    rig.create_pool(Shape::RAIDZ1, "64M");
    store(&rig, 1);
    rig.run("pool replace -w --size 64M tank 0.img devices/4.img");
    rig.export();
    fs::remove_file(rig.image(1)).unwrap();
    rig.import();
    store(&rig, 2);
    rig.run("pool replace -w --size 64M tank devices/1.img");

    blanked.unplug();
    store(&rig, 3);
    assert_eq!(rig.member(2)["state"], "FAULTED");
    fs::write(rig.path("backing-2"), vec![0; 64 << 20]).unwrap();
    blanked.plug_in();
    rig.run("pool replace -w tank 2.img");
    assert_eq!(config(&rig), "raidz1-0 ONLINE 4.img ONLINE 1.img ONLINE 2.img ONLINE 3.img ONLINE");
    rig.finish();
    with_only(&rig, &[4, 1, 2], || verify(&rig, &[1, 2, 3]));
}

#[test]
fn a_hot_spare_takes_over_unasked_and_the_failure_is_on_record() {
    let rig = Rig::default();
    let failing = disk(&rig, 1);
    rig.run(
        "pool create -s 64M -m tank tank mirror devices/0.img devices/1.img spare devices/2.img",
    );
    rig.run("pool add -s 64M tank spare devices/3.img devices/4.img");
    rig.run("pool remove -w tank 3.img 4.img");
    rig.reimport();
    assert_eq!(config(&rig), "mirror-0 ONLINE 0.img ONLINE 1.img ONLINE spares 2.img AVAIL");
    store(&rig, 1);
    failing.unplug();
    store(&rig, 2);
    wait_until("the spare has taken over", || {
        config(&rig) == "mirror-0 ONLINE 0.img ONLINE 2.img ONLINE"
    });

    let names_it =
        |text: String| text.lines().any(|line| line.contains("faulted") && line.contains("1.img"));
    assert!(names_it(fs::read_to_string(rig.run("pool get -Ho value log tank")).unwrap()));
    wait_until("the fault is in the history", || names_it(rig.run("pool history -i")));
    rig.finish();
    with_only(&rig, &[2], || {
        verify(&rig, &[1, 2]);
        assert!(names_it(rig.run("pool history -i")) && !names_it(rig.run("pool history")));
    });
}

#[test]
fn a_spare_can_be_chosen_by_hand_and_no_other_pool_takes_it() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("pool add -s 64M tank spare devices/2.img");
    rig.export();
    assert_says(&rig.fail("pool create -m none other devices/2.img"), "pool 'tank'");
    rig.import();
    store(&rig, 1);
    rig.run("pool replace -w tank 0.img 2.img");
    assert_eq!(config(&rig), "mirror-0 ONLINE 2.img ONLINE 1.img ONLINE");
    rig.finish();
    with_only(&rig, &[2], || verify(&rig, &[1]));
}

#[test]
fn an_offline_device_is_left_alone_and_then_gets_only_what_it_missed() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    fs::write(rig.path("tank/old"), noise(1, 50 << 20)).unwrap();
    rig.run("pool sync tank");
    rig.run("pool offline tank 1.img");
    let untouched = fs::read(rig.image(1)).unwrap();
    store(&rig, 1);
    rig.reimport();
    assert_eq!(config(&rig), "mirror-0 DEGRADED 0.img ONLINE 1.img OFFLINE");
    assert_says(&rig.run("pool status -x"), "pool online");
    assert!(fs::read(rig.image(1)).unwrap() == untouched);

    fs::rename(rig.image(1), rig.image(2)).unwrap();
    assert_says(&rig.fail("pool online tank 1.img"), "where the device is now");
    let before = rig.device_bytes();
    rig.run("pool online -w tank devices/2.img");
    let after = rig.device_bytes();
    assert!(after.0 - before.0 < 25 << 20 && after.1 - before.1 < 25 << 20, "{before:?} {after:?}");
    assert_eq!(config(&rig), "mirror-0 ONLINE 0.img ONLINE 2.img ONLINE");
    rig.finish();
    with_only(&rig, &[2], || {
        verify(&rig, &[1]);
        assert!(fs::read(rig.path("tank/old")).unwrap() == noise(1, 50 << 20));
    });
}

#[test]
fn a_disk_that_is_plugged_in_again_catches_up_unasked() {
    let rig = Rig::default();
    let returning = disk(&rig, 1);
    rig.create_pool(Shape::MIRROR, "64M");
    rig.export();
    fs::remove_file(rig.image(1)).unwrap();
    rig.import();
    store(&rig, 1);
    assert_eq!(rig.member(1)["state"], "UNAVAIL");
    symlink(returning.path(), rig.image(1)).unwrap();
    wait_until("it has caught up", || rig.status()["state"] == "ONLINE");
    rig.finish();
    with_only(&rig, &[1], || verify(&rig, &[1]));
}

#[test]
fn halves_that_were_written_apart_are_reported_and_kept() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    for half in [1, 0] {
        rig.export();
        rig.run(&format!("pool import -d devices/{half}.img tank"));
        store(&rig, half);
    }
    let other = fs::read(rig.image(1)).unwrap();
    assert_says(&rig.fail("pool online tank 1.img"), "written apart");
    assert_says(&rig.fail("pool replace tank 1.img"), "-f");
    rig.export();
    assert_says(&rig.fail("pool import -d devices tank"), "written apart");
    assert!(fs::read(rig.image(1)).unwrap() == other);
    with_only(&rig, &[1], || verify(&rig, &[1]));

    rig.run("pool import -d devices/0.img tank");
    rig.run("pool replace -fw tank 1.img");
    rig.finish();
    with_only(&rig, &[1], || verify(&rig, &[0]));
}

#[test]
fn a_pool_grows_into_enlarged_devices() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    store(&rig, 1);
    for index in [0, 1] {
        File::options().write(true).open(rig.image(index)).unwrap().set_len(192 << 20).unwrap();
    }
    assert!(rig.pool_number("size") <= 128 << 20);
    rig.run("pool online -e tank 0.img 1.img");
    fs::write(rig.path("tank/large"), noise(1, 120 << 20)).unwrap();
    rig.reimport();
    verify(&rig, &[1]);
    assert!(fs::read(rig.path("tank/large")).unwrap() == noise(1, 120 << 20));
    rig.finish();
}

#[test]
fn force_erases_other_signatures_and_labelclear_erases_ours() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    rig.shell("truncate -s 128M devices/1.img; mkfs.btrfs -q devices/1.img");
    assert_ne!(rig.shell("wipefs devices/1.img"), "");
    rig.run("pool attach -fw tank 0.img devices/1.img");
    assert_eq!(rig.shell("wipefs devices/1.img"), "");

    rig.run("pool offline tank 1.img");
    assert_says(&rig.fail("pool labelclear -f devices/1.img"), "(ACTIVE) of pool 'tank'");
    rig.export();
    assert_says(&rig.fail("pool labelclear devices/0.img"), "exported pool 'tank'; use '-f'");
    rig.check();
    for index in [0, 1] {
        rig.run(&format!("pool labelclear -f devices/{index}.img"));
    }
    assert_says(&rig.fail("pool labelclear devices/0.img"), "no label");
    assert_says(&rig.fail("pool import -d devices tank"), "no such pool");
    rig.create_pool(Shape::MIRROR, "64M");
    rig.finish();
}

//! Each command names the cause and the way out, and touches neither the pool nor the device.

use std::fs;

use cenote_tests::rig::{Rig, Shape};

use super::{config, store, verify};
use crate::bad_input::assert_refused;

#[test]
fn a_new_device_is_judged_as_by_pool_create() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    store(&rig, 1);
    rig.run("pool create -s 128M -m none old old.img");
    rig.run("pool export old");
    rig.run("pool create -s 128M -m none busy devices/busy.img");
    rig.run("pool sync");
    rig.shell("truncate -s 1M tiny.img; truncate -s 128M ext4.img; mkfs.ext4 -q ext4.img; ln -s devices/0.img link.img; mkdir folder");
    let devices: [(&str, &[&str]); 11] = [
        ("missing.img", &["missing.img", "no such file", "--size"]),
        ("nowhere/new.img --size 128M", &["folder does not exist"]),
        ("tiny.img -f", &["tiny.img", "too small", "64M"]),
        ("new.img --size 1M", &["new.img", "too small"]),
        ("new.img --size 900T", &["new.img", "no room"]),
        ("ext4.img", &["ext4 filesystem", "-f"]),
        ("old.img", &["exported pool 'old'", "-f"]),
        ("devices/busy.img -f", &["busy.img", "busy", "export"]),
        ("link.img -f", &["part of active pool 'tank'"]),
        ("folder", &["not a regular file"]),
        ("tank/new.img --size 64M", &["inside the pool itself"]),
    ];
    let commands = [
        "add tank spare",
        "attach tank 0.img",
        "replace tank 1.img",
        "reshape tank mirror-0 raidz1",
    ];
    let mut lines = Vec::new();
    for (index, command) in commands.into_iter().enumerate() {
        // Being refused a busy device takes a second.
        let chosen = devices.iter().filter(|case| index == 0 || !case.0.contains("busy"));
        lines.extend(chosen.map(|(device, words)| (format!("pool {command} {device}"), *words)));
    }
    let cases: Vec<_> = lines.iter().map(|(line, words)| (&**line, 1, *words)).collect();
    let before = config(&rig);
    assert_refused(&rig, &cases);
    assert_eq!(config(&rig), before);
    rig.reimport();
    verify(&rig, &[1]);
    rig.finish();
}

#[test]
fn a_change_that_makes_no_sense_or_is_unsafe() {
    let rig = Rig::default();
    let images = |range: std::ops::Range<usize>| {
        range.map(|index| format!(" devices/{index}.img")).collect::<String>()
    };
    rig.run(&format!(
        "pool create -s 128M -m tank tank mirror{} raidz1{} spare devices/6.img",
        images(0..2),
        images(2..6)
    ));
    rig.run("pool offline tank 1.img 2.img");
    rig.shell(
        "truncate -s 64M ext4.img; mkfs.ext4 -q ext4.img; touch 0.img; truncate -s 128M blank.img",
    );
    let state = || (config(&rig), rig.run("pool history"), fs::read(rig.image(1)).unwrap());
    let before = state();
    let cases: &[(&str, i32, &[&str])] = &[
        ("pool add lake blank.img", 1, &["no such pool"]),
        ("pool add tank blank.img", 1, &["mismatched replication level", "-f"]),
        ("pool add tank mirror blank.img", 1, &["at least 2 devices"]),
        ("pool add tank mirror blank.img ./blank.img", 1, &["same device"]),
        ("pool add -s 128M tank spares new.img", 1, &["'spares' is not a kind of group"]),
        ("pool add -n tank spare ext4.img", 1, &["ext4 filesystem"]),
        ("pool add -f tank spare devices/1.img", 1, &["part of active pool", "pool online"]),
        ("pool add tank", 2, &["DEVICE"]),
        ("pool attach tank absent blank.img", 1, &["no such device in pool", "pool status"]),
        ("pool attach tank 3.img blank.img", 1, &["mirrors and top-level disks", "raidz1-1"]),
        ("pool attach tank 6.img blank.img", 1, &["hot spare"]),
        ("pool detach tank 0.img", 1, &["cannot detach 0.img: no such device in pool"]),
        ("pool detach tank devices/0.img", 1, &["no valid replicas"]),
        ("pool detach tank 3.img", 1, &["mirror", "remove"]),
        ("pool replace -f tank 3.img ext4.img", 1, &["ext4.img", "at least"]),
        ("pool replace --size 64M tank 3.img new.img", 1, &["new.img", "at least"]),
        ("pool replace -f tank 3.img", 1, &["part of active pool"]),
        ("pool replace tank 1.img", 1, &["pool online", "-f"]),
        ("pool offline tank 3.img", 1, &["cannot offline 3.img", "no valid replicas"]),
        ("pool online tank blank.img", 1, &["cannot online blank.img: no such device in pool"]),
        ("pool clear tank absent", 1, &["no such device in pool"]),
        ("pool labelclear -f ext4.img", 1, &["no label"]),
        ("pool labelclear -f devices/3.img", 1, &["ACTIVE"]),
        ("pool labelclear missing.img", 1, &["no such file"]),
        ("pool remove tank mirror-7", 1, &["no such device in pool"]),
        ("pool remove tank devices/0.img", 1, &["detach"]),
        ("pool remove -s tank", 1, &["no active remove"]),
        ("pool remove tank", 2, &["DEVICE"]),
        ("pool reshape tank mirror-0 raidz1", 1, &["at least 3 devices", "name new"]),
        ("pool reshape tank raidz1-1 raidz2:3d", 1, &["at least 5 devices"]),
        ("pool reshape tank raidz1-1 raid6", 1, &["'raid6' is not a layout"]),
        ("pool reshape tank raidz1-1 plain", 1, &["no redundancy", "-f"]),
        ("pool rebalance -p tank", 1, &["no active rebalance"]),
        ("pool rebalance -ws tank", 2, &["cannot be used with"]),
        ("pool trim -c tank", 1, &["cannot cancel trimming 'tank': there is no active trim"]),
        ("pool pause tank", 1, &["no job is running"]),
        ("pool resume tank", 1, &["no job is paused"]),
        ("pool cancel tank nap", 2, &["reshape"]),
        ("pool wait lake", 1, &["cannot open 'lake': no such pool"]),
        ("pool wait -t nap tank", 2, &["resilver"]),
        ("pool wait tank 0", 2, &["above zero"]),
        ("pool iostat tank 0", 2, &["above zero"]),
        ("pool iostat tank 1 0.5", 2, &["not a count"]),
        ("pool iostat tank absent", 1, &["neither a pool nor a device"]),
        ("pool history lake", 1, &["no such pool"]),
        ("pool metrics --listen nowhere", 2, &["127.0.0.1:"]),
        ("pool set autotrim=maybe tank", 1, &["on | off"]),
    ];
    assert_refused(&rig, cases);
    assert!(state() == before);

    rig.export();
    rig.run("pool import -d devices -o readonly=on tank");
    let lines = ["pool add -s 128M tank spare new.img", "pool online tank 1.img", "pool trim tank"];
    assert_refused(&rig, &lines.map(|line| (line, 1, &["read-only"][..])));
    rig.finish();
}

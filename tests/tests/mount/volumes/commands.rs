//! Making, resizing and serving volumes, and what a served volume refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cenote_tests::nbd::{ACK, Client, EPERM, TRIM, go, request};
use cenote_tests::rig::{Rig, Shape, binary, noise};

use super::{client, served};

const MIB: u64 = 1 << 20;

fn open(rig: &Rig, name: &str) -> Option<Client> {
    let mut client = Client::greeted(&rig.path("nbd.sock")).unwrap();
    (client.negotiate(&go(name)) == ACK).then_some(client)
}

#[test]
fn a_thick_volume_keeps_its_reservation_in_step_with_its_size() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let available = rig.number("available", "tank");
    rig.run("create -p -V 32M tank/vms/thick");
    rig.run("create -s -V 1T -b 64K tank/vms/sparse");
    let listed = rig.run("list -H -t volume -o name,volsize,volblocksize");
    assert_eq!(listed, "tank/vms/sparse\t1T\t64K\ntank/vms/thick\t32M\t16K");
    assert_eq!(rig.mounts(), [rig.path("tank"), rig.path("tank/vms")]);
    for size in [32, 96, 16] {
        rig.run(&format!("set volsize={size}M tank/vms/thick tank/vms/sparse"));
        let taken = available - rig.number("available", "tank");
        assert!((size * MIB..(size + 16) * MIB).contains(&taken), "{size} MiB take {taken}");
        assert_eq!(rig.number("refreservation", "tank/vms/sparse"), 0);
    }

    for (line, cause) in [
        ("create -V 1G tank/big", "space"),
        ("create -V 0 tank/empty", "zero"),
        ("create -V 1M -o volblocksize=3K tank/odd", "power of 2"),
        ("create -V 1M -o mountpoint=/mnt tank/odd", "does not apply"),
        ("create -o volblocksize=4K tank/odd", "does not apply"),
        ("create tank/vms/thick/child", "not a filesystem"),
        ("set volsize=1G tank/vms/thick", "space"),
        ("set volsize=1000000 tank/vms/thick", "multiple"),
        ("set volsize=1M tank/vms", "does not apply"),
        ("set volblocksize=4K tank/vms/thick", "readonly"),
        ("inherit volsize tank/vms/thick", "inherit"),
        ("mount tank/vms/thick here", "serve"),
        ("serve nbd --socket nbd.sock tank/vms", "not a volume"),
        ("serve nbd --socket tank/nbd.sock tank/vms/thick", "inside the pool"),
        ("serve nbd --socket devices/0.img tank/vms/thick", "already in use"),
        ("unserve tank/vms/thick", "not being served"),
    ] {
        let message = rig.fail(line);
        assert!(message.contains(cause), "{line}: {message}");
    }
    assert_eq!(rig.run("list -H -o name").lines().count(), 4);
    assert_eq!(rig.number("volsize", "tank/vms/thick"), 16 * MIB);
    rig.finish();
}

#[test]
fn a_default_block_is_at_least_a_row() {
    let rig = Rig::with_pool(Shape { keyword: "raidz1", devices: 7, tolerance: 1 }, "64M");
    rig.run("create -V 1000000 tank/vol");
    assert_eq!(rig.run("list -H -o volblocksize,volsize tank/vol"), "32K\t992K");
    rig.finish();
}

#[test]
fn snapshots_clones_and_replicas_of_a_volume_are_volumes() {
    let (rig, old, new) = (served("8M"), noise(1, 300_000), noise(2, 300_000));
    client(&rig).write(77, &old).unwrap();
    rig.run("snapshot tank/vol@old");
    client(&rig).write(77, &new).unwrap();
    rig.run("set volsize=16M tank/vol");
    client(&rig).write(9 * MIB, b"grown").unwrap();
    rig.run("snapshot tank/vol@new");
    rig.run("clone tank/vol@old tank/clone");
    let cenote = binary().display().to_string();
    for stream in ["tank/vol@old", "-i @old tank/vol@new"] {
        rig.shell(&format!("'{cenote}' send {stream} | '{cenote}' receive tank/replica"));
    }
    for (name, expected) in [("vol@old", &old), ("clone", &old), ("replica", &new)] {
        rig.run(&format!("serve nbd --socket nbd.sock tank/{name}"));
        let mut client = open(&rig, &format!("tank/{name}")).unwrap();
        assert!(client.read(77, old.len()).unwrap() == *expected, "{name}");
        assert_eq!(client.read(9 * MIB, 5).ok(), (name == "replica").then(|| b"grown".to_vec()));
        let outcome = if name.contains('@') { Err(EPERM) } else { Ok(()) };
        assert_eq!([client.write(0, b"new"), client.ask(&request(TRIM, 0, 0, 9))], [outcome; 2]);
    }
    assert!(open(&rig, "").is_none(), "with several exports, none is the default");
    rig.shell("nbdinfo --is read-only 'nbd+unix:///tank/vol@old?socket=nbd.sock'");
    assert_eq!(rig.mounts(), [rig.path("tank")]);

    for line in ["destroy -R tank/vol", "rollback -r tank/vol@old", "set volsize=1M tank/vol"] {
        let message = rig.fail(line);
        assert!(message.contains("busy") && message.contains("unserve"), "{line}: {message}");
    }
    rig.run("unserve tank/vol");
    assert!(open(&rig, "tank/vol").is_none());
    rig.run("rollback -r tank/vol@old");
    assert_eq!(rig.number("volsize", "tank/vol"), 8 * MIB);
    rig.run("serve nbd --socket nbd.sock tank/vol");
    assert!(open(&rig, "tank/vol").unwrap().read(77, old.len()).unwrap() == old);
    rig.finish();
}

#[test]
fn an_export_follows_its_volume_until_it_is_unserved() {
    let rig = served("8M");
    let socket = rig.path("nbd.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    let mut connected = client(&rig);
    rig.run("rename -p tank/vol tank/vms/disk");
    connected.write(0, b"kept").unwrap();
    rig.export();
    assert!(!socket.exists());

    rig.run("pool import -N -d devices tank");
    assert_eq!(rig.run("serve -H"), format!("tank/vms/disk\tnbd\t{}\t-\t-", socket.display()));
    rig.export();
    fs::write(&socket, "somebody's file").unwrap();
    assert!(rig.fail("pool import -d devices tank").contains("cannot serve 'tank/vms/disk'"));
    assert_eq!(fs::read(&socket).unwrap(), b"somebody's file");
    fs::remove_file(&socket).unwrap();
    rig.export();
    rig.run("pool import -o readonly=on -d devices tank");
    assert_eq!(client(&rig).write(0, b"lost"), Err(EPERM));
    rig.reimport();
    assert_eq!(open(&rig, "tank/vms/disk").unwrap().read(0, 4).unwrap(), b"kept");

    rig.run("unserve tank/vms/disk");
    rig.reimport();
    assert!(!socket.exists());
    rig.run("serve nbd --socket nbd.sock tank/vms/disk");
    rig.export();
    rig.run("pool import -N -d devices tank");
    rig.run("destroy tank/vms/disk");
    rig.run("create -V 1M tank/vms/disk");
    rig.reimport();
    assert_eq!(rig.run("serve -H"), "");
    rig.finish();
}

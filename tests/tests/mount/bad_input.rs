//! Bad input gets a message with the cause and the way out, and changes nothing.

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, symlink};

use cenote_tests::rig::{LoopDevice, Rig, Shape};

use crate::sandbox::with_own_devices;

/// Each case is a command, its exit code, and words that its message must hold.
pub fn assert_refused(rig: &Rig, cases: &[(&str, i32, &[&str])]) {
    let state = || {
        let files = "find . -path ./run -prune -o -path ./devices -prune -o -type d -print \
                     -o -printf '%p %s %T@\\n' | sort";
        let lines = ["pool list -Ho name,cachesize", "get -H -s local all", "list -Ht all -o name"];
        (rig.shell(files), rig.mounts(), lines.map(|line| rig.run(line)))
    };
    let before = state();
    for (line, code, words) in cases {
        let output = rig.output(line);
        let message = String::from_utf8_lossy(&output.stderr);
        println!("cenote {line}\n{message}");
        assert_eq!(output.status.code(), Some(*code), "cenote {line}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "cenote {line}: {message}");
    }
    assert_eq!(state(), before);
}

#[test]
fn pool_create() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    rig.run("pool create -s 64M -m none old old.img");
    rig.run("pool export old");
    rig.shell(
        "truncate -s 1M tiny.img; truncate -s 64M blank.img ext4.img; mkfs.ext4 -q ext4.img
         ln -s blank.img link.img; mkdir full; touch full/file",
    );
    let devices: [(&str, &[&str]); 17] = [
        ("missing.img", &["missing.img", "no such file", "--size SIZE"]),
        ("-s 64M mirror new.img nowhere/new.img", &["nowhere", "folder does not exist"]),
        ("-s 64M mirror new.img tiny.img", &["tiny.img", "too small", "64M"]),
        ("-s 1M new.img", &["new.img", "too small"]),
        ("-s 900T new.img", &["new.img", "no room"]),
        ("-f -s 64M mirror new.img devices/0.img", &["0.img", "busy", "export"]),
        ("mirror blank.img link.img", &["link.img", "same device", "once"]),
        ("-s 64M mirror new.img ./new.img", &["new.img", "same device", "once"]),
        ("-s 64M mirror new.img ext4.img", &["ext4.img", "ext4 filesystem", "-f"]),
        ("mirror blank.img old.img", &["old.img", "exported pool 'old'", "-f"]),
        ("full", &["full", "not a regular file"]),
        ("-s 64M mirror a.img b.img raidz2 c d e f", &["mismatched replication level", "-f"]),
        ("-s 64M miror a.img b.img", &["miror", "use mirror"]),
        ("-s 64M mirror a.img", &["at least 2 devices"]),
        ("-s 64M made/for/it/a.img", &["hide the pool's own devices"]),
        ("-o colour=red blank.img", &["invalid property 'colour'", "cachesize"]),
        ("-O compression=best blank.img", &["compression", "lz4"]),
    ];
    let lines = devices.map(|(rest, _)| format!("pool create -m made/for/it new {rest}"));
    let mut cases: Vec<_> =
        lines.iter().zip(devices).map(|(line, case)| (&**line, 1, case.1)).collect();
    cases.extend_from_slice(&[
        ("pool create -s 4X -m made new new.img", 2, &["4X", "such as"]),
        ("pool create -s 64M -m made tank new.img", 1, &["pool already exists"]),
        ("pool create -s 64M -m made 9lives new.img", 1, &["9lives", "letter"]),
        ("pool create -s 64M -m made a/b new.img", 1, &["a/b"]),
        ("pool create -s 64M -m made mirror a.img b.img", 1, &["name is reserved"]),
        ("pool create -s 64M -m full new new.img", 1, &["full", "not empty"]),
        ("pool create -s 64M -m full/file new new.img", 1, &["full/file", "choose another"]),
        ("pool create -s 64M -m tank new new.img", 1, &["tank", "choose another"]),
        ("pool import -d . absent", 1, &["no such pool available", "-d DIR"]),
        ("pool import -d nowhere old", 1, &["nowhere"]),
        ("pool import -d . old tank", 1, &["already exists", "new name"]),
        ("pool import -d . -o cachesize=lots old", 1, &["lots", "such as"]),
    ]);
    assert_refused(&rig, &cases);
    rig.finish();
}

#[test]
fn without_a_fuse_device() {
    let rig = Rig::default();
    let case = ("pool create -s 64M -m tank tank a.img", 1, &["/dev/fuse", "modprobe fuse"][..]);
    with_own_devices(&rig, false, || assert_refused(&rig, &[case]));
}

#[test]
fn datasets_and_properties() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    rig.run("create -p tank/data/inner");
    rig.run("snapshot tank/data@v1");
    rig.shell("mkdir tank/taken; touch tank/taken/file; mkdir outside; ln -s ../outside tank/link");
    let cases: &[(&str, i32, &[&str])] = &[
        ("create tank/data", 1, &["cannot create 'tank/data': dataset already exists"]),
        ("create tank/a/b", 1, &["parent does not exist", "-p"]),
        ("create -p tank/a/b/c*d", 1, &["c*d"]),
        ("create -p tank/a/../b", 1, &["tank/a/../b"]),
        ("create lake/data", 1, &["no such pool"]),
        ("create tank/taken", 1, &["tank/taken", "not empty"]),
        ("create tank/link", 1, &["symbolic link"]),
        ("create -o recordsize=3K tank/new", 1, &["recordsize", "power of 2"]),
        ("create -o colour=red tank/new", 1, &["colour"]),
        ("create -o compression tank/new", 2, &["property=value"]),
        ("set readonly=on compression=best tank/data", 1, &["compression", "lz4"]),
        ("set used=0 tank/data", 1, &["'used' is readonly"]),
        ("set mountpoint=relative tank/data", 1, &["absolute"]),
        ("set readonly=on readonly=off", 2, &["DATASET"]),
        ("inherit colour tank/data", 1, &["colour"]),
        ("snapshot tank/data", 1, &["FILESYSTEM@NAME"]),
        ("snapshot -r tank@v1", 1, &["dataset already exists"]),
        ("snapshot tank/absent@v1", 1, &["dataset does not exist"]),
        ("destroy tank/data", 1, &["filesystem has children", "-r", "tank/data@v1"]),
        ("destroy tank", 1, &["pool destroy tank"]),
        ("destroy tank/data@absent", 1, &["dataset does not exist"]),
        ("list tank/absent", 1, &["cannot open 'tank/absent': dataset does not exist"]),
        ("list -o colour", 2, &["invalid property 'colour'"]),
        ("get colour tank", 2, &["invalid property 'colour'"]),
        ("mount tank/data", 1, &["already mounted"]),
        ("mount tank/data@v1", 1, &["cenote mount tank/data@v1 DIR"]),
        ("mount tank/data@v1 tank/taken", 1, &["not empty"]),
        ("unmount outside", 1, &["not a mountpoint"]),
        ("pool set cachesize=1K tank", 1, &["at least 1M"]),
        ("pool status lake", 1, &["cannot open 'lake': no such pool"]),
        ("pool scrub -s tank", 1, &["no active scrub"]),
        ("list tank/\x1b[2J", 1, &["tank/\\x1b[2J"]),
        ("frobnicate", 2, &["--help"]),
    ];
    assert_refused(&rig, cases);
    rig.finish();
}

#[test]
fn force_leaves_no_trace_of_what_a_device_held() {
    let rig = Rig::default();
    let disk = LoopDevice::new(&rig.path("backing"), (64 << 20) + 1536);
    symlink(disk.path(), rig.image(0)).unwrap();
    rig.shell("mkfs.ext4 -q devices/0.img");
    // A mounted filesystem holds its device in the same way.
    let holder = File::options().read(true).custom_flags(libc::O_EXCL).open(disk.path()).unwrap();
    let create = "pool create -f -m tank tank devices/0.img";
    assert!(rig.fail(create).contains("busy"));
    drop(holder);
    // A partition table's backup lies in the last 512 bytes, beyond the last whole sector.
    rig.shell("printf 'EFI PART' | dd of=devices/0.img bs=512 seek=$((131072 + 2)) conv=fsync");
    assert_ne!(rig.shell("wipefs devices/0.img"), "");
    rig.run(create);
    rig.finish();
    assert_eq!(rig.shell("wipefs devices/0.img"), "");
    assert!(fs::read(rig.image(0)).unwrap().ends_with(&[0; 512]));
}

//! What the commands print and do, as people and scripts rely on it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;

use cenote_tests::rig::{Rig, Shape, binary, noise, wait_until};

use crate::sandbox::{as_nobody, give_to_nobody};

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn header(table: &str) -> String {
    words(table.lines().next().unwrap()).join(" ")
}

#[track_caller]
pub fn assert_mounted(rig: &Rig, paths: &str) {
    let mut mounts = rig.mounts();
    mounts.sort();
    assert_eq!(mounts, words(paths).iter().map(|path| rig.path(path)).collect::<Vec<_>>());
}

#[test]
fn list_selects_sorts_and_formats() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p tank/a/deep");
    rig.run("create tank/b");
    fs::write(rig.path("tank/b/file"), noise(1, 3 << 20)).unwrap();
    rig.run("snapshot -r tank/a@z");
    rig.run("snapshot tank/a@y tank/b@y");
    for (options, names) in [
        ("", "tank tank/a tank/a/deep tank/b"),
        ("tank/a", "tank/a"),
        ("./tank/b/file", "tank/b"),
        ("tank/a@y", "tank/a@y"),
        ("tank -d1", "tank tank/a tank/b"),
        ("-t snapshot tank/a", "tank/a@z tank/a@y"),
        ("-rt snapshot -s name tank/a", "tank/a/deep@z tank/a@y tank/a@z"),
        ("-rt all tank/b", "tank/b tank/b@y"),
        ("-t filesystem,volume -S used -S name", "tank tank/b tank/a tank/a/deep"),
    ] {
        assert_eq!(words(&rig.run(&format!("list -Honame {options}"))), words(names), "{options}");
    }
    assert_eq!(header(&rig.run("list")), "NAME USED AVAIL REFER MOUNTPOINT");
    let row = rig.run("list -Hp -o refer,mountpoint tank/b");
    let (bytes, mountpoint) = row.split_once('\t').unwrap();
    assert!((3 << 20..4 << 20).contains(&bytes.parse::<u64>().unwrap()), "{row}");
    assert_eq!(mountpoint, rig.path("tank/b").to_str().unwrap());
    let json: serde_json::Value = serde_json::from_str(&rig.run("list -jp")).unwrap();
    assert_eq!(json["datasets"]["tank/b"]["properties"]["referenced"]["value"], bytes);

    let columns = "NAME SIZE ALLOC FREE CKPOINT EXPANDSZ FRAG CAP DEDUP HEALTH ALTROOT";
    assert_eq!(header(&rig.run("pool list")), columns);
    for (program, line) in
        [("zpool", "list -Ho name,health"), ("zfs", "list -Ho name,mounted tank")]
    {
        symlink(binary(), rig.path(program)).unwrap();
        let expected = if program == "zpool" { "tank\tONLINE" } else { "tank\tyes" };
        assert_eq!(rig.shell(&format!("./{program} {line}")), expected);
    }
    rig.finish();
}

#[test]
fn properties_are_set_inherited_and_kept() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p -o recsize=16k tank/a/b");
    rig.run("set compression=off lab:owner=ada\x07 tank/a");
    rig.run("pool set cachesize=1.5g tank");
    rig.reimport();
    assert_eq!(
        rig.run("get -H recordsize,compress,readonly,lab:owner,lab:other tank/a/b"),
        "tank/a/b\trecordsize\t16K\tlocal\n\
         tank/a/b\tcompression\toff\tinherited from tank/a\n\
         tank/a/b\treadonly\toff\tdefault\n\
         tank/a/b\tlab:owner\tada\\x07\tinherited from tank/a\n\
         tank/a/b\tlab:other\t-\t-"
    );
    assert_eq!(rig.run("get -Hrp -s local -o name,value recordsize tank"), "tank/a/b\t16384");
    rig.run("inherit -r compression tank");
    assert_eq!(rig.run("get -Ho value,source compression tank/a/b"), "lz4\tdefault");

    assert_eq!(rig.pool_number("cachesize"), 3 << 29);
    rig.export();
    rig.run("pool import -d devices -o cachesize=32M tank");
    assert_eq!(rig.run("pool get -H cachesize tank"), "tank\tcachesize\t32M\tlocal");
    rig.finish();
}

#[test]
fn mounts_nest_and_follow_their_properties() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p tank/a/b");
    fs::write(rig.path("tank/a/b/file"), "content").unwrap();
    rig.run(&format!("set mountpoint={} tank/a", rig.path("moved").display()));
    assert_mounted(&rig, "moved moved/b tank");
    assert!(!rig.path("tank/a").exists());
    rig.reimport();
    assert_mounted(&rig, "moved moved/b tank");
    rig.run("set mountpoint=none tank/a");
    assert_mounted(&rig, "tank");
    rig.run("inherit mountpoint tank/a");
    assert_mounted(&rig, "tank tank/a tank/a/b");

    let write = || fs::write(rig.path("tank/a/b/new"), "").map_err(|error| error.kind());
    rig.run("set readonly=on tank/a");
    assert_eq!(write(), Err(ErrorKind::ReadOnlyFilesystem));
    rig.run("set readonly=off tank/a");
    assert_eq!(write(), Ok(()));

    rig.umount("tank/a/b");
    wait_until("the unmount is noticed", || rig.run("get -Ho value mounted tank/a/b") == "no");
    rig.run("unmount tank");
    assert_mounted(&rig, "");
    rig.run("mount -a");
    assert_eq!(fs::read(rig.path("tank/a/b/file")).unwrap(), b"content");
    assert!(rig.status()["mounts"][2]["requests"].as_u64().unwrap() > 0);
    rig.finish();
}

#[test]
fn an_ordinary_users_inner_mounts_are_reached_through_links() {
    let rig = Rig::default();
    give_to_nobody(&rig);
    as_nobody(&rig, || {
        rig.create_pool(Shape::MIRROR, "64M");
        rig.run("create -p tank/a/b");
        fs::write(rig.path("tank/a/b/file"), "content").unwrap();
        assert_eq!(rig.shell("ls -F tank; ls -F tank/a/"), "a@\nb@");
        assert_eq!(rig.run("list -Ho name ./tank/a/b/file"), "tank/a/b");
        assert!(fs::remove_file(rig.path("tank/a")).is_err());
        rig.run("snapshot -r tank@v1");
        rig.run("mount tank@v1 tank/a/v1");
        assert_eq!(rig.shell("ls -F tank/a/v1/"), "a/", "no link is stored");
        rig.run("unmount tank/a");
        assert_eq!(rig.shell("ls -F tank"), "a/");
        rig.run("mount -a");
        rig.run("set readonly=on tank");

        rig.kill_daemon();
        assert!(fs::write(rig.path("tank/a/b/late"), "").is_err());
        rig.import();
        assert_eq!(fs::read(rig.path("tank/a/b/file")).unwrap(), b"content");
        rig.run("set readonly=off tank");
        rig.run("destroy -r tank/a");
        assert_eq!(rig.shell("ls tank"), "");
        rig.finish();
        assert_mounted(&rig, "");
    });
}

#[test]
fn a_busy_mount_stops_the_whole_change() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p tank/a/b");
    let held = File::create(rig.path("tank/a/held")).unwrap();
    for line in ["pool export tank", "destroy -r tank/a", "set readonly=on tank"] {
        assert!(rig.fail(line).contains("busy"), "{line}");
        assert_mounted(&rig, "tank tank/a tank/a/b");
    }
    assert_eq!(rig.run("get -Ho value readonly tank"), "off");
    rig.run("destroy -rf tank/a");
    assert_mounted(&rig, "tank");
    assert!(held.sync_all().is_err());
    rig.finish();
}

#[test]
fn a_snapshot_holds_mapped_stores_and_its_space_comes_back() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p tank/a/b");
    fs::write(rig.path("tank/a/b/file"), noise(1, 8 << 20)).unwrap();
    let store = format!(
        "import mmap, subprocess
with open('tank/a/b/file', 'r+b') as file, mmap.mmap(file.fileno(), 0) as pages:
    pages[:6] = b'mapped'
    subprocess.run(['{}', 'snapshot', '-r', 'tank@v1'], check=True)",
        binary().display()
    );
    rig.python(["-c", &store]);
    fs::remove_file(rig.path("tank/a/b/file")).unwrap();
    rig.run("mount tank/a/b@v1 v1");
    assert!(fs::read(rig.path("v1/file")).unwrap().starts_with(b"mapped"));
    assert_eq!(
        fs::write(rig.path("v1/file"), "").unwrap_err().kind(),
        ErrorKind::ReadOnlyFilesystem
    );
    rig.run("unmount v1");

    let plan = "would destroy tank/a@v1\nwould destroy tank/a/b@v1\nwould reclaim 8.";
    // Figures are those of the last commit, and the file is freed some time after it is removed.
    wait_until("only the snapshot has the file", || {
        rig.run("destroy -rnv tank/a@v1").starts_with(plan)
    });
    rig.reimport();
    assert!(rig.pool_number("allocated") > 16 << 20);
    rig.run("destroy -r tank/a@v1");
    assert_eq!(rig.run("list -Ht snapshot -o name"), "tank@v1");
    rig.run("pool sync");
    assert_eq!(rig.pool_number("freeing"), 0);
    assert!(rig.pool_number("allocated") < 4 << 20);
    rig.finish();
}

#[test]
fn import_tells_pools_apart_by_id() {
    let rig = Rig::default();
    let ids = ["first", "second"].map(|which| {
        rig.run(&format!("pool create -s 64M -m {which} tank devices/{which}.img"));
        fs::write(rig.path(which).join("which"), which).unwrap();
        let id = rig.pool_number("guid");
        rig.export();
        id.to_string()
    });
    fs::create_dir(rig.path("elsewhere")).unwrap();
    fs::rename(rig.path("devices/second.img"), rig.path("elsewhere/renamed")).unwrap();
    let import = "pool import -d devices -d elsewhere -d devices/first.img";
    for listing in [rig.run(import), rig.fail(&format!("{import} tank"))] {
        assert!(ids.iter().all(|id| listing.contains(id)), "{listing}");
    }
    rig.run(&format!("{import} {} lake", ids[1]));
    rig.run(&format!("{import} -N tank"));
    assert_mounted(&rig, "second");
    assert_eq!(fs::read(rig.path("second/which")).unwrap(), b"second");
    assert_eq!(rig.run("pool list -Ho name,guid"), format!("lake\t{}\ntank\t{}", ids[1], ids[0]));

    rig.run("pool destroy lake");
    assert!(rig.fail(&format!("{import} lake")).contains("destroyed"));
    rig.run("pool create -m none reused elsewhere/renamed");
    rig.run("pool export -a");
    rig.check();
}

#[test]
fn long_work_shows_progress_only_on_a_terminal() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    fs::write(rig.path("tank/file"), noise(1, 20 << 20)).unwrap();
    assert_eq!(rig.output("pool scrub -w tank").stderr, b"");
    assert!(rig.run("pool status").contains("scan: scrub repaired 0B in"));
    assert_eq!(rig.run("pool status -x"), "all pools are healthy");
    rig.export();
    let check = format!("'{}' pool check -d devices tank", binary().display());
    let screen = rig.shell(&format!("TERM=xterm script -qec \"{check}\" /dev/null"));
    assert!(["checking", "/s, ", " left"].iter().all(|part| screen.contains(part)), "{screen}");
}

//! `ingest` copies as `cp -a` does, resumes, and leaves a live mount coherent.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use cenote_tests::rig::{Rig, Shape, assert_same_tree, connect, noise, wait_until, walk};

use crate::sandbox::{NOBODY, as_nobody, give_to_nobody};

const EVERY_KIND: &str = r"
    mkdir -p source/{a/b/c,empty,shared}; cd source
    for n in $(seq 600); do echo $n > a/$n; done
    for size in 0 3000 8192 1048576 1048577 5000000; do head -c $size /dev/urandom > a/b/$size; done
    truncate -s 40M sparse; echo middle | dd of=sparse bs=1 seek=30000001 conv=notrunc status=none
    echo odd > $'line\nbreak'; ln a/1 a/b/c/twin; ln a/1 triplet; ln a/b/5000000 large-twin
    ln -s a/2 link; ln -s /nowhere dangling; ln -P link link-twin; mkfifo pipe; mknod node c 300 70000
    chown -h 7:8 a/3 link a/b; chmod 4750 a/3; chmod 3777 shared; chmod 500 a/b/c
    setfacl -m u:9:r,g:10:rw a/4 a/b/1048577; setfacl -m d:u:9:rx shared; touch shared/inherits
    setfacl -b shared/inherits; setfattr -n user.a -v 1 . a a/5 sparse; setfattr -hn trusted.b -v 2 link
    setfattr -n user.long -v $(printf %0900d 7) a/9; setcap cap_net_raw+p a/6
    setcap cap_net_raw+p a/b/5000000
    touch -hd '1960-02-03 04:05:06.789012345' a/7 link a/b sparse";

/// All that `cp -a` keeps, but for access times, which looking changes.
fn describe(rig: &Rig, folder: &str) -> String {
    let each = "find . -print0 | sort -z | xargs -0";
    rig.shell(&format!(
        "cd {folder}; {each} stat -c '%N %f %u %g %t %T %y'
         find . ! -type d -printf '%p %n %s\\n' | sort; {each} getfattr -hd -m- -e hex"
    ))
}

fn assert_copied(rig: &Rig, to: &str) {
    assert_same_tree(&rig.path("source"), &rig.path(to));
    let (found, expected) = (describe(rig, to), describe(rig, "source"));
    let difference = found.lines().zip(expected.lines()).find(|(left, right)| left != right);
    assert_eq!((difference, found.len()), (None, expected.len()));
}

fn many_files(rig: &Rig, count: u64, len: usize) {
    for index in 0..count {
        fs::create_dir_all(rig.path(format!("source/{}", index % 7))).unwrap();
        fs::write(rig.path(format!("source/{}/{index}", index % 7)), noise(index, len)).unwrap();
    }
}

#[test]
fn everything_is_kept_whether_or_not_the_dataset_is_mounted() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell(EVERY_KIND);
    rig.shell("touch -ad @1234 source/a/8");
    for dataset in ["tank/live", "tank/away"] {
        rig.run(&format!("create {dataset}"));
    }
    rig.run("unmount tank/away");
    for dataset in ["tank/live", "tank/away"] {
        assert_eq!(
            rig.run(&format!("ingest source {dataset}")),
            "617 files copied, 0 already there"
        );
    }
    assert_eq!(rig.shell("stat -c %X source/a/8 tank/live/a/8"), "1234\n1234");
    assert_copied(&rig, "tank/live");
    assert!(fs::metadata(rig.path("tank/live/sparse")).unwrap().blocks() < 4096);
    assert_eq!(rig.run("ingest source tank/live"), "0 files copied, 617 already there");
    // What it has acknowledged is durable.
    rig.kill_daemon();
    rig.import();
    ["tank/live", "tank/away"].into_iter().for_each(|copy| assert_copied(&rig, copy));
    rig.finish();
}

#[test]
fn a_rerun_notices_a_change_to_extended_attributes_alone() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell(
        "mkdir source; cd source; touch added changed removed acl same; ln -s same link
         setfattr -n user.b -v 1 changed removed same; setfattr -n user.a -v 1 same
         setfacl -m u:9:r acl same",
    );
    rig.run("ingest source tank");
    assert_copied(&rig, "tank");
    rig.shell(
        "cd source; setfattr -n user.b -v 2 added changed; setfattr -x user.b removed
         setfacl -m u:10:r acl; setfattr -hn trusted.c -v 3 link",
    );
    assert_eq!(rig.run("ingest source tank"), "5 files copied, 1 already there");
    assert_copied(&rig, "tank");
    rig.finish();
}

#[test]
fn a_live_mount_forgets_what_it_knew() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("mkdir -p source/dir; cd source; echo old > dir/changed; echo same > dir/linked");
    rig.run("ingest source tank");
    // Fills the kernel's caches of names, absent names, listings, attributes, ACLs and pages.
    assert_copied(&rig, "tank");
    let absent = ["tank/dir/added", "tank/dir/twin", "tank/new", "tank/large"];
    assert!(absent.iter().all(|path| !rig.path(path).exists()));
    let mut held = File::open(rig.path("tank/dir/changed")).unwrap();

    rig.shell(
        "cd source; echo newer > dir/changed; echo added > dir/added; ln dir/linked dir/twin
         mkdir new; head -c 3000000 /dev/urandom > large; chmod 750 dir; setfacl -m u:nobody:rx dir",
    );
    assert_eq!(rig.run("ingest source tank"), "4 files copied, 1 already there");
    assert!(absent.iter().all(|path| rig.path(path).exists()));
    assert_copied(&rig, "tank");
    as_nobody(&rig, || assert!(rig.path("tank/dir/added").exists()));
    let mut old = String::new();
    held.read_to_string(&mut old).unwrap();
    assert_eq!((old.as_str(), held.metadata().unwrap().nlink()), ("old\n", 0));
    drop(held);
    rig.finish();
}

#[test]
fn it_resumes_after_a_full_dataset_or_a_kill_and_leaves_only_whole_files() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    many_files(&rig, 2000, 8192);
    fs::write(rig.path("source/0/large"), noise(0, 20 << 20)).unwrap();
    let copied = || {
        let mut files = walk(&rig.path("tank/data"));
        files.retain(|name| rig.path("source").join(name).is_file());
        for name in &files {
            let [from, to] = ["source", "tank/data"].map(|top| fs::read(rig.path(top).join(name)));
            assert!(from.unwrap() == to.unwrap(), "{name:?}");
        }
        files.len()
    };
    rig.run("create -o quota=12M tank/data");
    let message = rig.fail("ingest source tank/data");
    assert!(message.contains("quota exceeded") && message.contains("resume"), "{message}");
    assert!(copied() < 2000);

    rig.run("set quota=none tank/data");
    let before = rig.device_bytes().1;
    let mut running = rig.command("ingest source tank/data").stdout(Stdio::null()).spawn().unwrap();
    wait_until("it is writing", || rig.device_bytes().1 > before + (2 << 20));
    rig.kill_daemon();
    running.wait().unwrap();
    rig.import();
    let kept = copied();
    let summary = format!("{} files copied, {kept} already there", 2001 - kept);
    assert_eq!(rig.run("ingest source tank/data"), summary);
    assert_copied(&rig, "tank/data");
    rig.finish();
}

#[test]
fn a_command_that_goes_away_leaves_no_draft() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let files = || rustix::fs::statfs(rig.path("tank")).map(|it| it.f_files - it.f_ffree).unwrap();
    let before = files();
    let mut stream = BufReader::new(connect(&rig.path("run/tank.sock")).unwrap());
    let time = serde_json::json!({"seconds": 0, "nanoseconds": 0});
    let file = serde_json::json!({"kind": "File", "permissions": 0, "owner": {"uid": 0, "gid": 0},
        "device": 0, "accessed": time, "modified": time, "xattrs": []});
    let request = serde_json::json!({"Ingest": {"name": "tank"}});
    for message in [
        serde_json::json!({"invocation": {"id": 1, "line": ""}, "request": request}),
        serde_json::json!([{"Draft": [1, file, 99]}, "Commit"]),
    ] {
        let mut reply = String::new();
        writeln!(stream.get_mut(), "{message}").unwrap();
        stream.read_line(&mut reply).unwrap();
        assert!(!reply.contains("Err"), "{reply}");
    }
    assert_eq!(files(), before + 1);
    drop(stream);
    wait_until("the draft is gone", || files() == before);
    rig.finish();
}

#[test]
fn what_cannot_be_copied_is_named_and_the_rest_goes_on() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.run("create tank/inner");
    rig.run("snapshot tank@v1");
    rig.shell(
        "mkdir -p source/{inner,was-file} tank/was-folder; echo kept > tank/was-file
         touch source/{inner/hidden,was-folder,fine}",
    );
    for (line, reason) in [
        ("missing tank", "No such file"),
        ("source/fine tank", "Not a directory"),
        ("source tank/none", "dataset does not exist"),
        ("source tank@v1", "read-only"),
        ("tank/was-folder tank", "the folder is in that dataset"),
    ] {
        let message = rig.fail(&format!("ingest {line}"));
        assert!(message.contains(reason), "{message}");
    }
    let message = rig.fail("ingest source tank");
    for reason in ["inner': another dataset", "was-file': not a dir", "was-folder': is a dir"] {
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(rig.shell("ls tank/fine; cat tank/was-file"), "tank/fine\nkept");
    assert!(rig.fail("ingest tank tank/inner").contains("inner': it is the dataset itself"));
    rig.finish();
}

#[test]
fn an_ordinary_user_copies_what_they_can_read_as_their_own() {
    let rig = Rig::default();
    give_to_nobody(&rig);
    rig.shell(
        "mkdir source; cd source; touch public private; chmod 6755 public; chmod 600 private",
    );
    as_nobody(&rig, || {
        rig.create_pool(Shape::MIRROR, "128M");
        assert!(rig.fail("ingest source tank").contains("private': Permission denied"));
        let owned = format!("tank/public 755 {NOBODY} {NOBODY}");
        assert_eq!(rig.shell("stat -c '%n %a %u %g' tank/*"), owned);
        rig.finish();
    });
}

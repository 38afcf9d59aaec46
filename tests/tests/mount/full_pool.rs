//! A full pool keeps working.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use cenote_tests::rig::{Rig, Shape, noise};

struct Written {
    path: PathBuf,
    seed: u64,
    len: usize,
}

/// Adds files of `len` bytes until one does not fit, and returns those that did.
fn fill(rig: &Rig, prefix: &str, len: usize) -> Vec<Written> {
    let write = |seed| {
        let path = rig.path(format!("tank/files/{prefix}-{seed}"));
        match fs::write(&path, noise(seed, len)) {
            Ok(()) => Some(Written { path, seed, len }),
            Err(error) if error.kind() == ErrorKind::StorageFull => None,
            Err(error) => panic!("{}: {error}", path.display()),
        }
    };
    (0..).map_while(write).collect()
}

fn fill_fragment_crash_and_empty(shape: Shape) {
    let rig = Rig::with_pool(shape, "64M");
    let usage = || {
        rig.run("pool sync tank");
        (rig.number("used", "tank"), rig.pool_number("allocated"))
    };
    let (used_at_start, allocated_at_start) = usage();
    fs::create_dir(rig.path("tank/files")).unwrap();

    let mut files = fill(&rig, "large", 2 << 20);
    let large_files = files.len();
    assert!(rig.pool_number("capacity") >= 60, "{}", rig.run("pool list"));
    for file in files.drain(..2) {
        fs::remove_file(file.path).unwrap();
    }
    files.extend(fill(&rig, "tiny", 5000));
    assert!(files.len() > large_files + 100, "the space of deleted files is usable at once");
    for file in files.extract_if(.., |file| file.seed % 4 == 1) {
        fs::remove_file(file.path).unwrap();
    }
    files.extend(fill(&rig, "medium", 70_000));
    files.extend(fill(&rig, "crumb", 900));
    File::open(rig.path("tank/files")).unwrap().sync_all().unwrap();
    rig.kill_daemon();

    rig.import();
    for Written { path, seed, len } in files {
        assert!(fs::read(&path).unwrap() == noise(seed, len), "{}", path.display());
    }
    fs::remove_dir_all(rig.path("tank/files")).unwrap();
    fs::create_dir(rig.path("tank/files")).unwrap();
    assert!(fill(&rig, "again", 2 << 20).len() + 1 >= large_files);
    fs::remove_dir_all(rig.path("tank/files")).unwrap();
    rig.reimport();
    let (used, allocated) = usage();
    assert_eq!(used, used_at_start);
    // The log of space changes is the one thing that may be longer than it was.
    assert!(allocated <= allocated_at_start + rig.pool_number("size") / 100, "{allocated}");
    rig.finish();
}

#[test]
fn on_a_mirror() {
    fill_fragment_crash_and_empty(Shape::MIRROR);
}

#[test]
fn on_parity() {
    fill_fragment_crash_and_empty(Shape::RAIDZ1);
}

#[test]
fn a_snapshot_that_holds_all_the_space_can_be_destroyed() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create tank/files");
    fs::write(rig.path("tank/files/held"), noise(0, 20 << 20)).unwrap();
    rig.run("snapshot tank/files@v1");
    fs::remove_file(rig.path("tank/files/held")).unwrap();
    fill(&rig, "large", 1 << 20);
    fill(&rig, "tiny", 5000);
    rig.run("destroy tank/files@v1");
    assert!(fill(&rig, "after", 1 << 20).len() >= 18);
    rig.run("destroy tank/files");
    fs::write(rig.path("tank/last"), noise(1, 30 << 20)).unwrap();
    rig.finish();
}

//! Names, listings, inode numbers and times.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileTimes};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirEntryExt, MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use cenote_tests::rig::{Rig, Shape, errno_of, walk};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

fn names_in(dir: &Path) -> impl Iterator<Item = OsString> + use<> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name())
}

#[test]
fn a_name_or_link_target_may_hold_any_bytes() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let dir = rig.path("tank");
    let bytes = || (1..=u8::MAX).filter(|&byte| byte != b'/');
    let mut names: BTreeSet<_> = bytes().map(|byte| OsString::from_vec(vec![byte; 255])).collect();
    names.extend(["e\u{301}", "\u{e9}", "case", "CASE", "...", " "].map(OsString::from));
    for name in &names {
        fs::write(dir.join(name), name.as_bytes()).unwrap();
    }
    let target = OsString::from_vec(bytes().cycle().take(4095).collect());
    symlink(&target, dir.join("link")).unwrap();
    assert_eq!(errno_of(fs::write(dir.join("n".repeat(256)), "")), Errno::NAMETOOLONG);
    rig.reimport();
    assert_eq!(fs::read_link(dir.join("link")).unwrap(), target);
    fs::remove_file(dir.join("link")).unwrap();
    assert_eq!(names_in(&dir).collect::<BTreeSet<_>>(), names);
    for name in &names {
        assert_eq!(OsStr::from_bytes(&fs::read(dir.join(name)).unwrap()), name);
    }
    rig.finish();
}

#[test]
fn the_rest_of_a_listing_does_not_undo_what_changed_since_it_began() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let file = |number: usize| rig.path(format!("tank/{number:04}"));
    (0..2000).for_each(|number| fs::write(file(number), "").unwrap());
    let (mut listing, mut seen) = (names_in(&rig.path("tank")), 0);
    // Each round ends in the part after the one that it began in.
    while listing.by_ref().take(100).count() == 100 && seen < 1500 {
        seen += 100;
        for number in seen..seen + 400 {
            File::options().write(true).open(file(number)).unwrap().set_len(seen as u64).unwrap();
        }
        listing.by_ref().take(200).for_each(drop);
        assert!((seen..seen + 400).all(|it| file(it).metadata().unwrap().len() == seen as u64));
        seen += 200;
    }
    assert!(seen >= 1500);
    drop(listing);
    rig.finish();
}

#[test]
fn rename_can_refuse_to_replace_or_exchange() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("cd tank; mkdir -p a b/dir; echo 1 > a/file; echo 2 > b/dir/inside; echo 3 > other");
    let rename = |from: &str, to: &str, flags| {
        renameat_with(CWD, rig.path("tank").join(from), CWD, rig.path("tank").join(to), flags)
    };
    assert_eq!(rename("other", "a/file", RenameFlags::NOREPLACE), Err(Errno::EXIST));
    assert_eq!(rename("other", "moved", RenameFlags::NOREPLACE), Ok(()));
    assert_eq!(rename("moved", "absent", RenameFlags::EXCHANGE), Err(Errno::NOENT));
    assert_eq!(rename("b", "b/dir", RenameFlags::EXCHANGE), Err(Errno::INVAL));
    assert_eq!(rename("moved", "absent", RenameFlags::WHITEOUT), Err(Errno::INVAL));
    assert_eq!(rename("a/file", "b/dir", RenameFlags::EXCHANGE), Ok(()));
    for _ in ["cached", "cold"] {
        let seen = rig.shell("cd tank; cat b/dir a/file/inside moved; stat -c %h a b");
        assert_eq!(seen, "1\n2\n3\n3\n2");
        let mut listing =
            rustix::fs::Dir::new(File::open(rig.path("tank/a/file")).unwrap()).unwrap();
        let parent = listing.find(|entry| entry.as_ref().unwrap().file_name() == c"..");
        assert_eq!(parent.unwrap().unwrap().ino(), fs::metadata(rig.path("tank/a")).unwrap().ino());
        drop(listing);
        rig.reimport();
    }
    rig.finish();
}

#[test]
fn a_listing_ends_and_shows_each_name_once_while_its_reader_adds_and_replaces_files() {
    const FILES: usize = 2000;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let dir = rig.path("tank");
    let mut unseen: BTreeSet<OsString> = (0..FILES).map(|index| index.to_string().into()).collect();
    unseen.iter().for_each(|name| fs::write(dir.join(name), "").unwrap());
    for (step, name) in names_in(&dir).enumerate() {
        assert!(unseen.remove(&name), "{name:?} is listed twice, or is newer than the listing");
        fs::write(dir.join(format!("{step}.out")), "").unwrap();
        // Half of these have been listed already, and half not yet.
        fs::write(dir.join("draft"), "").unwrap();
        fs::rename(dir.join("draft"), dir.join((FILES - 1 - step).to_string())).unwrap();
    }
    assert_eq!(unseen, BTreeSet::new());
    assert_eq!(names_in(&dir).count(), 2 * FILES);
    rig.finish();
}

/// openzfs/zfs#7401
#[test]
fn ten_thousand_files_copied_in_listing_order_are_all_listed() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("cd tank; mkdir from; (cd from; seq 10000 | xargs touch)");
    fs::create_dir(rig.path("tank/to")).unwrap();
    for name in names_in(&rig.path("tank/from")) {
        fs::copy(rig.path("tank/from").join(&name), rig.path("tank/to").join(&name)).unwrap();
    }
    rig.reimport();
    let copied = walk(&rig.path("tank/to"));
    assert_eq!(copied.len(), 10_000);
    assert!(copied == walk(&rig.path("tank/from")));
    rig.finish();
}

#[test]
fn inode_numbers_last_and_are_never_reused() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let number = |name: &str| fs::metadata(rig.path("tank").join(name)).unwrap().ino();
    rig.shell("cd tank; mkdir dir; touch file deleted");
    let before = ["dir", "file", "deleted"].map(number);
    rig.shell("cd tank; rm deleted; mv file dir/moved; ln dir/moved link");
    rig.reimport();
    fs::write(rig.path("tank/new"), "").unwrap();
    assert_eq!(["dir", "dir/moved", "link"].map(number), [before[0], before[1], before[1]]);
    assert!(!before.contains(&number("new")));
    let listed = fs::read_dir(rig.path("tank/dir")).unwrap().map(|entry| entry.unwrap().ino());
    assert_eq!(listed.collect::<Vec<_>>(), [before[1]]);
    rig.finish();
}

#[test]
fn times_keep_their_nanoseconds_before_1970_and_after_2038() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = rig.path("tank/file");
    let (early, late) =
        (UNIX_EPOCH - Duration::new(1 << 32, 1), UNIX_EPOCH + Duration::new(1 << 36, 999_999_999));
    let times = FileTimes::new().set_accessed(early).set_modified(late);
    File::create(&path).unwrap().set_times(times).unwrap();
    rig.reimport();
    let metadata = fs::metadata(&path).unwrap();
    assert_eq!((metadata.accessed().unwrap(), metadata.modified().unwrap()), (early, late));
    File::create(&path).unwrap();
    assert!(fs::metadata(&path).unwrap().modified().unwrap() < late, "O_TRUNC sets the time");
    rig.finish();
}

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::process::Uid;
use tempfile::tempdir;

use super::*;
use crate::io::{Backend, OpenProblem};

fn problem(paths: &[&Path], access: Access) -> OpenProblem {
    let error = open(paths, access).unwrap_err();
    assert!(error.to_string().contains(paths.last().unwrap().to_str().unwrap()), "{error}");
    error.problem
}

#[test]
fn an_image_is_private_allocated_and_never_overwritten() {
    let folder = tempdir().unwrap();
    let path = image(&folder, "a", 4 * MIB);
    assert!(matches!(create_image(&path, MIB).unwrap_err().problem, OpenProblem::Exists));
    let metadata = fs::metadata(&path).unwrap();
    assert_eq!((metadata.len(), metadata.mode() & 0o777), (4 * MIB, 0o600));
    assert!(metadata.blocks() * 512 >= 4 * MIB);
}

#[test]
fn an_image_that_cannot_be_made_leaves_nothing() {
    let folder = tempdir().unwrap();
    let _small = Mounted::new(&folder, "tmpfs -o size=1m");
    let failure = |name, size| create_image(&folder.path().join(name), size).unwrap_err().problem;
    assert!(matches!(failure("a", 2 * MIB), OpenProblem::NoRoom));
    assert!(matches!(failure("a", u64::MAX), OpenProblem::NoRoom));
    assert!(matches!(failure("absent/a", MIB), OpenProblem::MissingFolder));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn what_is_not_a_device_is_refused() {
    let folder = tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(matches!(problem(&[&pipe], Access::Peek), OpenProblem::Missing));
    shell(r#"mkfifo "$1""#, &pipe);
    for path in [&pipe, folder.path()] {
        assert!(matches!(problem(&[path], Access::Peek), OpenProblem::WrongKind));
    }
}

#[test]
fn control_characters_in_a_path_are_escaped() {
    let folder = tempdir().unwrap();
    let error = open(&[&folder.path().join("a\x1b[2J\n")], Access::Peek).unwrap_err();
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
}

#[test]
fn another_users_image_is_refused() {
    let folder = tempdir().unwrap();
    let path = image(&folder, "a", MIB);
    let as_nobody = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        problem(&[&path], Access::ReadWrite)
    });
    assert!(matches!(as_nobody.join().unwrap(), OpenProblem::Permission));
}

#[test]
fn a_device_named_twice_is_refused_under_any_name() {
    let folder = tempdir().unwrap();
    let (path, other) = (image(&folder, "a", MIB), image(&folder, "b", MIB));
    let [dotted, soft, hard, node] =
        ["./a", "soft", "hard", "node"].map(|name| folder.path().join(name));
    symlink(&path, &soft).unwrap();
    fs::hard_link(&path, &hard).unwrap();
    let device = loop_device(&path, Settings::default());
    let number = fs::metadata(device.path()).unwrap().rdev();
    rustix::fs::mknodat(
        rustix::fs::CWD,
        &node,
        rustix::fs::FileType::BlockDevice,
        0o600.into(),
        number,
    )
    .unwrap();
    for name in [&*path, device.path()] {
        for alias in [&*path, &dotted, &soft, &hard, device.path(), &node] {
            let found = problem(&[name, &other, alias], Access::ReadWrite);
            assert!(matches!(&found, OpenProblem::Repeated { first } if first == name), "{found}");
        }
    }
}

/// While `held` is open, `wanted` can be looked at but not locked; afterwards it can.
fn check_exclusion(held: &Path, holder: Access, wanted: &Path, access: Access) {
    let holder = open(&[held], holder).unwrap();
    assert!(matches!(problem(&[wanted], access), OpenProblem::Busy));
    let _peeking = open(&[wanted], Access::Peek).unwrap();
    drop(holder);
    open(&[wanted], access).unwrap();
}

#[test]
fn an_image_has_one_holder() {
    let folder = tempdir().unwrap();
    let path = image(&folder, "a", MIB);
    check_exclusion(&path, Access::ReadWrite, &path, Access::ReadOnly);
    check_exclusion(&path, Access::ReadOnly, &path, Access::ReadOnly);
}

#[test]
fn a_block_device_has_one_holder() {
    let folder = tempdir().unwrap();
    // With an offset the backing file is not locked, so only `O_EXCL` is at work.
    let settings = Settings { offset_bytes: 4096, ..Settings::default() };
    let device = loop_device(&image(&folder, "a", MIB), settings);
    check_exclusion(device.path(), Access::ReadOnly, device.path(), Access::ReadWrite);
}

#[test]
fn a_loop_device_and_its_file_have_one_holder() {
    let folder = tempdir().unwrap();
    let path = image(&folder, "a", MIB);
    let device = loop_device(&path, Settings::default());
    check_exclusion(device.path(), Access::ReadWrite, &path, Access::ReadWrite);
}

#[test]
fn a_read_only_block_device_opens_only_for_reading() {
    let folder = tempdir().unwrap();
    let backing = File::open(image(&folder, "a", 3 * MIB)).unwrap();
    let device = LoopDevice::attach(backing, Settings::default()).unwrap();
    assert!(matches!(problem(&[device.path()], Access::ReadWrite), OpenProblem::ReadOnly));
    assert_eq!(open(&[device.path()], Access::ReadOnly).unwrap().devices()[0].size_bytes, 3 * MIB);
}

//! One workload against the model, the engine and a real mount, which shows that the front end
//! adds no semantics of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use cenote_engine::{Allocate, Error, FileKind, ObjectId, RenameMode};
use cenote_tests::model::{Node, Operation, Tree};
use cenote_tests::rig::{self, Rig};
use cenote_tests::simulation::{Generator, Plan, perform, read_tree};
use fastrand::Rng;
use rustix::fs::{self as system, AtFlags, FallocateFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::bench::*;

/// An open handle for each file of the model.
struct Mount(BTreeMap<ObjectId, File>);

/// The kernel answers the rest itself, or lets the caller's identity decide.
fn reaches_the_front_end(operation: &Operation, refusals: &[Error]) -> bool {
    let is_small = |end: u64| end < 1 << 20;
    match operation {
        Operation::Create { file, named, .. } => {
            *named && matches!(file.kind, FileKind::File | FileKind::Directory)
        }
        Operation::Unlink(_) | Operation::RemoveDir(_) | Operation::Rename { .. } => true,
        Operation::Link { .. } => true,
        _ if !refusals.is_empty() => false,
        Operation::Write { offset, .. } => is_small(*offset),
        Operation::Allocate { range, .. } => is_small(range.end),
        Operation::SetAttributes { changes, .. } => changes.size.is_some_and(is_small),
        _ => false,
    }
}

impl Mount {
    /// `None` if the operation names a file that has no handle, or links one that has no name.
    fn perform(&self, operation: &Operation) -> Option<Result<Option<File>, Errno>> {
        let handle = |id| self.0.get(id);
        let done = match operation {
            Operation::Create { at, file, .. } => {
                let (dir, name) = (handle(&at.dir)?, &at.name);
                let opened = if file.kind == FileKind::File {
                    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
                    system::openat(dir, name, flags, Mode::RWXU)
                } else {
                    system::mkdirat(dir, name, Mode::RWXU)
                        .and_then(|()| system::openat(dir, name, OFlags::DIRECTORY, Mode::empty()))
                };
                return Some(opened.map(|handle| Some(handle.into())));
            }
            Operation::Link { id, at } => {
                let named = handle(id).filter(|file| file.metadata().unwrap().nlink() > 0)?;
                let follow = AtFlags::SYMLINK_FOLLOW;
                system::linkat(system::CWD, path_of(named), handle(&at.dir)?, &at.name, follow)
            }
            Operation::Unlink(at) => system::unlinkat(handle(&at.dir)?, &at.name, AtFlags::empty()),
            Operation::RemoveDir(at) => {
                system::unlinkat(handle(&at.dir)?, &at.name, AtFlags::REMOVEDIR)
            }
            Operation::Rename { from, to, mode } => {
                let flags = match mode {
                    RenameMode::Replace => RenameFlags::empty(),
                    RenameMode::NoReplace => RenameFlags::NOREPLACE,
                    RenameMode::Exchange => RenameFlags::EXCHANGE,
                };
                let (from_dir, to_dir) = (handle(&from.dir)?, handle(&to.dir)?);
                system::renameat_with(from_dir, &from.name, to_dir, &to.name, flags)
            }
            Operation::Write { id, offset, data, .. } => {
                handle(id)?.write_all_at(&data.0, *offset).unwrap();
                Ok(())
            }
            Operation::SetAttributes { id, changes } => {
                system::ftruncate(handle(id)?, changes.size?)
            }
            Operation::Allocate { id, range, mode, .. } => {
                let flags = match mode {
                    Allocate::Space { keep_size: false } => FallocateFlags::empty(),
                    Allocate::Space { keep_size: true } => FallocateFlags::KEEP_SIZE,
                    Allocate::Zeros { keep_size: false } => FallocateFlags::ZERO_RANGE,
                    Allocate::Zeros { .. } => {
                        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE
                    }
                };
                system::fallocate(handle(id)?, flags, range.start, range.end - range.start)
            }
            _ => return None,
        };
        Some(done.map(|()| None))
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn errno(error: &Error) -> Errno {
    match error {
        Error::NotFound => Errno::NOENT,
        Error::Exists => Errno::EXIST,
        Error::NotDirectory => Errno::NOTDIR,
        Error::IsDirectory => Errno::ISDIR,
        Error::NotEmpty => Errno::NOTEMPTY,
        Error::NameTooLong => Errno::NAMETOOLONG,
        Error::NotPermitted => Errno::PERM,
        _ => Errno::INVAL,
    }
}

fn assert_matches(tree: &Tree, node: &Node, path: &std::path::Path) {
    assert_eq!(fs::metadata(path).unwrap().nlink(), u64::from(node.attributes.links), "{path:?}");
    if !node.is_directory() {
        return assert!(fs::read(path).unwrap() == node.read(0, usize::MAX), "{path:?} differs");
    }
    let found = fs::read_dir(path).unwrap().map(|entry| entry.unwrap());
    let found =
        BTreeMap::from_iter(found.map(|entry| (entry.file_name().into_vec(), entry.path())));
    assert!(found.keys().eq(node.entries.keys()), "{path:?} lists other names");
    for (name, id) in &node.entries {
        assert_matches(tree, &tree.nodes[id], &found[name]);
    }
}

#[test]
fn one_workload_gives_the_same_results_on_the_model_the_engine_and_a_mount() {
    let rig = Rig::with_pool(rig::Shape::MIRROR, "256M");
    let bench = Bench::with(0, MIRROR, 64 * MIB, small_limits());
    let mut tree = read_tree(&bench.files).unwrap();
    let mut mount = Mount([(ROOT, File::open(rig.path("tank")).unwrap())].into());
    let mut random = Rng::with_seed(0);
    let plan = Plan { files: 100, record_bytes: 64 * KIB, ..Plan::draw(&mut random) };
    let (mut generator, mut succeeded, mut refused) = (Generator::new(random, &plan), 0, 0);
    for _ in 0..scaled(3000) {
        let operation = generator.operation(&tree);
        let refusals = tree.refusals(&operation);
        let eligible = reaches_the_front_end(&operation, &refusals);
        let Some(mounted) = eligible.then(|| mount.perform(&operation)).flatten() else { continue };
        match (perform(&bench.files, &operation), mounted) {
            (Ok(reply), Ok(handle)) if refusals.is_empty() => {
                let id = reply.map(|attributes| attributes.id);
                tree.apply(&operation, bench.env.clock.now(), id);
                mount.0.extend(id.zip(handle));
                succeeded += 1;
            }
            (Err(error), Err(number))
                if refusals.contains(&error) && refusals.iter().any(|it| errno(it) == number) =>
            {
                refused += 1;
            }
            results => panic!("{operation:?} gave {results:?}; the model says {refusals:?}"),
        }
    }
    assert!(succeeded > 500 && refused > 50);
    assert_eq!(tree.difference(&read_tree(&bench.files).unwrap()), None);
    drop(mount);
    rig.reimport();
    assert_matches(&tree, &tree.nodes[&ROOT], &rig.path("tank"));
    rig.finish();
    bench.check();
}

//! Sparse files, `fallocate` and `statfs`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;

use cenote_tests::rig::{Rig, Shape, beside, map_file, noise, sparse_file};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek, statvfs};
use rustix::io::Errno;

const MIB: u64 = 1 << 20;
const TIB: u64 = 1 << 40;

/// The ranges that `SEEK_DATA` and `SEEK_HOLE` call data.
fn extents(file: &File) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    loop {
        match seek(file, SeekFrom::Data(found.last().map_or(0, |&(_, end)| end))) {
            Ok(start) => found.push((start, seek(file, SeekFrom::Hole(start)).unwrap())),
            Err(Errno::NXIO) => return found,
            Err(error) => panic!("SEEK_DATA: {error}"),
        }
    }
}

fn read_at(file: &File, offset: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

/// The file as a sparse-aware copy would see it.
fn read_extents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    for (start, end) in extents(file) {
        file.read_exact_at(&mut bytes[start as usize..end as usize], start).unwrap();
    }
    bytes
}

#[test]
fn a_sparse_file_of_terabytes_is_stored_sought_and_copied_by_its_data() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let written = [(0, MIB), (TIB, TIB + MIB), (3 * TIB, 3 * TIB + MIB)];
    let file = sparse_file(&rig.path("tank/sparse"), 4 * TIB);
    for (start, _) in written {
        file.write_all_at(&noise(start, MIB as usize), start).unwrap();
    }
    assert_eq!(extents(&file), written);
    assert_eq!(seek(&file, SeekFrom::Hole(4 * TIB)), Err(Errno::NXIO));
    drop(file);
    rig.reimport();
    rig.shell("cp tank/sparse tank/copy");
    for name in ["tank/sparse", "tank/copy"] {
        let file = File::open(rig.path(name)).unwrap();
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.blocks() * 512), (4 * TIB, 3 * MIB));
        for (start, end) in written {
            assert!(read_at(&file, start, MIB) == noise(start, MIB as usize));
            assert!(read_at(&file, end, 16 * MIB) == vec![0; 16 * MIB as usize]);
        }
    }
    rig.finish();
}

#[test]
fn fallocate_grows_punches_and_zeroes() {
    const KEEP: FallocateFlags = FallocateFlags::KEEP_SIZE;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = rig.path("tank/file");
    let mut expected = noise(1, 6 * MIB as usize);
    let file = sparse_file(&path, 0);
    file.write_all_at(&expected, 0).unwrap();
    for (flags, start, end) in [
        (FallocateFlags::empty(), 10, 7 * MIB),
        (KEEP, 0, 9 * MIB),
        (FallocateFlags::PUNCH_HOLE | KEEP, MIB - 5, 3 * MIB + 7),
        (FallocateFlags::ZERO_RANGE, 4 * MIB + 1, 4 * MIB + 9),
        (FallocateFlags::ZERO_RANGE | KEEP, 6 * MIB - 3, 10 * MIB),
        (FallocateFlags::ZERO_RANGE, 6 * MIB - 9, 8 * MIB),
    ] {
        fallocate(&file, flags, start, end - start).unwrap();
        if !flags.contains(KEEP) {
            expected.resize(expected.len().max(end as usize), 0);
        }
        if !(flags - KEEP).is_empty() {
            expected.iter_mut().take(end as usize).skip(start as usize).for_each(|byte| *byte = 0);
        }
        assert!(fs::read(&path).unwrap() == expected, "{flags:?}");
    }
    assert_eq!(fallocate(&file, FallocateFlags::empty(), 0, TIB), Err(Errno::NOSPC));
    assert_eq!(fallocate(&file, FallocateFlags::COLLAPSE_RANGE, 0, MIB), Err(Errno::OPNOTSUPP));
    drop(file);
    rig.reimport();
    assert_eq!(extents(&File::open(&path).unwrap()), [(0, MIB), (3 * MIB, 6 * MIB)]);
    assert!(fs::read(&path).unwrap() == expected);
    rig.finish();
}

/// openzfs/zfs#11900, with every way in which a cached page comes to lie in a hole.
#[test]
fn a_store_through_a_mapping_is_never_in_a_hole() {
    const AT: u64 = 40 * MIB;
    const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);
    fn write_one_byte(file: &File) {
        file.write_all_at(&[1], AT + 1).unwrap();
        assert_eq!(read_at(file, AT + 1, 1), [1]);
    }
    type Preparation = fn(&File);
    let preparations: [(&str, Preparation); 5] = [
        ("extended", |_| ()),
        ("zeros written", |file| file.write_all_at(&vec![0; MIB as usize], AT).unwrap()),
        ("overwritten", |file| {
            write_one_byte(file);
            file.write_all_at(&[0], AT + 1).unwrap();
        }),
        ("punched", |file| {
            write_one_byte(file);
            fallocate(file, PUNCH, AT + 1, MIB).unwrap();
        }),
        ("truncated", |file| {
            write_one_byte(file);
            file.set_len(AT + 1).and_then(|()| file.set_len(2 * AT)).unwrap();
        }),
    ];
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    for (name, prepare) in preparations {
        let file = sparse_file(&rig.path("tank").join(name), 2 * AT);
        prepare(&file);
        rig.run("pool sync tank");
        let mut mapping = map_file(&file, true);
        mapping[AT as usize] = 7;
        let found = extents(&file);
        assert!(found.iter().any(|&(start, end)| start <= AT && AT < end), "{name}: {found:?}");
        assert!(found[0].0 > 0, "{name}: what was never touched is still a hole");
    }
    rig.finish();
}

/// openzfs/zfs#15526
#[test]
fn copies_made_by_seeking_are_whole_while_commits_run() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let copy_many = |worker: u64| {
        for round in 0..40 {
            let seed = 100 * worker + round;
            let original = noise(seed, 1 + (seed * 997 % 150_000) as usize);
            let mut bytes = original.clone();
            for generation in 0..3 {
                let path = rig.path(format!("tank/{worker}.{generation}"));
                fs::write(&path, &bytes).unwrap();
                bytes = read_extents(&File::open(&path).unwrap());
                assert!(bytes == original, "worker {worker}, round {round}");
            }
        }
    };
    let top = File::open(rig.path("tank")).unwrap();
    let commit = || rustix::fs::syncfs(&top).unwrap();
    beside(commit, || {
        thread::scope(|scope| (0..16).for_each(|index| _ = scope.spawn(move || copy_many(index))));
    });
    drop(top);
    rig.finish();
}

#[test]
fn statfs_follows_what_is_stored() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let measure = || {
        rig.run("pool sync tank");
        let usage = statvfs(rig.path("tank")).unwrap();
        assert_eq!((usage.f_namemax, usage.f_bsize), (255, 4096));
        let bytes = |blocks| blocks * usage.f_frsize;
        (
            bytes(usage.f_blocks - usage.f_bfree),
            bytes(usage.f_bavail),
            usage.f_files - usage.f_ffree,
        )
    };
    let (used, available, files) = measure();
    assert!((128 * MIB..256 * MIB).contains(&available), "a mirror holds one device's worth");
    fs::write(rig.path("tank/file"), noise(1, 32 * MIB as usize)).unwrap();
    let after = measure();
    for change in [after.0 - used, available - after.1] {
        assert!((31 * MIB..34 * MIB).contains(&change), "{change}");
    }
    assert_eq!(after.2, files + 1);
    rig.finish();
}

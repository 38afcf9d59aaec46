//! Block cloning through `copy_file_range`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cenote_tests::rig::{map_file, sparse_file};
use rustix::fs::SeekFrom;

use super::*;

pub fn copy_range(from: &File, from_offset: usize, to: &File, to_offset: usize, len: usize) {
    let (mut source, mut target) = (from_offset as u64, to_offset as u64);
    while let left @ 1.. = to_offset + len - target as usize {
        let copied =
            rustix::fs::copy_file_range(from, Some(&mut source), to, Some(&mut target), left);
        assert_ne!(copied.unwrap(), 0);
    }
}

#[test]
fn cp_moves_no_data_and_takes_no_space() {
    let rig = one_pool();
    let len = 64 * MIB + 12_345;
    write_noise(&rig, "tank/data/checkpoint", 1, len);
    rig.reimport();
    let (space, (read, written)) = (settled_bytes(&rig), rig.device_bytes());
    rig.shell("for n in 1 2; do cp tank/data/checkpoint tank/data/copy$n; done");
    assert!(settled_bytes(&rig) < space + 2 * MIB);
    let after = rig.device_bytes();
    assert!(after.0 - read + after.1 - written < 8 * MIB as u64, "{after:?}");

    rig.shell("printf changed | dd of=tank/data/copy1 conv=notrunc; rm tank/data/checkpoint");
    rig.reimport();
    let mut expected = noise(1, len);
    assert!(fs::read(rig.path("tank/data/copy2")).unwrap() == expected);
    expected[..7].copy_from_slice(b"changed");
    assert!(fs::read(rig.path("tank/data/copy1")).unwrap() == expected);
    rig.shell("cp tank/data/copy1 tank/elsewhere; cmp tank/data/copy1 tank/elsewhere");
    rig.shell("rm tank/data/copy? tank/elsewhere");
    rig.reimport();
    assert!(settled_bytes(&rig) < 4 * MIB);
    rig.finish();
}

/// openzfs/zfs#15728
#[test]
fn a_copy_has_changes_that_were_not_yet_committed() {
    let rig = one_pool();
    let mut expected = noise(1, 8 * MIB);
    let file = sparse_file(&rig.path("tank/data/file"), 0);
    file.write_all_at(&expected, 0).unwrap();
    file.sync_all().unwrap();
    let mut mapped = map_file(&file, true);
    for round in 0..4 {
        let (end, middle) = (8 * MIB - 5000, round * MIB + 77);
        expected[end..].copy_from_slice(&noise(round as u64, 5000));
        file.write_all_at(&expected[end..], end as u64).unwrap();
        (mapped[middle], expected[middle]) = (!expected[middle], !expected[middle]);
        let path = rig.path(format!("tank/data/copy{round}"));
        copy_range(&file, 0, &sparse_file(&path, 0), 0, 8 * MIB);
        assert!(fs::read(path).unwrap() == expected, "round {round}");
    }
    drop((mapped, file));
    rig.reimport();
    assert!(fs::read(rig.path("tank/data/copy3")).unwrap() == expected);
    rig.finish();
}

#[test]
fn the_targets_cached_and_mapped_pages_show_the_copy_and_keep_their_other_stores() {
    let rig = one_pool();
    let mut source_bytes = vec![0; 8 * RECORD];
    source_bytes[..4 * RECORD].copy_from_slice(&noise(1, 4 * RECORD));
    fs::write(rig.path("tank/data/source"), &source_bytes).unwrap();
    let source = File::open(rig.path("tank/data/source")).unwrap();
    let mut expected = noise(2, 16 * RECORD);
    let target = sparse_file(&rig.path("tank/data/target"), 0);
    target.write_all_at(&expected, 0).unwrap();
    let mut mapped = map_file(&target, true);
    let cases = [(0, RECORD, 2 * RECORD), (100, 4 * KIB, RECORD), (0, 5 * RECORD + 9, 5000)];
    for (from, to, len) in cases.into_iter().chain([(4 * RECORD, 8 * RECORD, 4 * RECORD)]) {
        for at in [to - 1, to, to + len - 1, to + len] {
            (mapped[at], expected[at]) = (7, 7);
        }
        copy_range(&source, from, &target, to, len);
        expected[to..to + len].copy_from_slice(&source_bytes[from..from + len]);
        assert!(mapped[..] == expected, "{from} to {to}");
    }
    // The copy left a hole there, which a store must end at once.
    (mapped[9 * RECORD], expected[9 * RECORD]) = (1, 1);
    assert!(
        rustix::fs::seek(&target, SeekFrom::Data(8 * RECORD as u64)).unwrap() <= 9 * RECORD as u64
    );
    drop((mapped, target, source));
    rig.reimport();
    assert!(fs::read(rig.path("tank/data/target")).unwrap() == expected);
    rig.finish();
}

#[test]
fn a_range_beyond_32_bits_is_copied_whole() {
    const LEN: usize = (4 << 30) + RECORD;
    let rig = one_pool();
    let source = sparse_file(&rig.path("tank/data/source"), 0);
    source.write_all_at(b"end", LEN as u64 - 3).unwrap();
    let (target, mut end) = (sparse_file(&rig.path("tank/data/target"), 0), [0; 3]);
    copy_range(&source, 0, &target, 0, LEN);
    target.read_exact_at(&mut end, LEN as u64 - 3).unwrap();
    assert_eq!((&end, target.metadata().unwrap().len()), (b"end", LEN as u64));
    drop((source, target));
    rig.finish();
}

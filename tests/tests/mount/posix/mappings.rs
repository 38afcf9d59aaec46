//! `mmap`.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::thread;

use cenote_tests::rig::{Rig, Shape, map_file, noise, open_with, sparse_file};
use rustix::fs::OFlags;

/// safetensors/safetensors#195
#[test]
fn private_and_shared_mappings_agree_with_reads_and_writes() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let mut expected = noise(1, 300_001);
    fs::write(rig.path("tank/reopened"), &expected).unwrap();
    let reopened = open_with(&rig.path("tank/reopened"), OFlags::RDWR);
    let created = sparse_file(&rig.path("tank/created"), 0);
    created.write_all_at(&expected, 0).unwrap();
    (expected[5], expected[150_000], expected[300_000]) = (!expected[5], 2, !expected[300_000]);
    for file in [reopened, created] {
        let mut private = map_file(&file, false);
        private[9000] ^= 0xff;
        let mut shared = map_file(&file, true);
        shared[5] ^= 0xff;
        shared.flush().unwrap();
        file.write_all_at(&[2], 150_000).unwrap();
        // This one reaches the daemon only when the mapping ends.
        shared[300_000] ^= 0xff;
        let mut read = vec![0; expected.len()];
        file.read_exact_at(&mut read, 0).unwrap();
        assert!(read == expected && *shared == *expected);
        assert_eq!(private[9000], !expected[9000]);
    }
    rig.reimport();
    for name in ["tank/reopened", "tank/created"] {
        assert!(fs::read(rig.path(name)).unwrap() == expected, "{name}");
    }
    rig.finish();
}

/// huggingface/transformers#45547
#[test]
fn many_threads_fault_cold_files_while_stats_are_answered() {
    const FILE_BYTES: usize = 16 << 20;
    const THREADS: usize = 64;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = |index| rig.path(format!("tank/shard{index}"));
    let shards = [0, 1, 2, 3].map(|index| noise(index, FILE_BYTES));
    for (index, shard) in shards.iter().enumerate() {
        fs::write(path(index), shard).unwrap();
    }
    rig.reimport();
    let mappings =
        [0, 1, 2, 3].map(|index| map_file(&open_with(&path(index), OFlags::RDWR), false));
    let start = Barrier::new(THREADS + 1);
    thread::scope(|scope| {
        for index in 0..THREADS {
            let (mapping, shard, start) = (&mappings[index % 4], &shards[index % 4], &start);
            let share = FILE_BYTES / (THREADS / 4);
            let part = index / 4 * share..(index / 4 + 1) * share;
            scope.spawn(move || {
                start.wait();
                assert!(mapping[part.clone()] == shard[part]);
            });
        }
        start.wait();
        // Each name is new to the kernel, so each stat needs the daemon.
        let script = "for name in $(seq 500); do [ ! -e tank/$name ]; done; stat -c %s tank/shard0";
        assert_eq!(rig.shell(script), FILE_BYTES.to_string());
    });
    drop(mappings);
    rig.finish();
}

//! Cost follows the change and not the dataset, shown by the bytes that reach the disks.

use cenote_engine::{FileChange, check};

use super::*;

const FILE_BYTES: usize = 400;

/// [`WORK`] has the snapshot and the bookmark `old`, then ten files are rewritten for `new`.
fn ten_changed_among(files: u64) -> Bench {
    let bench = Bench::working(128 * MIB);
    let work = bench.open(WORK);
    let put = |file: u64| work.put(&file.to_string(), &noise(file, FILE_BYTES)).unwrap();
    let ids = Vec::from_iter((0..files).map(put));
    bench.snapshot("tank/work@old");
    bench.engine.bookmark("tank/work@old", "tank/work#old").unwrap();
    for &id in ids.iter().step_by(ids.len() / 10) {
        work.store(id, 0, &noise(!id.0, FILE_BYTES)).unwrap();
    }
    bench.snapshot("tank/work@new");
    bench
}

/// The bytes that `work` reads and writes in a copy of the pool with nothing cached.
fn cold(bench: &Bench, work: impl FnOnce(&Bench)) -> u64 {
    let copy = bench.import(bench.disks.fork()).unwrap();
    let (read, written) = copy.traffic(|| work(&copy));
    read + written
}

#[test]
fn diff_send_receive_clone_and_rollback_cost_the_change_and_not_the_dataset() {
    let costs = |files| {
        let (bench, mut stream) = (ten_changed_among(files), Vec::new());
        bench.accept("tank/copy", &bench.send("tank/work@old", &SendOptions::default()));
        let diff = |bench: &Bench, to| {
            let found = bench.engine.diff("tank/work@old", to).unwrap();
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|at| at.change)),
                vec![FileChange::Modified; 10]
            );
        };
        let mut send = |from| cold(&bench, |at| stream = at.send("tank/work@new", &since(from)));
        let sends = [send("tank/work#old"), send("tank/work@old")];
        assert!(stream.len() < 20 * FILE_BYTES, "a stream of {} bytes", stream.len());
        let later = names(&["tank/work@new"]);
        let costs = [
            ("send from a bookmark", sends[0]),
            ("send", sends[1]),
            ("diff", cold(&bench, |at| diff(at, "tank/work@new"))),
            ("diff with the present", cold(&bench, |at| diff(at, WORK))),
            ("receive", cold(&bench, |at| at.accept("tank/copy", &stream))),
            (
                "clone",
                cold(&bench, |at| at.engine.clone_snapshot(&later[0], "tank/clone", &[]).unwrap()),
            ),
            (
                "rollback",
                cold(&bench, |at| {
                    at.engine.rollback("tank/work@old", &later).unwrap();
                    at.engine.sync().unwrap();
                }),
            ),
        ];
        (costs, bench.engine.dataset(WORK).unwrap().referenced_bytes)
    };
    let ((small, _), (large, dataset_bytes)) = (costs(2_000), costs(40_000));
    println!("among 2,000: {small:?}\namong 40,000, in {dataset_bytes} bytes: {large:?}");
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        // The larger tree is a level higher, and its changes share fewer nodes.
        assert!(small > 0 && large < 3 * small, "{what}: {small} bytes, then {large}");
        assert!(large < dataset_bytes / 20, "{what}: {large} bytes of {dataset_bytes}");
    }
}

#[test]
fn check_reads_what_snapshots_and_clones_share_once() {
    let bench = ten_changed_among(5_000);
    let read_by_check = || {
        let disks = bench.disks.fork();
        let report = check(disks.clone(), bench.env.clone(), &mut |_, _| {}).unwrap();
        assert_eq!(report.problems, [""; 0]);
        disks.counters()[Count::BytesRead]
    };
    let few = read_by_check();
    for round in 0..50 {
        bench.open(WORK).put(&format!("new{round}"), b"small").unwrap();
        bench.snapshot(&format!("{WORK}@{round}"));
        bench
            .engine
            .clone_snapshot(&format!("{WORK}@{round}"), &format!("tank/{round}"), &[])
            .unwrap();
    }
    let many = read_by_check();
    assert!(many < 2 * few, "{few} bytes with 4 datasets, and {many} with 104");
}

#[test]
fn a_cloned_file_and_its_hash_touch_only_metadata() {
    let (bench, content) = (Bench::working(32 * MIB), noise(0, 8 * MIB + 100));
    let (original, len) = (bench.open(WORK).make("original").unwrap(), content.len() as u64);
    for (index, piece) in content.chunks(256 * KIB).enumerate() {
        bench.open(WORK).store(original, index * 256 * KIB, piece).unwrap();
    }
    bench.engine.sync().unwrap();
    let bytes = cold(&bench, |bench| {
        let (work, before) = (bench.open(WORK), bench.engine.status().pool.raw_allocated_bytes);
        let clone = work.make("clone").unwrap();
        assert_eq!(work.copy_range(original, 0, clone, 0, len, false), Ok(len));
        bench.engine.sync().unwrap();
        assert!(bench.engine.status().pool.raw_allocated_bytes - before < len / 20);
        assert_eq!(work.hash(clone).unwrap(), *blake3::hash(&content).as_bytes());
    });
    assert!(bytes < len / 5, "{bytes} bytes for a file of {len}");
}

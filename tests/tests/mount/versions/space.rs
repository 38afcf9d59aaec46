//! Quotas, reservations, compression, and the figures that report them.

use std::fs::{self, File};
use std::io::Write;

use cenote_tests::rig::errno_of;
use rustix::io::Errno;

use super::*;

/// Writes until refused, and returns the error and the size reached.
fn fill(rig: &Rig, path: &str) -> (Errno, usize) {
    let (mut file, piece) = (File::create(rig.path(path)).unwrap(), noise(1, RECORD));
    let errno = errno_of((0..).try_for_each(|_| file.write_all(&piece)));
    file.sync_all().unwrap();
    (errno, file.metadata().unwrap().len() as usize)
}

#[test]
fn a_quota_counts_snapshots_and_descendants_and_a_refquota_does_not() {
    let rig = one_pool();
    rig.run("create -o refquota=8M tank/data/inner");
    rig.run("set quota=12M tank/data");
    let limits = rig.run("get -Ho value,source quota,refquota tank/data/inner");
    assert_eq!(limits, "none\tdefault\n8M\tlocal");
    assert!(
        rig.shell("df --output=size -B1 tank/data/inner | tail -1")
            .trim()
            .parse::<usize>()
            .unwrap()
            <= 8 * MIB
    );

    let (errno, first) = fill(&rig, "tank/data/inner/file");
    assert!(errno == Errno::DQUOT && (6 * MIB..=8 * MIB).contains(&first), "{errno} at {first}");
    rig.run("snapshot tank/data/inner@full");
    fs::remove_file(rig.path("tank/data/inner/file")).unwrap();
    let (errno, second) = fill(&rig, "tank/data/inner/file");
    assert!(errno == Errno::DQUOT && (10 * MIB..=12 * MIB).contains(&(first + second)), "{second}");
    assert!(bytes(&rig, "used", "tank/data") <= 12 * MIB);
    assert!(rig.fail("set quota=1M tank/data").contains("less than current used"));
    assert!(failing(&rig, "cp tank/data/inner/file tank/data/inner/copy").contains("quota"));
    write_noise(&rig, "tank/elsewhere", 2, 16 * MIB);

    fs::remove_file(rig.path("tank/data/inner/file")).unwrap();
    write_noise(&rig, "tank/data/inner/straight-after-rm", 3, 2 * MIB);
    rig.run("set quota=none tank/data");
    write_noise(&rig, "tank/data/free", 4, 16 * MIB);
    rig.finish();
}

#[test]
fn reserved_space_survives_a_neighbour_that_fills_the_pool() {
    let rig = one_pool();
    let available = bytes(&rig, "available", "tank");
    rig.run("set reservation=32M tank/data");
    assert!(bytes(&rig, "available", "tank") < available - 31 * MIB);
    assert!(rig.fail("set reservation=1T tank/data").contains("greater than available space"));
    assert_eq!(fill(&rig, "tank/greedy").0, Errno::NOSPC);
    write_noise(&rig, "tank/data/checkpoint", 2, 28 * MIB);
    rig.finish();
}

#[test]
fn the_figures_add_up_at_every_compression() {
    let rig = one_pool();
    let text: String = (0..200_000).map(|line| format!("{line},cat,train\n")).collect();
    let stored = ["off", "lz4", "zstd-fast", "zstd", "zstd-12"].map(|level| {
        let name = format!("tank/data/{level}");
        rig.run(&format!("create -o compression={level} {name}"));
        fs::write(rig.path(&name).join("labels"), &text).unwrap();
        rig.run(&format!("snapshot {name}@v1"));
        let [used, logical] = ["used", "logicalused"].map(|figure| bytes(&rig, figure, &name));
        assert!((text.len()..text.len() + RECORD).contains(&logical), "{name}: {logical}");
        let ratio: f64 = rig.property("compressratio", &name).parse().unwrap();
        assert!((ratio - logical as f64 / used as f64).abs() < 0.02, "{name}: {ratio}");
        used
    });
    assert!(
        stored[0] > text.len() && stored[1] < stored[0] / 2 && stored[3] < stored[1],
        "{stored:?}"
    );
    rig.reimport();
    rig.shell("for copy in tank/data/*/labels; do cmp tank/data/off/labels $copy; done");

    assert_eq!(bytes(&rig, "written", "tank/data/off"), 0);
    write_noise(&rig, "tank/data/off/labels", 1, MIB);
    rig.run("pool sync");
    assert!((MIB..MIB + RECORD).contains(&bytes(&rig, "written", "tank/data/off")));
    assert!(bytes(&rig, "used", "tank/data/off@v1") >= text.len());
    for name in ["tank", "tank/data", "tank/data/off"] {
        let parts = ["usedds", "usedsnap", "usedchild", "usedrefreserv"];
        let sum: usize = parts.iter().map(|part| bytes(&rig, part, name)).sum();
        assert_eq!(sum, bytes(&rig, "used", name), "{name}");
    }
    let json: serde_json::Value =
        serde_json::from_str(&rig.run("get -jp all tank/data/off@v1")).unwrap();
    let snapshot = &json["datasets"]["tank/data/off@v1"];
    assert_eq!(snapshot["type"], "SNAPSHOT");
    assert_eq!(snapshot["properties"]["guid"]["value"], rig.property("guid", "tank/data/off@v1"));
    assert!(snapshot["properties"]["quota"].is_null());
    rig.finish();
}

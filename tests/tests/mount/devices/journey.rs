//! One pool goes through every shape, under snapshots and fsx.

use std::fs;

use cenote_tests::rig::{Rig, Shape, assert_same_tree, beside, copy_tree, noise};

use super::{config, samples, with_only};
use crate::posix::run_fsx;

/// A command, the group it leaves, that group's devices, and how many of them it can lose.
const STEPS: [(&str, &str, &[usize], u32); 5] = [
    ("pool scrub -w tank", "mirror-0", &[0, 1], 1),
    ("pool reshape -w --size 96M tank mirror-0 raidz1 devices/2.img", "raidz1-0", &[0, 1, 2], 1),
    ("pool attach -w --size 96M tank raidz1-0 devices/3.img", "raidz1-0", &[0, 1, 2, 3], 1),
    (
        "pool reshape -w --size 96M tank raidz1-0 raidz2 devices/4.img",
        "raidz2-0",
        &[0, 1, 2, 3, 4],
        2,
    ),
    ("pool remove -w tank 1.img", "raidz2-0", &[0, 2, 3, 4], 2),
];

/// Every way to lose `losses` of the devices, as those that are left.
fn survivors(devices: &[usize], losses: u32) -> impl Iterator<Item = Vec<usize>> {
    let lost = (0..1u32 << devices.len()).filter(move |lost| lost.count_ones() == losses);
    lost.map(|lost| {
        (0..devices.len()).filter(|at| lost >> at & 1 == 0).map(|at| devices[at]).collect()
    })
}

#[test]
fn mirror_to_raidz1_to_wider_to_raidz2_to_one_device_fewer() {
    let rig = Rig::with_pool(Shape::MIRROR, "96M");
    rig.run("create tank/data");
    for (name, bytes) in samples(0) {
        fs::write(rig.path(name.replace("tank", "tank/data")), bytes).unwrap();
    }
    let fingerprint = |what: String| {
        rig.run(&format!("fingerprint {what}")).split(' ').next().unwrap().to_owned()
    };
    let (mut fingerprints, mut fsx_seeds) = (Vec::new(), 1..);
    for (step, (command, group, devices, losses)) in STEPS.into_iter().enumerate() {
        // Some records now live in snapshots alone, between others that have died.
        fs::write(rig.path(format!("tank/data/0.{}", 1 + step)), noise(step as u64, 700_000))
            .unwrap();
        fs::remove_file(rig.path(format!("tank/data/0.{}", 20 + step))).unwrap();
        rig.run(&format!("snapshot -r tank@{step}"));
        copy_tree(&rig.path("tank/data"), &rig.path(format!("expected-{step}")));
        fingerprints.push(fingerprint(format!("./expected-{step}")));
        if command.contains("remove") {
            rig.export();
            fs::remove_file(rig.image(1)).unwrap();
            rig.import();
        }

        beside(|| run_fsx(&rig, fsx_seeds.next().unwrap(), 300), || drop(rig.run(command)));
        let members: String = devices.iter().map(|index| format!(" {index}.img ONLINE")).collect();
        assert_eq!(config(&rig), format!("{group} ONLINE{members}"));
        let exercised = fs::read(rig.path("tank/file")).unwrap();
        rig.finish();

        for left in survivors(devices, losses) {
            with_only(&rig, &left, || {
                assert!(fs::read(rig.path("tank/file")).unwrap() == exercised, "{left:?}");
                for (taken, expected) in fingerprints.iter().enumerate() {
                    assert_eq!(&fingerprint(format!("tank/data@{taken}")), expected, "{left:?}");
                    // A fingerprint comes from metadata, so the bytes are compared as well.
                    rig.run(&format!("mount tank/data@{taken} view-{taken}"));
                    let [expected, view] =
                        ["expected", "view"].map(|dir| rig.path(format!("{dir}-{taken}")));
                    assert_same_tree(&expected, &view);
                }
            });
        }
        rig.import();
    }
    rig.finish();
}

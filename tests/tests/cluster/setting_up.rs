//! What needs no volume: refusals to make one, and the manual's way of doing without.

use std::fs;

use cenote_tests::rig::{assert_same_tree, noise, source};

use crate::lab::{BRICKS, Lab, NODES};

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let lab = Lab::start();
    lab.on("node3", "cenote create tank/taken; cenote create -o mountpoint=none tank/hidden");
    let two = "node1:tank/shared node2:tank/shared";
    for (arguments, code, words) in [
        ("", 2, "Usage"),
        ("snapshot shared", 2, "wrong number of operands"),
        ("create -c", 2, "create takes"),
        (&format!("create -c 2 shared {two}"), 2, "no majority"),
        (&format!("create shared {two}"), 2, "a multiple of 3"),
        (&format!("create shared {two} node3"), 2, "not HOST:DATASET"),
        (&format!("create shared {two} node1:tank/other"), 2, "named twice"),
        (&format!("create shared {two} -oProxyCommand=x:tank/a"), 2, "cannot name a host"),
        (&format!("create shared {two} 'node3:tank/a;b'"), 2, "cannot name a dataset"),
        (&format!("create $'a\\e[2J' {BRICKS}"), 2, "'a?[2J' cannot name a volume"),
        ("snapshot shared '$(true)'", 2, "'$(true)' cannot name a snapshot"),
        ("snapshot shared v1", 1, "cannot look up volume"),
        (
            &format!("create shared {two} node4:tank/shared"),
            1,
            "cannot create tank/shared on node4",
        ),
        (&format!("create shared {two} node3:tank/taken"), 1, "already exists"),
        (&format!("create shared {two} node3:tank/hidden/shared"), 1, "must be mounted"),
        (&format!("create volume {BRICKS}"), 1, "Gluster refused"),
    ] {
        lab.refuses(arguments, code, words);
    }
    let datasets = NODES.map(|node| lab.on(node, "cenote list -H -o name"));
    assert_eq!(datasets, ["tank", "tank", "tank\ntank/hidden\ntank/taken"]);
}

#[test]
fn the_manuals_copies_on_every_node_have_one_fingerprint() {
    let page = fs::read_to_string(source("docs/cluster.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("A copy on")).unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lab = Lab::start();
    lab.on("node1", "cenote create tank/data");
    let mut seen = Vec::new();
    for (block, version) in blocks.zip(1..) {
        let original = lab.path("node1", "run/tank/data");
        fs::write(original.join(format!("shard-{version}")), noise(version, 1 << 20)).unwrap();
        let printed = lab.on("node1", block);
        let fingerprint = lab.on("node1", "cenote fingerprint /run/tank/data");
        assert_eq!(printed.lines().collect::<Vec<_>>(), [&fingerprint; 3]);
        for node in NODES {
            assert_same_tree(&original, &lab.path(node, "run/tank/data"));
        }
        seen.push(fingerprint);
    }
    assert!(seen.len() == 2 && seen[0] != seen[1], "{seen:?}");
}

//! Nodes lose their pool, their daemon and a device's content, and the client notices nothing.

use std::collections::HashSet;
use std::fs;

use cenote_tests::rig::{assert_same_tree, copy_tree, noise, overwrite, wait_until};

use crate::lab::{BRICK, Lab};

const SECTOR: usize = 4096;
const IMPORT: &str = "cenote pool import -d /run/devices tank";

/// Writes a new folder through the client, and keeps a copy of it in the rig's `expected`.
fn write_folder(lab: &Lab, name: &str, seed: u64, shard_bytes: usize) {
    let folder = lab.rig.path("expected").join(name);
    fs::create_dir_all(folder.join("samples")).unwrap();
    fs::write(folder.join("shard"), noise(seed, shard_bytes)).unwrap();
    for index in 1..8 {
        let sample = noise(seed + index, 3000 * index as usize);
        fs::write(folder.join(format!("samples/{index}")), sample).unwrap();
    }
    fs::hard_link(folder.join("samples/1"), folder.join("link")).unwrap();
    copy_tree(&folder, &lab.in_volume("data").join(name));
    lab.on("client", &format!("sync /run/shared/data/{name}/shard"));
}

/// Brings the node back, and requires everything to arrive in its own brick.
fn revive(lab: &Lab, node: &str) {
    lab.unmount();
    lab.on(node, IMPORT);
    let newest = lab.path(node, BRICK).join("data").join(format!("without-{node}"));
    assert!(!newest.exists(), "{node} has missed nothing");
    lab.on("node1", &format!("cenote-gluster revive shared {node}"));
    wait_until("nothing is left to heal", || {
        let info = "gluster volume heal shared || true; gluster volume heal shared info || true";
        lab.on("node1", info).matches("Number of entries: 0").count() == 3
    });
    assert_same_tree(&lab.rig.path("expected"), &lab.path(node, BRICK).join("data"));
}

fn checksum_errors(lab: &Lab) -> u64 {
    let status = lab.on("node3", "cenote pool status tank");
    let line = status.lines().find(|line| line.contains("/0.img")).unwrap();
    line.split_whitespace().nth(4).unwrap().parse().unwrap()
}

#[test]
fn a_dead_daemon_and_a_rotten_device_lose_nothing_and_both_nodes_heal() {
    let lab = Lab::with_volume(3);
    fs::create_dir(lab.in_volume("data")).unwrap();
    write_folder(&lab, "first", 100, 8 << 20);

    // The pool leaves from under a running brick, and then Gluster is told to start it regardless.
    lab.on("node3", "cenote pool export -f tank");
    write_folder(&lab, "without-node3", 200, 1 << 20);
    let brick = format!("node3:/{BRICK}");
    lab.on("node1", &format!("gluster --mode=script volume reset-brick shared {brick} start"));
    lab.on("node1", "gluster volume start shared force || true");
    lab.refuses("revive shared node3", 1, "that its pool is imported");
    lab.refuses("snapshot shared v1", 1, "that its pool is imported");
    assert_eq!(
        lab.on("node3", "find /run -path '/run/tank/*' -print -o -name outer-proc -prune"),
        ""
    );

    let (image, shard) = (lab.rig.path("node3/devices/0.img"), noise(100, 8 << 20));
    let sectors: HashSet<_> = shard.chunks(SECTOR).collect();
    let copies = || -> Vec<u64> {
        let stored = fs::read(&image).unwrap();
        let found = stored.chunks(SECTOR).zip(0..).filter(|(sector, _)| sectors.contains(sector));
        found.map(|(_, index)| index * SECTOR as u64).collect()
    };
    copies().into_iter().for_each(|at| overwrite(&image, at..at + SECTOR as u64));
    assert_eq!(copies(), [0; 0], "the rot missed some of the shard");
    revive(&lab, "node3");

    lab.mount("--xlator-option='*replicate*.read-subvolume-index=2'");
    lab.on(
        "node2",
        "kill -9 $(cenote pool get -Hp -o value pid tank)
        while stat -f /run/tank &>/dev/null; do sleep 0.1; done",
    );
    write_folder(&lab, "without-node2", 300, 1 << 20);
    assert_same_tree(&lab.rig.path("expected"), &lab.in_volume("data"));
    assert!(checksum_errors(&lab) > 0, "no read met the rot");
    lab.on("node3", "cenote pool scrub -w tank");
    assert!(copies().len() >= sectors.len(), "the device was not repaired");

    revive(&lab, "node2");
}

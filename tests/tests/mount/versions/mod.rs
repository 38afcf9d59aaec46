//! Clones, rollback, quotas, diff, send and receive, block cloning and hashes, as users meet them.

mod branches;
mod cloning;
mod diff;
mod hashes;
mod interruptions;
mod pruning;
mod refusals;
mod remounts;
mod sanoid;
mod space;
mod streams;

use std::fs;
use std::os::unix::fs::symlink;

use cenote_tests::rig::{Rig, Shape, binary, noise};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const RECORD: usize = 128 * KIB;

/// A pool with the filesystem `tank/data`. Scripts find `cenote`, `zfs` and `zpool` on their path.
fn one_pool() -> Rig {
    let mut rig = Rig::with_pool(Shape::MIRROR, "256M");
    fs::create_dir(rig.path("bin")).unwrap();
    for name in ["cenote", "zfs", "zpool"] {
        symlink(binary(), rig.path("bin").join(name)).unwrap();
    }
    let path =
        format!("{}:{}:/usr/sbin", rig.path("bin").display(), std::env::var("PATH").unwrap());
    rig.set_env("PATH", &path);
    rig.run("create tank/data");
    rig
}

/// With a second pool, `lake`, of another layout.
fn two_pools() -> Rig {
    let rig = one_pool();
    rig.run("pool create -s 128M -m lake lake raidz1 devices/a.img devices/b.img devices/c.img");
    rig
}

#[track_caller]
fn finish_both(rig: &Rig) {
    rig.run("pool export lake");
    rig.run("pool check -d devices lake");
    rig.finish();
}

fn write_noise(rig: &Rig, path: &str, seed: u64, len: usize) {
    fs::write(rig.path(path), noise(seed, len)).unwrap();
}

#[track_caller]
fn bytes(rig: &Rig, property: &str, dataset: &str) -> usize {
    rig.number(property, dataset) as usize
}

/// The names that `list` shows with these arguments, separated by spaces.
#[track_caller]
fn listed(rig: &Rig, arguments: &str) -> String {
    rig.run(&format!("list -Ho name {arguments}")).replace('\n', " ")
}

/// The raw space that `tank` has in use, once all that is to be freed has been.
fn settled_bytes(rig: &Rig) -> usize {
    rig.run("pool sync tank");
    rig.pool_number("allocated") as usize
}

/// Requires a script to fail, and returns its messages.
#[track_caller]
fn failing(rig: &Rig, script: &str) -> String {
    rig.shell(&format!("if {{ {script}; }} 2>&1; then exit 1; fi"))
}

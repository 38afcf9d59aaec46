//! Devices come and go under a live pool, as its keeper sees it.

mod bad_input;
mod jobs;
mod journey;
mod members;
mod monitoring;
mod reported;
mod space;

use std::fs;
use std::os::unix::fs::symlink;

use cenote_tests::rig::{LoopDevice, Rig, noise};
use serde_json::Value;

/// Files of every kind of record, about 6 MiB in all.
fn samples(seed: u64) -> impl Iterator<Item = (String, Vec<u8>)> {
    let sizes = [4_200_000, 1 << 20].into_iter().chain((0..40).map(|index| index * 997));
    (0..)
        .zip(sizes)
        .map(move |(index, len)| (format!("tank/{seed}.{index}"), noise(100 * seed + index, len)))
}

fn store(rig: &Rig, seed: u64) {
    samples(seed).for_each(|(name, bytes)| fs::write(rig.path(name), bytes).unwrap());
    rig.run("pool sync");
}

#[track_caller]
fn verify(rig: &Rig, seeds: &[u64]) {
    for (name, bytes) in seeds.iter().copied().flat_map(samples) {
        assert!(fs::read(rig.path(&name)).unwrap() == bytes, "{name}");
    }
}

/// Imports the exported pool from these devices alone, writing nothing, and has `look` read it.
#[track_caller]
fn with_only(rig: &Rig, images: &[usize], look: impl FnOnce()) {
    let places: String = images.iter().map(|index| format!(" -d devices/{index}.img")).collect();
    rig.run(&format!("pool import -o readonly=on{places} tank"));
    look();
    rig.export();
}

/// Makes image `index` a link to a block device that can be unplugged.
fn disk(rig: &Rig, index: usize) -> LoopDevice {
    let disk = LoopDevice::new(&rig.path(format!("backing-{index}")), 64 << 20);
    symlink(disk.path(), rig.image(index)).unwrap();
    disk
}

/// The names and states in `pool status`, such as `mirror-0 ONLINE 0.img ONLINE 1.img OFFLINE`.
fn config(rig: &Rig) -> String {
    let status =
        rig.run("pool status tank").replace(&format!("{}/", rig.path("devices").display()), "");
    let rows = status.lines().skip_while(|line| !line.starts_with("\ttank")).skip(1);
    let words =
        rows.take_while(|line| !line.is_empty()).flat_map(|line| line.split_whitespace().take(2));
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn json(rig: &Rig, line: &str) -> Value {
    serde_json::from_str(&rig.run(line)).unwrap()
}

#[track_caller]
fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "'{phrase}' is not in:\n{text}");
}

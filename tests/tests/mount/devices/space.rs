//! Space that comes back: to the pool, and to the filesystem that holds its images.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use cenote_tests::rig::{Rig, Shape, is_long, noise, wait_until};

use super::{assert_says, store, verify};

const MIB: u64 = 1 << 20;

fn occupied_bytes(rig: &Rig) -> u64 {
    [0, 1]
        .map(|index| fs::metadata(rig.image(index)).unwrap().blocks() * 512)
        .into_iter()
        .max()
        .unwrap()
}

fn write_and_delete(rig: &Rig) {
    fs::write(rig.path("tank/large"), noise(1, 80 << 20)).unwrap();
    rig.run("pool sync tank");
    assert!(occupied_bytes(rig) > 80 * MIB);
    fs::remove_file(rig.path("tank/large")).unwrap();
    wait_until("the file is freed", || {
        rig.run("pool sync tank");
        rig.pool_number("allocated") < 40 * MIB
    });
}

#[test]
fn image_files_shrink_after_a_trim_and_with_autotrim() {
    let rig = Rig::default();
    rig.run("pool create -s 128M -o autotrim=off -m tank tank mirror devices/0.img devices/1.img");
    store(&rig, 1);
    write_and_delete(&rig);
    rig.reimport();
    assert_eq!(rig.run("pool get -Ho value,source autotrim tank"), "off\tlocal");
    assert!(occupied_bytes(&rig) >= 128 * MIB);
    rig.run("pool trim -w tank");
    assert!(occupied_bytes(&rig) < 24 * MIB, "{}", occupied_bytes(&rig));
    assert_says(&rig.run("pool status -t"), "trim: trim discarded");

    rig.run("pool set autotrim=on tank");
    write_and_delete(&rig);
    wait_until("the images shrink unasked", || occupied_bytes(&rig) < 32 * MIB);
    rig.reimport();
    verify(&rig, &[1]);
    rig.finish();
}

/// Writes files of `len` bytes until one does not fit, and returns how many did.
fn fill(rig: &Rig, folder: &str, len: usize) -> u64 {
    fs::create_dir(rig.path(folder)).unwrap();
    let fits =
        |&index: &u64| match fs::write(rig.path(format!("{folder}/{index}")), noise(index, len)) {
            Err(error) if error.kind() == ErrorKind::StorageFull => false,
            outcome => outcome.map(|()| true).unwrap(),
        };
    (0..).take_while(fits).count() as u64
}

/// `CENOTE_LONG=1` uses gigabytes, where the default is a sixteenth of that.
#[test]
fn two_copies_on_devices_of_1_1_2_and_4_hold_nearly_4() {
    let rig = Rig::default();
    let create = |unit_bytes| {
        for (index, units) in [1, 1, 2, 4].into_iter().enumerate() {
            File::create(rig.image(index)).unwrap().set_len(units * unit_bytes).unwrap();
        }
        rig.run("pool create -m tank tank raidz1:1d devices/0.img devices/1.img devices/2.img devices/3.img");
        rig.number("available", "tank")
    };
    let mut offered = create(1024 * MIB);
    println!("{} MiB are offered", offered / MIB);
    assert!(offered >= 4096 * MIB / 10 * 9, "{offered}");
    assert_says(&rig.run("pool status"), "(1+1 spread over 4)");
    if !is_long() {
        rig.export();
        offered = create(64 * MIB);
    }
    let written = fill(&rig, "tank/files", MIB as usize) * MIB;
    println!("{} MiB were written", written / MIB);
    assert!(written + 2 * MIB >= offered, "{written} of {offered}");
    rig.finish();
}

#[test]
fn the_space_of_every_other_small_file_on_4_plus_2_can_be_written_again() {
    let rig = Rig::with_pool(Shape::RAIDZ2, "64M");
    let path = |index| rig.path(format!("tank/first/{index}"));
    let first = fill(&rig, "tank/first", 8192);
    (0..first).step_by(2).for_each(|index| fs::remove_file(path(index)).unwrap());
    let share = fill(&rig, "tank/second", 8192) as f64 / first.div_ceil(2) as f64;
    println!("{share:.3} of the space of {} files was written again", first.div_ceil(2));
    assert!(share >= 0.85, "{share}");
    rig.reimport();
    assert!(
        (1..first).step_by(2).all(|index| fs::read(path(index)).unwrap() == noise(index, 8192))
    );
    rig.finish();
}

//! Beyond the redundancy: errors and names, never wrong bytes, and nothing hangs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};

use cenote_tests::rig::{LoopDevice, Rig, Shape, noise, overwrite, wait_until};

const SECTOR: usize = 4096;

/// Overwrites the row that holds `sector`, on one device more than the shape can lose.
pub fn destroy_row(rig: &Rig, shape: Shape, sector: &[u8]) {
    let (holder, offset) = (0..shape.devices)
        .find_map(|device| {
            let image = fs::read(rig.image(device)).unwrap();
            let index = image.chunks(SECTOR).position(|stored| stored == sector)?;
            Some((device, (index * SECTOR) as u64))
        })
        .expect("incompressible data is stored as it is");
    for device in holder..=holder + shape.tolerance {
        overwrite(&rig.image(device % shape.devices), offset..offset + SECTOR as u64);
    }
}

#[test]
fn a_lost_record_is_an_error_and_its_file_is_named() {
    const LOST_AT: usize = 2 << 20;
    let (victim, bystander) = (noise(1, 4 << 20), noise(2, 1 << 20));
    for shape in [Shape::PLAIN, Shape::MIRROR, Shape::RAIDZ1, Shape::RAIDZ2, Shape::RAIDZ3] {
        let rig = Rig::with_pool(shape, "64M");
        let path = rig.path("tank/weights\x1b[2J.bin");
        fs::write(&path, &victim).unwrap();
        fs::write(rig.path("tank/bystander"), &bystander).unwrap();
        rig.export();
        destroy_row(&rig, shape, &victim[LOST_AT..][..SECTOR]);
        rig.import();

        let file = File::open(&path).unwrap();
        let mut failed = Vec::new();
        for (index, expected) in victim.chunks(SECTOR).enumerate() {
            let mut found = [0; SECTOR];
            match file.read_exact_at(&mut found, (index * SECTOR) as u64) {
                Ok(()) => assert!(found == expected, "wrong bytes on {shape:?}"),
                Err(error) => failed.push((index * SECTOR, error.raw_os_error())),
            }
        }
        drop(file);
        assert!(failed.contains(&(LOST_AT, Some(libc::EIO))), "{shape:?}: {failed:?}");
        assert!(failed.len() * SECTOR <= 2 << 20, "{shape:?}: the rest of the file is readable");
        assert!(fs::read(rig.path("tank/bystander")).unwrap() == bystander);
        let names_it = || {
            let status = rig.run("pool status -v tank");
            let name = format!("{}\\x1b[2J.bin", rig.path("tank/weights").display());
            assert!(status.contains(&name) && !status.contains("bystander"), "{status}");
        };
        names_it();

        rig.export();
        assert!(rig.fail("pool check -d devices tank").contains("not sound"));
        rig.import();
        assert!(rig.fail("pool scrub -w tank").contains("status -v"));
        names_it();

        fs::remove_file(&path).unwrap();
        rig.reimport();
        rig.run("pool scrub -w tank");
        assert!(rig.run("pool status -v tank").contains("No known data errors"));
        rig.finish();
    }
}

#[test]
fn a_read_only_import_rescues_what_is_left_and_writes_nothing() {
    let rig = Rig::default();
    rig.run("pool create -s 64M -m tank tank devices/0.img devices/1.img");
    rig.run("create tank/data");
    let path = |index| rig.path(format!("tank/data/{index}"));
    for index in 0..100 {
        fs::write(path(index), noise(index, 600_000)).unwrap();
    }
    rig.export();
    fs::remove_file(rig.image(1)).unwrap();
    let before = fs::read(rig.image(0)).unwrap();

    assert!(rig.fail("pool import -d devices tank").contains("readonly=on"));
    rig.run("pool import -d devices -o readonly=on tank");
    let mut rescued = 0;
    for index in 0..100 {
        match fs::read(path(index)) {
            Ok(found) => {
                assert!(found == noise(index, 600_000), "wrong bytes in {index}");
                rescued += 1;
            }
            Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EIO)),
        }
    }
    assert!((1..100).contains(&rescued), "{rescued} files were rescued");
    assert_eq!(fs::write(path(100), "").unwrap_err().raw_os_error(), Some(libc::EROFS));
    assert!(rig.fail("snapshot tank@v1").contains("read-only"));
    rig.export();
    assert!(fs::read(rig.image(0)).unwrap() == before);
}

fn write_and_sync(rig: &Rig, path: &str) -> std::io::Result<()> {
    let mut file = File::create(rig.path(path))?;
    file.write_all(&noise(3, 3 << 20))?;
    file.sync_all()
}

#[test]
fn a_failing_device_is_faulted_and_catches_up_when_it_returns() {
    let rig = Rig::default();
    let disk = LoopDevice::new(&rig.path("backing"), 64 << 20);
    symlink(disk.path(), rig.image(1)).unwrap();
    rig.create_pool(Shape::MIRROR, "64M");
    disk.unplug();
    write_and_sync(&rig, "tank/file").unwrap();
    assert_eq!(rig.member(1)["state"], "FAULTED");
    assert_eq!(rig.status()["state"], "DEGRADED");
    rig.export();

    disk.plug_in();
    rig.import();
    wait_until("the device has caught up", || rig.status()["state"] == "ONLINE");
    rig.finish();
    fs::remove_file(rig.image(0)).unwrap();
    rig.import();
    assert!(fs::read(rig.path("tank/file")).unwrap() == noise(3, 3 << 20));
    rig.finish();
}

/// openzfs/zfs#2023
#[test]
fn a_pool_that_lost_its_only_disk_is_exported_and_another_carries_on() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    let disk = LoopDevice::new(&rig.path("backing"), 64 << 20);
    let device = disk.path().display();
    rig.run(&format!("pool create -m frail frail {device}"));
    write_and_sync(&rig, "frail/early").unwrap();
    let held = File::open(rig.path("frail/early")).unwrap();

    disk.unplug();
    assert_eq!(write_and_sync(&rig, "frail/late").unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_eq!(rig.run("pool get -H -o value health frail"), "SUSPENDED");
    assert!(rig.fail("pool sync frail").contains("suspended"));
    write_and_sync(&rig, "tank/during").unwrap();
    assert!(rig.fail("pool export frail").contains("export -f"));
    rig.run("pool export -f frail");
    assert_eq!(rig.mounts(), [rig.path("tank")]);
    write_and_sync(&rig, "tank/after").unwrap();
    rig.finish();

    drop(held);
    disk.plug_in();
    rig.run(&format!("pool import -d {device} frail"));
    assert!(fs::read(rig.path("frail/early")).unwrap() == noise(3, 3 << 20));
    rig.run("pool export frail");
    rig.run(&format!("pool check -d {device} frail"));
}

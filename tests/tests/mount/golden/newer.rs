//! What a later version wrote is refused by name, and left as it is.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cenote_pool::{FORMAT_VERSION, SECTOR_BYTES};
use cenote_tests::rig::{Rig, Shape};

use super::{SPECIMENS, archive, released, unpack};

const NEXT: u32 = FORMAT_VERSION + 1;
const FRAME_HEADER_BYTES: usize = 16;

/// Puts `value` at an offset in both of a device's labels.
fn relabel(rig: &Rig, image: usize, offset: usize, value: u32) {
    let file = File::options().read(true).write(true).open(rig.image(image)).unwrap();
    for place in [0, file.metadata().unwrap().len() - SECTOR_BYTES as u64] {
        let mut sector = [0; SECTOR_BYTES];
        file.read_exact_at(&mut sector, place).unwrap();
        let (header, payload) = sector.split_at_mut(FRAME_HEADER_BYTES);
        assert!(header.starts_with(b"CNT-LABL"));
        let payload =
            &mut payload[..u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize];
        payload[offset..][..4].copy_from_slice(&value.to_le_bytes());
        header[12..].copy_from_slice(&crc32c::crc32c(payload).to_le_bytes());
        file.write_all_at(&sector, place).unwrap();
    }
}

#[test]
fn a_pool_is_refused_if_any_member_has_a_later_version_or_an_unknown_feature() {
    let version = format!("format version {NEXT}");
    for (offset, value, name) in [(0, NEXT, &*version), (4, 0x20, "feature flags 0x20")] {
        for members in [0..6, 4..5] {
            let rig = unpack(&archive(&released(1), &SPECIMENS[1]));
            members.for_each(|image| relabel(&rig, image, offset, value));
            let before = rig.shell("b3sum devices/*");
            for line in [
                "pool import -d devices tank",
                "pool import -F -o readonly=on -d devices tank",
                "pool check -d devices tank",
                "pool create -m none other devices/4.img",
                "pool labelclear devices/4.img",
            ] {
                let message = rig.fail(line);
                assert!(message.contains(name) && message.contains("upgrade"), "{line}: {message}");
            }
            assert_eq!(rig.shell("b3sum devices/*"), before);
        }
    }
}

#[test]
fn a_boot_does_not_import_a_pool_without_its_later_member() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("pool export --keep tank");
    relabel(&rig, 1, 0, NEXT);
    let message = rig.fail("pool import --known -d devices");
    assert!(message.contains(&format!("format version {NEXT}")), "{message}");
}

#[test]
fn a_stream_of_a_later_version_or_with_an_unknown_feature_is_refused() {
    let rig = unpack(&archive(&released(1), &SPECIMENS[0]));
    rig.run("pool create -s 256M -m none tank new.img");
    let version = format!("version {NEXT}");
    for (offset, value, name) in [(8, NEXT, &*version), (12, 0x20, "features 0x20")] {
        let mut stream = fs::read(rig.path("full.stream")).unwrap();
        stream[offset..][..4].copy_from_slice(&value.to_le_bytes());
        fs::write(rig.path("newer.stream"), stream).unwrap();
        let message = rig.shell("! cenote receive tank/data < newer.stream 2>&1");
        assert!(message.contains(name) && message.contains("upgrade"), "{message}");
        assert_eq!(rig.run("list -Ht all -o name"), "tank");
    }
}

use std::fs::File;
use std::os::unix::fs::FileExt;

use tempfile::NamedTempFile;

use super::*;
use crate::io::DeviceSlot;

/// The signature of a sparse image once `prepare` has had its way with it.
fn signature_after(size_bytes: u64, prepare: impl FnOnce(&File, &Path)) -> Option<&'static str> {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(size_bytes).unwrap();
    prepare(image.as_file(), image.path());
    open(&[image.path()], Access::Peek).unwrap().foreign_signature(DeviceSlot(0)).unwrap()
}

#[test]
fn what_real_tools_make_is_recognised() {
    for (script, expected) in [
        (r#"mkfs.ext4 -q "$1""#, "ext4"),
        (r#"mkfs.btrfs -q "$1""#, "btrfs"),
        (r#"mkswap "$1""#, "swap"),
        (r#"mkswap --pagesize 65536 "$1""#, "swap"),
        (r#"echo , | sfdisk --label dos "$1""#, "MBR"),
        (r#"echo , | sfdisk --label gpt "$1""#, "GPT"),
        // Only the backup table at the far end is left.
        (r#"echo , | sfdisk --label gpt "$1"; fallocate --punch-hole -l 1M "$1""#, "GPT"),
    ] {
        let found = signature_after(128 * MIB + 512, |_, path| drop(shell(script, path)));
        assert!(found.is_some_and(|name| name.contains(expected)), "{script}: {found:?}");
    }
}

#[test]
fn planted_magic_numbers_are_recognised() {
    let md = &[0xfc, 0x4e, 0x2b, 0xa9][..];
    for (offset, magic, expected) in [
        (4096, md, "RAID"),
        (8 * MIB - 8192, md, "RAID"),
        (8 * MIB - 65536, md, "RAID"),
        (0, b"LUKS\xba\xbe", "LUKS"),
        (512, b"LABELONE", "LVM"),
        (144 * 1024, &[0x0c, 0xb1, 0xba], "ZFS"),
    ] {
        let found =
            signature_after(8 * MIB + 1536, |file, _| file.write_all_at(magic, offset).unwrap());
        assert!(found.is_some_and(|name| name.contains(expected)), "{expected}: {found:?}");
    }
}

#[test]
fn zeros_and_noise_of_any_size_are_nothing() {
    for size_bytes in [0, 1, 511, 4097, MIB / 2 + 1, MIB, MIB + 513] {
        assert_eq!(signature_after(size_bytes, |_, _| ()), None);
        let mut noise = vec![0; size_bytes as usize];
        fastrand::Rng::with_seed(size_bytes).fill(&mut noise);
        assert_eq!(
            signature_after(size_bytes, |file, _| file.write_all_at(&noise, 0).unwrap()),
            None
        );
    }
}

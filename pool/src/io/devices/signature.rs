//! Recognises what other programs keep on a device, by their magic numbers.
//!
//! A false alarm costs the user a flag and a miss costs their data, so a magic number is enough.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use super::device::Device;
use crate::buffer::Buffer;
use crate::units::SECTOR;

const KIB: u64 = 1024;
/// Every place below is within this distance of one end of the device.
const WINDOW_BYTES: u64 = 512 * KIB;

enum Place {
    At(&'static [u64]),
    /// `Back(distance, alignment)`: before the end, once that is rounded down to the alignment.
    Back(u64, u64),
    /// Any slot of the uberblock rings in ZFS's two leading labels.
    Uberblocks,
}
use Place::{At, Back, Uberblocks};

const MD_MAGIC: &[u8] = &0xa92b_4efc_u32.to_le_bytes();
const MD: &str = "a Linux software RAID (md) member";
const GPT: &str = "a GPT partition table";
const FAT: &str = "a FAT filesystem";
/// The last ten bytes of the first page, for each page size.
const SWAP: Place = At(&[4 * KIB - 10, 8 * KIB - 10, 16 * KIB - 10, 64 * KIB - 10]);

/// Containers come before what they may contain, and short magic numbers come last.
const SIGNATURES: &[(Place, &[u8], &str)] = &[
    (At(&[0, 4 * KIB]), MD_MAGIC, MD),
    (Back(8 * KIB, 4 * KIB), MD_MAGIC, MD),
    (Back(64 * KIB, 64 * KIB), MD_MAGIC, MD),
    (At(&[0]), b"LUKS\xba\xbe", "a LUKS encrypted volume"),
    (At(&[3]), b"-FVE-FS-", "a BitLocker encrypted volume"),
    (At(&[0, 512, 1024, 1536]), b"LABELONE", "an LVM physical volume"),
    (Uberblocks, &0x00ba_b10c_u64.to_le_bytes(), "a ZFS pool member"),
    (Uberblocks, &0x00ba_b10c_u64.to_be_bytes(), "a ZFS pool member"),
    (At(&[0]), b"bluestore block device", "a Ceph BlueStore device"),
    (At(&[4 * KIB + 24]), b"\xc6\x85\x73\xf6", "a bcache or bcachefs device"),
    (At(&[0]), b"QFI\xfb", "a qcow2 disk image"),
    (SWAP, b"SWAPSPACE2", "swap space"),
    (SWAP, b"S1SUSPEND", "a hibernation image"),
    (At(&[64 * KIB + 64]), b"_BHRfS_M", "a btrfs filesystem"),
    (At(&[0]), b"XFSB", "an XFS filesystem"),
    (At(&[KIB]), &0xf2f5_2010_u32.to_le_bytes(), "an F2FS filesystem"),
    (At(&[KIB]), &0xe0f5_e1e2_u32.to_le_bytes(), "an EROFS filesystem"),
    (At(&[0]), b"hsqs", "a SquashFS filesystem"),
    (At(&[3]), b"NTFS    ", "an NTFS filesystem"),
    (At(&[3]), b"EXFAT   ", "an exFAT filesystem"),
    (At(&[82]), b"FAT32   ", FAT),
    (At(&[54]), b"FAT1", FAT),
    (At(&[32]), b"NXSB", "an APFS container"),
    (At(&[KIB]), b"H+\0\x04", "an HFS+ filesystem"),
    (At(&[32 * KIB + 1]), b"CD001", "an ISO 9660 filesystem"),
    (At(&[32 * KIB + 1]), b"BEA01", "a UDF filesystem"),
    (At(&[512, 4 * KIB]), b"EFI PART", GPT),
    (Back(512, 512), b"EFI PART", GPT),
    (Back(4 * KIB, 4 * KIB), b"EFI PART", GPT),
    (At(&[KIB + 56]), &0xef53_u16.to_le_bytes(), "an ext2, ext3 or ext4 filesystem"),
    (At(&[510]), b"\x55\xaa", "an MBR partition table"),
];

impl Place {
    fn offsets(&self, size_bytes: u64) -> Vec<u64> {
        match *self {
            At(offsets) => offsets.to_vec(),
            Back(distance, alignment) => {
                Vec::from_iter((size_bytes / alignment * alignment).checked_sub(distance))
            }
            Uberblocks => (128..256).chain(384..512).map(|slot| slot * KIB).collect(),
        }
    }
}

pub(super) fn detect(device: &Device) -> io::Result<Option<&'static str>> {
    let size_bytes = device.info().size_bytes;
    let tail_start = size_bytes.saturating_sub(WINDOW_BYTES).next_multiple_of(SECTOR);
    let windows = [Window::read(device, 0)?, Window::read(device, tail_start)?];
    let found = SIGNATURES.iter().find(|(place, magic, _)| {
        let is_at = |offset| windows.iter().any(|window| window.holds(offset, magic));
        place.offsets(size_bytes).into_iter().any(is_at)
    });
    Ok(found.map(|&(_, _, name)| name))
}

struct Window {
    start: u64,
    bytes: Buffer,
}

impl Window {
    fn read(device: &Device, start: u64) -> io::Result<Self> {
        // Direct reads ask for whole sectors, even where the device ends inside one.
        let mut bytes = Buffer::zeroed(WINDOW_BYTES as usize);
        let mut filled = 0;
        while filled < WINDOW_BYTES.min(device.info().size_bytes - start) {
            match device.file.read_at(&mut bytes[filled as usize..], start + filled)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                moved => filled += moved as u64,
            }
        }
        Ok(Self { start, bytes })
    }

    fn holds(&self, offset: u64, magic: &[u8]) -> bool {
        let rest = offset.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..));
        rest.is_some_and(|rest| rest.starts_with(magic))
    }
}

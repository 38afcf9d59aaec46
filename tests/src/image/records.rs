//! Reads and overwrites records in place, so that no edit disturbs the record of free space.

use cenote_pool::format::table::{Segment, Table};
use cenote_pool::{Buffer, Pointer, SECTOR_BYTES, SectorAddr};

use crate::sim::Disks;

/// Handles records of one sector, which are never compressed, and at most XOR parity.
pub struct Records<'a> {
    /// A disk for each of the table's members, in order.
    pub disks: &'a Disks,
    pub table: &'a Table,
}

impl Records<'_> {
    /// A sector's segment, its column, and the disk and offset of each sector in its row.
    fn locate(&self, address: SectorAddr) -> (&Segment, usize, Vec<(usize, u64)>) {
        let segment = self.table.segments.iter().rfind(|segment| segment.base <= address);
        let segment = segment.expect("a mapped address");
        let (row, column) = segment.locate(address);
        let places = segment.columns.iter().map(|at| (at.member, at.start.plus_sectors(row).0));
        (segment, column, places.collect())
    }

    pub fn read(&self, pointer: &Pointer) -> Vec<u8> {
        assert!(pointer.plain_bytes as usize <= SECTOR_BYTES, "a record of one sector");
        let (_, column, row) = self.locate(pointer.runs[0].start);
        self.disks.sector(row[column].0, row[column].1)[..pointer.plain_bytes as usize].to_vec()
    }

    /// Replaces every copy with `content`, cut or padded to a size that a record can have.
    pub fn overwrite(&self, pointer: &Pointer, mut content: Vec<u8>) -> Pointer {
        if content == self.read(pointer) {
            return pointer.clone();
        }
        content.resize(content.len().clamp(1, SECTOR_BYTES), 0);
        let sector = Buffer::copy_of(&content).padded().try_into().expect("one sector");
        pointer.addresses().for_each(|address| self.write_sector(address, sector));
        Pointer {
            plain_bytes: content.len() as u32,
            stored_bytes: content.len() as u32,
            hash: blake3::hash(&content).into(),
            sums: vec![twox_hash::XxHash3_64::oneshot(&sector) as u32].into(),
            ..pointer.clone()
        }
    }

    fn write_sector(&self, address: SectorAddr, new: [u8; SECTOR_BYTES]) {
        let (segment, column, row) = self.locate(address);
        let (data, (disk, offset)) = (segment.layout.data(), row[column]);
        assert!(data == 1 || segment.layout.parity() <= 1, "parity that is plain XOR");
        let old = self.disks.sector(disk, offset);
        self.disks.set_sector(disk, offset, new);
        for &(disk, offset) in &row[data..] {
            let parity = self.disks.sector(disk, offset);
            let parity = std::array::from_fn(|at| parity[at] ^ old[at] ^ new[at]);
            self.disks.set_sector(disk, offset, parity);
        }
    }
}

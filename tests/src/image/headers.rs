//! Offers what lies at fixed places on the disks for editing: labels, seals, roots, the table and
//! the intent log.

use cenote_pool::format::frame::{self, Magic};
use cenote_pool::format::label::{End, Geometry, Label};
use cenote_pool::format::root::{Root, Seal};
use cenote_pool::format::table::Table;
use cenote_pool::{Buffer, DeviceOffset, SECTOR_BYTES};
use zerocopy::{FromBytes, IntoBytes};

use super::editor::{Editor, Structure};
use crate::sim::Disks;

pub fn read_bytes(disks: &Disks, disk: usize, at: DeviceOffset, len: usize) -> Vec<u8> {
    let offsets = (at.0..at.0 + len as u64).step_by(SECTOR_BYTES);
    offsets.map(|offset| disks.sector(disk, offset)).collect::<Vec<_>>().concat()[..len].to_vec()
}

fn write_bytes(disks: &Disks, disk: usize, at: DeviceOffset, bytes: &Buffer) {
    for (index, sector) in (0..).zip(bytes.padded().as_chunks().0) {
        disks.set_sector(disk, at.plus_sectors(index).0, *sector);
    }
}

impl Editor<'_> {
    /// Edits everything that `root` leads to, and then the root.
    pub fn pool(&mut self, mut root: Root) {
        self.intent_log(&root);
        root.payload = self.engine_root(&root.payload);
        root.space = root.space.map(|(newest, count)| (self.space_log(&newest, count), count));
        let table = self.labels(root.pool_id);
        let table = Buffer::copy_of(&self.offer(Structure::Table, table.encode()));
        root.table.bytes = (table.len() as u32).into();
        root.table.hash = blake3::hash(&table).into();

        let root_bytes = self.offer(Structure::Root, root.encode());
        let seal = Seal { pool_id: root.pool_id.into(), txg: root.txg.0.into() };
        for disk in 0..self.records.table.members.len() {
            self.write_both(disk, &table, |geometry, end| geometry.table(end, root.table.slot));
            let copy = self.framed(frame::ROOT, Structure::RootCopy, &root_bytes);
            self.write_both(disk, &copy, |geometry, end| geometry.root(end, root.txg));
            let seal = self.framed(frame::SEAL, Structure::Seal, seal.as_bytes());
            self.write_both(disk, &seal, Geometry::seal);
        }
    }

    fn framed(&mut self, magic: Magic, structure: Structure, payload: &[u8]) -> Buffer {
        frame::encode(magic, &self.offer(structure, payload.to_vec()))
    }

    fn write_both(
        &self,
        disk: usize,
        bytes: &Buffer,
        place: impl Fn(&Geometry, End) -> DeviceOffset,
    ) {
        let geometry = &self.records.table.members[disk].geometry;
        for end in End::BOTH {
            write_bytes(self.records.disks, disk, place(geometry, end), bytes);
        }
    }

    /// Returns the table with the geometries that the labels were given.
    fn labels(&mut self, pool_id: u64) -> Table {
        let mut table = self.records.table.clone();
        for (disk, member) in table.members.iter_mut().enumerate() {
            let geometry = self.offer(Structure::Geometry, member.geometry.as_bytes().to_vec());
            member.geometry = Geometry::read_from_bytes(&geometry).unwrap_or(member.geometry);
            let label = Label::new(pool_id, member.id, member.geometry);
            let label = self.framed(frame::LABEL, Structure::Label, label.as_bytes());
            self.write_both(disk, &label, Geometry::label);
        }
        table
    }

    /// The log must have entries, and must not have wrapped.
    fn intent_log(&mut self, root: &Root) {
        let (disks, members) = (self.records.disks, &self.records.table.members);
        let start = |disk: usize| members[disk].geometry.log();
        let entry_at = |disk, position| {
            let at = start(disk).plus_sectors(position);
            let len = frame::claimed_bytes(frame::LOG_ENTRY, &disks.sector(disk, at.0))?;
            Some(read_bytes(disks, disk, at, len))
        };
        let holders: Vec<_> =
            (0..members.len()).filter(|&disk| entry_at(disk, 0).is_some()).collect();
        let (mut position, mut bodies) = (root.log.position.get(), Vec::new());
        while let Some(entry) = entry_at(holders[0], position) {
            position += entry.len().div_ceil(SECTOR_BYTES) as u64;
            bodies.push(entry[frame::HEADER_BYTES + root.log.chain.len()..].to_vec());
        }

        let (mut position, mut chain) = (root.log.position.get(), root.log.chain);
        for body in bodies {
            let payload = [&chain[..], &self.offer(Structure::LogEntry, body)].concat();
            let entry = frame::encode(frame::LOG_ENTRY, &payload);
            for &disk in &holders {
                write_bytes(disks, disk, start(disk).plus_sectors(position), &entry);
            }
            position += entry.len().div_ceil(SECTOR_BYTES) as u64;
            chain = blake3::hash(&payload).into();
        }
    }
}

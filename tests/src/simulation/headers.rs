//! Finds roots, seals and the log on simulated disks, to damage them or to tell flushes apart.

use std::collections::BTreeSet;
use std::iter::repeat;

use cenote_pool::format::frame::{self, Magic};
use cenote_pool::format::label::{End, FIXED_SECTORS, Geometry, Label, RING_ROOTS};
use cenote_pool::format::root::Root;
use cenote_pool::{SECTOR_BYTES, Txg};

use crate::sim::Disks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Roots,
    Log,
    Records,
    /// Tables, labels and seals.
    Other,
}

/// The geometry of each disk.
#[derive(Clone)]
pub struct Headers(Vec<Geometry>);

impl Headers {
    /// The labels at the front of the first `count` disks must be whole.
    pub fn read(disks: &Disks, count: usize) -> Self {
        let geometry = |disk| {
            let sector = disks.sector(disk, 0);
            let label = frame::decode(frame::LABEL, &sector).expect("a label");
            Label::decode(label).expect("a valid label").geometry
        };
        Self((0..count).map(geometry).collect())
    }

    /// For a disk that may join the pool.
    pub fn add(&mut self, size_bytes: u64) {
        self.0.push(Geometry { sectors: (size_bytes / SECTOR_BYTES as u64).into(), ..self.0[0] });
    }

    pub fn geometry(&self, disk: usize) -> Geometry {
        self.0[disk]
    }

    pub fn area(&self, disk: usize, offset: u64) -> Area {
        let geometry = self.0[disk];
        let back = (geometry.sectors.get() - geometry.header_sectors()) * SECTOR_BYTES as u64;
        let is_slot = |txg| End::BOTH.iter().any(|&end| geometry.root(end, Txg(txg)).0 == offset);
        if (0..RING_ROOTS).any(is_slot) {
            Area::Roots
        } else if (geometry.log().0..geometry.extents().0).contains(&offset) {
            Area::Log
        } else if (geometry.extents().0..back).contains(&offset) {
            Area::Records
        } else {
            Area::Other
        }
    }

    /// Every frame of one kind in a label, seal or root sector, with its disk and offset. A
    /// misdirected write can leave one in any of them.
    fn frames(&self, disks: &Disks, magic: Magic) -> Vec<(usize, u64, Vec<u8>)> {
        let mut frames = Vec::new();
        for (disk, geometry) in self.0.iter().enumerate() {
            for (end, index) in
                End::BOTH.into_iter().flat_map(|end| repeat(end).zip(0..FIXED_SECTORS))
            {
                let at = end.place(geometry.sectors.get(), index, 1).0;
                let sector = disks.sector(disk, at);
                frames.extend(frame::decode(magic, &sector).map(|bytes| (disk, at, bytes.into())));
            }
        }
        frames
    }

    /// Every copy of every root, with its disk and offset.
    fn copies(&self, disks: &Disks) -> impl Iterator<Item = (usize, u64, Root)> {
        let frames = self.frames(disks, frame::ROOT).into_iter();
        frames.filter_map(|(disk, at, bytes)| Some((disk, at, Root::decode(&bytes).ok()?)))
    }

    /// A line for each disk, with each root's number, session and table slot.
    pub fn describe_roots(&self, disks: &Disks) -> String {
        let mut rings = vec![BTreeSet::new(); self.0.len()];
        for (disk, _, root) in self.copies(disks) {
            rings[disk].insert((root.txg.0, root.session.id.get() as u8, root.table.slot));
        }
        let lines = rings.iter().enumerate().map(|(disk, ring)| format!("disk{disk}: {ring:?}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn newest_root(&self, disks: &Disks) -> Root {
        let roots = self.copies(disks).map(|(_, _, root)| root);
        roots.max_by_key(|root| root.txg).expect("a root")
    }

    /// Erases every copy of the newest root, and returns it.
    pub fn erase_newest_root(&self, disks: &Disks) -> Root {
        let newest = self.newest_root(disks);
        for (disk, at, _) in self.copies(disks).filter(|(_, _, root)| root.txg == newest.txg) {
            disks.set_sector(disk, at, [0; SECTOR_BYTES]);
        }
        newest
    }

    /// Erases the evidence that any root was acknowledged.
    pub fn erase_seals(&self, disks: &Disks) {
        for (disk, at, _) in self.frames(disks, frame::SEAL) {
            disks.set_sector(disk, at, [0; SECTOR_BYTES]);
        }
    }
}

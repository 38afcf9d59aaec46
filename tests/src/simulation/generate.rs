//! Random operations on files: mostly valid, and drawn to the edges of records and limits.

use cenote_engine::{
    Allocate, FileKind, MAX_FILE_BYTES, MAX_NAME_BYTES, MAX_XATTR_BYTES, ObjectId, Owner,
    RenameMode, SetAttributes, SetTime, Timestamp, WriteOptions, XattrMode,
};
use fastrand::Rng;

use super::plan::Plan;
use crate::model::{Bytes, Entry, Node, Operation, RangeCopy, Template, Tree};

pub const XATTR_NAMES: [&str; 5] =
    ["user.a", "user.b", "user.a.longer.name", "trusted.a", "security.capability"];

pub struct Generator {
    pub random: Rng,
    record_bytes: usize,
    files: usize,
    pub(super) datasets: usize,
}

impl Generator {
    pub fn new(random: Rng, plan: &Plan) -> Self {
        Self { random, record_bytes: plan.record_bytes, files: plan.files, datasets: plan.datasets }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<T> = items.into_iter().collect();
        self.random.choice(items)
    }

    pub(super) fn among<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    pub fn operation(&mut self, tree: &Tree) -> Operation {
        let crowded = tree.nodes.len() > self.files;
        let has_file = tree.nodes.values().any(|node| node.attributes.kind == FileKind::File);
        let id = self.file(tree);
        match self.random.u8(..100) {
            0..20 if crowded => self.removal(tree),
            0..20 => self.creation(tree),
            20..55 if !has_file => self.creation(tree),
            20..55 => self.write(tree, id),
            55..61 => self.removal(tree),
            61..65 => Operation::Link { id, at: self.entry(tree, 5) },
            65..75 => Operation::Rename {
                from: self.entry(tree, 95),
                to: self.entry(tree, 50),
                mode: self.among(&[
                    RenameMode::Replace,
                    RenameMode::Replace,
                    RenameMode::NoReplace,
                    RenameMode::Exchange,
                ]),
            },
            75..82 => {
                let size = Some(self.offset(tree, id));
                let changes =
                    SetAttributes { size, drop_set_id: self.one_in(4), ..Default::default() };
                Operation::SetAttributes { id, changes }
            }
            82..86 => Operation::SetAttributes { id: self.any(tree), changes: self.changes() },
            86..92 => self.allocation(tree, id),
            92..98 => self.xattr(tree),
            _ => Operation::RemoveXattr { id: self.any(tree), name: self.among(&XATTR_NAMES) },
        }
    }

    pub fn creation(&mut self, tree: &Tree) -> Operation {
        use FileKind::*;
        let kind = match self.random.u8(..10) {
            0..6 => File,
            6..8 => Directory,
            8 => Symlink,
            _ => self.among(&[Fifo, Socket, CharDevice, BlockDevice]),
        };
        let is_link = kind == Symlink;
        let target_len = if is_link { self.among(&[1, 30, 300, 4095]) } else { 0 };
        let file = Template {
            kind,
            permissions: if is_link { 0o777 } else { self.random.u16(..0o10000) },
            umask: if is_link { 0 } else { self.among(&[0, 0o022, 0o077]) },
            owner: Owner { uid: self.random.u32(..3), gid: self.random.u32(..3) },
            device: if matches!(kind, CharDevice | BlockDevice) { self.random.u32(..) } else { 0 },
            target: Bytes((0..target_len).map(|_| self.random.u8(b'a'..=b'z')).collect()),
        };
        Operation::Create { at: self.entry(tree, 5), named: kind != File || !self.one_in(10), file }
    }

    pub fn removal(&mut self, tree: &Tree) -> Operation {
        let orphans = tree.nodes.iter().filter(|(_, node)| node.is_orphan());
        let orphan = self.pick(orphans.map(|(&id, _)| id));
        let entry = self.entry(tree, 95);
        match (self.random.u8(..20), orphan) {
            (0, _) => Operation::ReleaseAll,
            (1, _) => Operation::Release(self.any(tree)),
            (2..12, Some(orphan)) => Operation::Release(orphan),
            _ if tree.find(&entry).is_some_and(Node::is_directory) != self.one_in(20) => {
                Operation::RemoveDir(entry)
            }
            _ => Operation::Unlink(entry),
        }
    }

    fn write(&mut self, tree: &Tree, id: ObjectId) -> Operation {
        let (offset, len) = (self.offset(tree, id), self.length());
        let options = WriteOptions { drop_set_id: self.one_in(4), writeback: self.one_in(10) };
        Operation::Write { id, offset, data: self.data(len), options }
    }

    /// Appends `len` incompressible bytes to some file.
    pub fn ballast(&mut self, tree: &Tree, len: usize, writeback: bool) -> Operation {
        let id = self.file(tree);
        match tree.nodes.get(&id).map(|node| &node.attributes) {
            Some(file) if file.kind == FileKind::File && file.size < 1 << 50 => {
                let mut data = vec![0; len];
                self.random.fill(&mut data);
                let options = WriteOptions { drop_set_id: false, writeback };
                Operation::Write { id, offset: file.size, data: Bytes(data), options }
            }
            _ => self.creation(tree),
        }
    }

    /// Mostly of whole records, which are the ones that can be shared.
    pub fn copy(&mut self, tree: &Tree) -> RangeCopy {
        let (from, to, record) = (self.file(tree), self.file(tree), self.record_bytes as u64);
        let [from_offset, to_offset] = [from, to].map(|id| match self.offset(tree, id) {
            offset if self.one_in(4) => offset,
            offset => offset / record * record,
        });
        let len =
            if self.one_in(4) { self.length() as u64 } else { self.random.u64(1..6) * record };
        let from_offset = if self.one_in(3) { 0 } else { from_offset };
        RangeCopy { from, from_offset, to, to_offset, len, drop_set_id: self.one_in(4) }
    }

    fn allocation(&mut self, tree: &Tree, id: ObjectId) -> Operation {
        let (start, keep_size) = (self.offset(tree, id), self.random.bool());
        let (mode, len) = match self.random.u8(..8) {
            0 | 1 => (Allocate::Space { keep_size }, self.length() as u64),
            2 => (Allocate::Zeros { keep_size }, 1 << 41),
            _ => (Allocate::Zeros { keep_size }, self.length() as u64),
        };
        Operation::Allocate { id, range: start..start + len, mode, drop_set_id: self.one_in(4) }
    }

    fn xattr(&mut self, tree: &Tree) -> Operation {
        let len = match self.random.u8(..60) {
            0 => MAX_XATTR_BYTES + self.random.usize(..2),
            1..10 => self.random.usize(..6000),
            _ => self.random.usize(..40),
        };
        let modes = [XattrMode::Either, XattrMode::Either, XattrMode::Create, XattrMode::Replace];
        Operation::SetXattr {
            id: self.any(tree),
            name: if self.one_in(30) { "other.a" } else { self.among(&XATTR_NAMES) },
            value: self.data(len),
            mode: self.among(&modes),
        }
    }

    fn changes(&mut self) -> SetAttributes {
        let random = &mut self.random;
        let mut time = || match random.u8(..4) {
            0 => Some(SetTime::Now),
            1 => Some(SetTime::To(Timestamp {
                seconds: random.i64(-1 << 40..1 << 40),
                nanoseconds: random.u32(..1_000_000_000),
            })),
            _ => None,
        };
        SetAttributes {
            accessed: time(),
            modified: time(),
            permissions: random.bool().then(|| random.u16(..0o10000)),
            uid: random.bool().then(|| random.u32(..)),
            gid: random.bool().then(|| random.u32(..)),
            ..SetAttributes::default()
        }
    }

    /// Any file, and now and then one that does not exist.
    pub fn any(&mut self, tree: &Tree) -> ObjectId {
        let known = self.pick(tree.nodes.keys().copied());
        known.filter(|_| !self.one_in(30)).unwrap_or(ObjectId(1 << 50))
    }

    /// Nearly always a file of this kind, if there is one.
    fn of_kind(&mut self, tree: &Tree, kind: FileKind) -> ObjectId {
        let matching = tree.nodes.values().filter(|node| node.attributes.kind == kind);
        let id = self.pick(matching.map(|node| node.attributes.id));
        id.filter(|_| !self.one_in(30)).unwrap_or_else(|| self.any(tree))
    }

    pub fn file(&mut self, tree: &Tree) -> ObjectId {
        self.of_kind(tree, FileKind::File)
    }

    pub fn entry(&mut self, tree: &Tree, existing_percent: u8) -> Entry {
        if self.random.u8(..100) < existing_percent {
            let all = tree
                .nodes
                .iter()
                .flat_map(|(&dir, node)| node.entries.keys().map(move |name| (dir, name)));
            if let Some((dir, name)) = self.pick(all) {
                return Entry { dir, name: name.clone() };
            }
        }
        let len = match self.random.u8(..30) {
            0 => MAX_NAME_BYTES + self.random.usize(..2),
            1..4 => self.random.usize(2..100),
            _ => self.random.usize(1..=2),
        };
        let name = (0..len).map(|_| self.among(b"abcdef\n\xff")).collect();
        Entry { dir: self.of_kind(tree, FileKind::Directory), name }
    }

    pub fn offset(&mut self, tree: &Tree, id: ObjectId) -> u64 {
        let size = tree.nodes.get(&id).map_or(0, |node| node.attributes.size);
        let record = self.record_bytes as u64;
        match self.random.u8(..100) {
            0..25 => 0,
            25..45 => size,
            45..60 => self.random.u64(..=size.min(4 * record)),
            60..65 => size.saturating_sub(self.random.u64(..record)),
            65..85 => self.random.u64(..4) * record,
            85..98 => self.random.u64(1..5) * record + self.random.u64(..3) - 1,
            98 => (1 << 40) - self.random.u64(..record),
            _ => MAX_FILE_BYTES + 1 - self.random.u64(..2 * record),
        }
    }

    pub fn length(&mut self) -> usize {
        match self.random.u8(..10) {
            0..3 => self.random.usize(1..200),
            3..6 => self.random.usize(1..5000),
            6..8 => self.record_bytes,
            8 => self.random.usize(1..=2) * 4096,
            _ => self.random.usize(1..3 * self.record_bytes),
        }
    }

    /// Zeros, noise, or noise followed by something that compresses.
    fn data(&mut self, len: usize) -> Bytes {
        let (filler, noise_len) = match self.random.u8(..10) {
            0 => (0, 0),
            1 => (0, self.random.usize(..=len)),
            2..6 => (self.random.u8(..), self.random.usize(..=len / 2)),
            _ => (0, len),
        };
        let mut data = vec![filler; len];
        self.random.fill(&mut data[..noise_len]);
        Bytes(data)
    }
}

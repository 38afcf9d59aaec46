//! The rules of a tree of files, applied to what differs from a tree that is known to keep them.
//!
//! Nearly every rule is a sum: what an inode claims, less what the other items account for, is
//! zero. So an old item is subtracted, a new one added, and the rest need not be read. A whole
//! tree is checked as its difference from an empty one.

use std::collections::hash_map;
use std::hash::Hash;
use std::ops::ControlFlow;

use cenote_pool::Error as PoolError;
use rustc_hash::{FxHashMap, FxHashSet};

use super::MAX_PROBLEMS;
use crate::dataset::FIRST_ID;
use crate::env::Limits;
use crate::format::dataset::Contents;
use crate::format::inode::Inode;
use crate::format::items::{Entry, Record, Target, decode_link, decode_pairs};
use crate::format::key::{Key, Kind};
use crate::fs::name_hash;
use crate::tree::{self, NodeSource};
use crate::types::{FileKind, ObjectId};

const TOP: u64 = ObjectId::ROOT.0;
const OLD: i8 = -1;
const NEW: i8 = 1;

/// What a file's records must fit.
#[derive(Clone, Copy)]
struct Shape {
    kind: FileKind,
    size: u64,
    record_bytes: u32,
}

struct File {
    shape: Shape,
    is_deleted: bool,
    /// The directory of one of its new links.
    parent: Option<u64>,
    // What its inode claims, less what the items so far account for. All must end at zero.
    links: i64,
    directory_names: i64,
    orphan_items: i8,
    entries: i128,
    filled_bytes: i128,
    xattr_name_bytes: i64,
}

pub struct FileCheck<'a, S> {
    source: &'a S,
    before: &'a Contents,
    after: &'a Contents,
    limits: &'a Limits,
    files: FxHashMap<u64, File>,
    added_files: i128,
    /// Links less entries, by directory, cookie and file.
    linked: FxHashMap<(u64, u64, u64), i64>,
    /// Hashed names less entries, by the same and the name.
    hashed: FxHashMap<(u64, u64, u64, Vec<u8>), i64>,
    problems: Vec<String>,
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn well_formed<T>(decoded: cenote_pool::Result<T>) -> Result<T, &'static str> {
    decoded.map_err(|_| "has a malformed item")
}

/// Keeps only the counts that are not zero.
fn count<K: Eq + Hash>(counts: &mut FxHashMap<K, i64>, key: K, sign: i8) {
    match counts.entry(key) {
        hash_map::Entry::Occupied(entry) if *entry.get() == -i64::from(sign) => _ = entry.remove(),
        entry => *entry.or_default() += i64::from(sign),
    }
}

impl Shape {
    fn of(inode: &Inode) -> Self {
        let file = &inode.attributes;
        Self { kind: file.kind, size: file.size, record_bytes: file.record_bytes }
    }

    fn admits(self, offset: u64, bytes: u32) -> Verdict {
        let has_content = matches!(self.kind, FileKind::File | FileKind::Symlink);
        require(has_content, "has content, which its type cannot")?;
        let is_placed = offset.is_multiple_of(self.record_bytes.into());
        require(is_placed && bytes <= self.record_bytes, "has a misplaced record")?;
        require(offset.saturating_add(bytes.into()) <= self.size, "has a record past its end")
    }
}

impl File {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            is_deleted: false,
            parent: None,
            links: 0,
            directory_names: 0,
            orphan_items: 0,
            entries: 0,
            filled_bytes: 0,
            xattr_name_bytes: 0,
        }
    }

    fn is_directory(&self) -> bool {
        self.shape.kind == FileKind::Directory
    }

    fn balances(&self) -> Verdict {
        require(self.directory_names >= 0 || self.is_deleted, "is a directory with two names")?;
        require(self.links == 0 && self.directory_names == 0, "misstates its links")?;
        require(self.entries == 0, "misstates its entries")?;
        require(self.filled_bytes == 0, "misstates its filled bytes")?;
        require(self.xattr_name_bytes == 0, "misstates its extended attributes")?;
        require(self.orphan_items <= 0, "has no links, yet is not listed as an orphan")?;
        require(self.orphan_items >= 0, "is listed as an orphan, yet has links")
    }
}

impl<'a, S: NodeSource<Error = PoolError>> FileCheck<'a, S> {
    /// `before` keeps the rules, or is [`Contents::default`].
    pub fn new(
        source: &'a S,
        before: &'a Contents,
        after: &'a Contents,
        limits: &'a Limits,
    ) -> Self {
        let (files, linked, hashed, problems) = Default::default();
        Self { source, before, after, limits, files, added_files: 0, linked, hashed, problems }
    }

    /// Must be told of every item that differs, in key order, which brings the inodes first.
    pub fn change(&mut self, key: Key, old: Option<&[u8]>, new: Option<&[u8]>) {
        if let Some(old) = old {
            // Whatever is wrong with it is wrong with the tree before.
            _ = self.item(key, old, OLD);
        }
        if let Some(new) = new {
            let verdict = self.item(key, new, NEW);
            self.judge(key.object, verdict);
        }
    }

    fn judge(&mut self, id: u64, verdict: Verdict) {
        if let Err(problem) = verdict
            && self.problems.len() < MAX_PROBLEMS
        {
            self.problems.push(format!("file {id} {problem}"));
        }
    }

    /// Reads the first of a file's items of one kind in the new tree.
    fn first<T>(
        &self,
        kind: Kind,
        id: u64,
        decode: impl Fn(&[u8]) -> cenote_pool::Result<T>,
    ) -> Option<T> {
        let mut found = None;
        let scanned = tree::scan(self.source, &self.after.tree, kind.from(id, 0), |_, value| {
            found = Some(decode(value)?);
            Ok(ControlFlow::Break(()))
        });
        scanned.ok().and(found)
    }

    /// The file that an item refers to. Only an old item may refer to one that is deleted.
    fn file(&mut self, id: u64, sign: i8) -> Result<&mut File, &'static str> {
        if !self.files.contains_key(&id) {
            let unchanged = self.first(Kind::INODE, id, |value| Inode::decode(ObjectId(id), value));
            self.files.extend(unchanged.map(|inode| (id, File::new(Shape::of(&inode)))));
        }
        let file = self.files.get_mut(&id).filter(|file| sign == OLD || !file.is_deleted);
        file.ok_or("refers to an inode that does not exist")
    }

    fn item(&mut self, key: Key, value: &[u8], sign: i8) -> Verdict {
        match key.kind {
            Kind::INODE | Kind::ORPHAN if key.offset != 0 => Err("has an item in the wrong place"),
            Kind::INODE => self.inode(key.object, value, sign),
            Kind::LINK => self.link(key, value, sign),
            Kind::NAME | Kind::XATTR => self.hashed_names(key, value, sign),
            Kind::ENTRY => self.entry(key, value, sign),
            Kind::RECORD => self.record(key, value, sign),
            Kind::ORPHAN => self.file(key.object, sign).map(|file| file.orphan_items -= sign),
            _ => Err("has an item of an unknown kind"),
        }
    }

    fn inode(&mut self, id: u64, value: &[u8], sign: i8) -> Verdict {
        let inode = well_formed(Inode::decode(ObjectId(id), value))?;
        let (shape, attributes, times) = (Shape::of(&inode), &inode.attributes, i64::from(sign));
        let file = self.files.entry(id).or_insert(File::new(shape));
        let old = std::mem::replace(&mut file.shape, shape);
        let is_live_directory = file.is_directory() && attributes.links > 0;
        // `.` is a link that no entry accounts for, and so is the top directory's `..`.
        let implied = i64::from(is_live_directory) + i64::from(id == TOP);
        file.is_deleted = sign == OLD;
        file.links += times * (i64::from(attributes.links) - implied);
        file.directory_names += times * i64::from(is_live_directory && id != TOP);
        file.orphan_items += sign * i8::from(attributes.links == 0);
        file.entries += i128::from(sign) * if file.is_directory() { shape.size.into() } else { 0 };
        file.filled_bytes += i128::from(sign) * i128::from(attributes.filled_bytes);
        file.xattr_name_bytes += times * i64::from(inode.xattr_name_bytes);
        self.added_files += i128::from(sign);

        require(id == TOP || self.was_handed_out(id), "has an id that was never handed out")?;
        require(old.kind == shape.kind, "has changed its type")?;
        let is_emptied = shape.kind != FileKind::Directory || is_live_directory || shape.size == 0;
        require(is_emptied, "is a removed directory with entries")?;
        let is_filled = shape.size > 0 && attributes.filled_bytes == shape.size;
        require(
            shape.kind != FileKind::Symlink || is_filled,
            "is a symlink without a whole target",
        )?;
        if shape.record_bytes != old.record_bytes {
            self.records_fit(id, shape, 0)
        } else if shape.size < old.size && shape.kind != FileKind::Directory {
            self.records_fit(id, shape, shape.size - shape.size % u64::from(shape.record_bytes))
        } else {
            Ok(())
        }
    }

    /// Records that did not change may no longer fit an inode that did.
    fn records_fit(&self, id: u64, shape: Shape, from: u64) -> Verdict {
        let (keys, mut verdict) = (Kind::RECORD.from(id, from), Ok(()));
        well_formed(tree::scan(self.source, &self.after.tree, keys, |key, value| {
            verdict = shape.admits(key.offset, Record::decode(value)?.plain_bytes());
            Ok(if verdict.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        }))?;
        verdict
    }

    /// Ids and cookies come from one counter.
    fn was_handed_out(&self, number: u64) -> bool {
        (FIRST_ID..self.after.next_object).contains(&number)
    }

    fn link(&mut self, key: Key, value: &[u8], sign: i8) -> Verdict {
        let directory = well_formed(decode_link(value))?.0;
        count(&mut self.linked, (directory, key.offset, key.object), sign);
        let file = self.file(key.object, sign)?;
        file.directory_names -= i64::from(sign) * i64::from(file.is_directory());
        file.parent = file.parent.or((sign == NEW).then_some(directory));
        Ok(())
    }

    fn hashed_names(&mut self, key: Key, value: &[u8], sign: i8) -> Verdict {
        let (pairs, mut seen) = (well_formed(decode_pairs(value))?, FxHashSet::default());
        for &(name, value) in &pairs {
            let hash = name_hash(self.after.hash_seed, self.limits, name);
            require(hash == key.offset, "keeps a name under the wrong hash")?;
            require(pairs.len() == 1 || seen.insert(name), "has a name twice")?;
            if key.kind == Kind::XATTR {
                let listed_bytes = i64::from(sign) * (name.len() as i64 + 1);
                self.file(key.object, sign)?.xattr_name_bytes -= listed_bytes;
            } else {
                let Target { id, cookie } = well_formed(Target::decode(value))?;
                count(&mut self.hashed, (key.object, cookie, id.0, name.to_vec()), sign);
            }
        }
        Ok(())
    }

    fn entry(&mut self, key: Key, value: &[u8], sign: i8) -> Verdict {
        let Entry { id: ObjectId(id), kind, name } = well_formed(Entry::decode(value))?;
        count(&mut self.linked, (key.object, key.offset, id), -sign);
        count(&mut self.hashed, (key.object, key.offset, id, name.to_vec()), -sign);
        let directory = self.file(key.object, sign)?;
        directory.entries -= i128::from(sign);
        directory.links -= i64::from(sign) * i64::from(kind == FileKind::Directory);
        let file = self.file(id, sign)?;
        file.links -= i64::from(sign);
        require(file.shape.kind == kind, "has an entry of the wrong type")?;
        require(self.was_handed_out(key.offset), "has a cookie that was never handed out")
    }

    fn record(&mut self, key: Key, value: &[u8], sign: i8) -> Verdict {
        let (record, file) = (well_formed(Record::decode(value))?, self.file(key.object, sign)?);
        file.filled_bytes -= i128::from(sign) * i128::from(record.plain_bytes());
        file.shape.admits(key.offset, record.plain_bytes())?;
        require(!matches!(record, Record::Lost(_)), "has a lost record")
    }

    /// Whether the directories above `id` lead to one that is `settled`, which they all become.
    /// That keeps the check linear, and reports a loop once.
    fn reaches_top(&self, mut id: u64, settled: &mut FxHashSet<u64>) -> bool {
        let mut path = FxHashSet::default();
        while !settled.contains(&id) && path.insert(id) {
            let linked = self.files.get(&id).and_then(|file| file.parent);
            id = linked.or_else(|| Some(self.first(Kind::LINK, id, decode_link)?.0)).unwrap_or(id);
        }
        let reaches = settled.contains(&id);
        settled.extend(path);
        reaches
    }

    /// Empty if the new tree keeps the rules.
    pub fn finish(mut self) -> Vec<String> {
        let (before, after) = (self.before, self.after);
        let top = self.file(TOP, NEW).ok().map(|top| (top.shape.kind, top.shape.record_bytes));
        let verdict = match after.volume {
            Some(volume) => require(
                top == Some((FileKind::File, volume.block_bytes)) && after.files == 1,
                "is not the one file of a volume",
            ),
            None => {
                require(matches!(top, Some((FileKind::Directory, _))), "is not a top directory")
            }
        };
        self.judge(TOP, verdict);
        let mut ids: Vec<u64> = self.files.keys().copied().collect();
        ids.sort_unstable();
        let mut settled = FxHashSet::from_iter([TOP]);
        for id in ids {
            let file = &self.files[&id];
            // A new loop has a new link in it.
            let has_moved = file.is_directory() && file.parent.is_some();
            let (balances, is_reachable) =
                (file.balances(), !has_moved || self.reaches_top(id, &mut settled));
            self.judge(id, balances);
            self.judge(id, require(is_reachable, "cannot be reached from the top directory"));
        }

        let linked = self.linked.iter().map(|(name, &count)| (name.0, count, true));
        let hashed = self.hashed.iter().map(|(name, &count)| (name.0, count, false));
        let mut unmatched = Vec::from_iter(linked.chain(hashed).map(|name| match name {
            (directory, 1.., _) => (directory, "has a name or link with no entry"),
            (directory, _, true) => (directory, "has an entry whose file does not link back"),
            (directory, _, false) => (directory, "has an entry that cannot be looked up"),
        }));
        unmatched.sort_unstable();
        unmatched.dedup();
        unmatched.into_iter().for_each(|(directory, problem)| self.judge(directory, Err(problem)));

        let files = i128::from(before.files) + self.added_files;
        if files != after.files.into() {
            self.problems.push(format!("it has {files} files, but claims {}", after.files));
        }
        if after.next_object < before.next_object.max(FIRST_ID) {
            self.problems.push("its next file id is one that may be in use".to_owned());
        }
        if before.tree.top.is_some() && after.hash_seed != before.hash_seed {
            self.problems.push("its names are hashed unlike the snapshot before".to_owned());
        }
        self.problems
    }
}

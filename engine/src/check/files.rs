//! The rules of a tree of files, applied to what differs from a tree that is known to keep them.
//!
//! Nearly every rule is a sum: what an inode claims, less what the other items account for, is
//! zero. So an old item is subtracted, a new one added, and the rest need not be read. A whole
//! tree is checked as its difference from an empty one.

use std::collections::hash_map;
use std::hash::Hash;
use std::mem::take;
use std::ops::{ControlFlow, Range};

use cenote_pool::Error as PoolError;
use rustc_hash::{FxHashMap, FxHashSet};

use super::MAX_PROBLEMS;
use super::balance::{File, Residue, Shape, Verdict, require};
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
/// Items mostly refer to files in the order of their ids.
const INODES_PER_LOOKUP: usize = 32;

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
    /// How many files and names are kept before they are folded into `residue`.
    capacity: usize,
    residue: Option<Residue>,
    problems: Vec<String>,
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

impl<'a, S: NodeSource<Error = PoolError>> FileCheck<'a, S> {
    /// `before` keeps the rules, or is [`Contents::default`].
    pub fn new(
        source: &'a S,
        before: &'a Contents,
        after: &'a Contents,
        limits: &'a Limits,
    ) -> Self {
        let (files, added_files, linked, hashed, residue, problems) = Default::default();
        let capacity = usize::MAX;
        Self {
            source,
            before,
            after,
            limits,
            files,
            added_files,
            linked,
            hashed,
            capacity,
            residue,
            problems,
        }
    }

    /// Bounds its memory. In a large change it then cannot say which file's counts are wrong.
    pub fn bounded(self) -> Self {
        Self { capacity: 32 * self.limits.step_items, ..self }
    }

    /// Must be told of every item that differs, in key order, which brings the inodes first.
    pub fn change(&mut self, key: Key, old: Option<&[u8]>, new: Option<&[u8]>) {
        if self.files.len() + self.linked.len() + self.hashed.len() > self.capacity {
            self.fold();
        }
        if let Some(old) = old {
            // Whatever is wrong with it is wrong with the tree before.
            _ = self.item(key, old, OLD);
        }
        if let Some(new) = new {
            let verdict = self.item(key, new, NEW);
            self.judge(key.object, verdict);
        }
    }

    fn fold(&mut self) {
        self.check_moves();
        let residue = self.residue.get_or_insert_default();
        for (id, file) in self.files.drain() {
            file.sums()
                .into_iter()
                .zip(2_u8..)
                .for_each(|(sum, which)| residue.add((which, id), sum));
        }
        self.linked.drain().for_each(|(name, count)| residue.add((0_u8, name), count.into()));
        self.hashed.drain().for_each(|(name, count)| residue.add((1_u8, name), count.into()));
    }

    fn judge(&mut self, id: u64, verdict: Verdict) {
        if let Err(problem) = verdict
            && self.problems.len() < MAX_PROBLEMS
        {
            self.problems.push(format!("file {id} {problem}"));
        }
    }

    /// Visits up to `most` items, for as long as they can be read.
    fn read(
        &self,
        of: &Contents,
        keys: Range<Key>,
        mut most: usize,
        mut visit: impl FnMut(Key, &[u8]),
    ) {
        _ = tree::scan(self.source, &of.tree, keys, |key, value| {
            visit(key, value);
            most -= 1;
            Ok(if most > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
    }

    fn load_inodes(&mut self, of: &Contents, first: u64, most: usize, is_deleted: bool) {
        let (mut files, keys) =
            (take(&mut self.files), Kind::INODE.key(first, 0)..Kind::INODE.all().end);
        self.read(of, keys, most, |key, value| {
            let is_wanted = key.offset == 0 && (key.object == first || !is_deleted);
            if let (true, Ok(inode)) = (is_wanted, Inode::decode(ObjectId(key.object), value)) {
                files
                    .entry(key.object)
                    .or_insert(File { is_deleted, ..File::new(Shape::of(&inode)) });
            }
        });
        self.files = files;
    }

    /// The file that an item refers to. Only an old item may refer to one that is deleted.
    fn file(&mut self, id: u64, sign: i8) -> Result<&mut File, &'static str> {
        for (of, most, is_deleted) in
            [(self.after, INODES_PER_LOOKUP, false), (self.before, 1, true)]
        {
            if !self.files.contains_key(&id) {
                self.load_inodes(of, id, most, is_deleted);
            }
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
            match self.files.get(&id).and_then(|file| file.parent) {
                Some(parent) => id = parent,
                None => self.read(self.after, Kind::LINK.from(id, 0), 1, |_, value| {
                    id = decode_link(value).map_or(id, |parent| parent.0);
                }),
            }
        }
        let reaches = settled.contains(&id);
        settled.extend(path);
        reaches
    }

    /// A new loop of directories has a new link in it.
    fn check_moves(&mut self) {
        let moved =
            self.files.iter().filter(|(_, file)| file.is_directory() && file.parent.is_some());
        let (mut moved, mut settled) =
            (Vec::from_iter(moved.map(|(&id, _)| id)), FxHashSet::from_iter([TOP]));
        moved.sort_unstable();
        for id in moved {
            let is_reachable = self.reaches_top(id, &mut settled);
            self.judge(id, require(is_reachable, "cannot be reached from the top directory"));
        }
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
        if self.residue.is_some() {
            self.fold();
        }
        if self.residue.as_ref().is_some_and(|residue| !residue.is_zero()) {
            self.problems.push("its files' links, names or sizes do not add up".to_owned());
        }
        let unbalanced =
            self.files.iter().filter_map(|(&id, file)| Some((id, file.balances().err()?)));
        let mut unbalanced = Vec::from_iter(unbalanced);
        unbalanced.sort_unstable();
        unbalanced.into_iter().for_each(|(id, problem)| self.judge(id, Err(problem)));
        self.check_moves();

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

//! The rules of a tree of files. Items arrive in key order, so inodes come first.

use std::collections::BTreeMap;

use cenote_pool::HashForm;
use rustc_hash::FxHashMap;

use super::MAX_PROBLEMS;
use crate::dataset::FIRST_ID;
use crate::env::Limits;
use crate::format::dataset::Contents;
use crate::format::inode::Inode;
use crate::format::items::{Entry, Record, Target, decode_link, decode_pairs};
use crate::format::key::{Key, Kind};
use crate::fs::name_hash;
use crate::types::{FileKind, ObjectId};

/// What an inode claims, less what the items so far account for. All must end at zero.
struct File {
    kind: FileKind,
    size: u64,
    record_bytes: u32,
    is_orphan: bool,
    links: i64,
    entries: i128,
    filled_bytes: i128,
    xattr_name_bytes: i64,
    parent: Option<u64>,
}

/// A name, as each of its three items describes it.
#[derive(Default)]
struct Name {
    linked: Option<u64>,
    hashed: Option<(u64, Vec<u8>)>,
}

pub struct FileCheck<'a> {
    contents: &'a Contents,
    limits: &'a Limits,
    files: BTreeMap<u64, File>,
    /// By directory and cookie; removed when the entry confirms it.
    names: FxHashMap<(u64, u64), Name>,
    problems: Vec<String>,
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn well_formed<T>(decoded: cenote_pool::Result<T>) -> Result<T, &'static str> {
    decoded.map_err(|_| "has a malformed item")
}

impl<'a> FileCheck<'a> {
    pub fn new(contents: &'a Contents, limits: &'a Limits) -> Self {
        Self {
            contents,
            limits,
            files: BTreeMap::new(),
            names: FxHashMap::default(),
            problems: Vec::new(),
        }
    }

    fn judge(&mut self, id: u64, verdict: Verdict) {
        if let Err(problem) = verdict
            && self.problems.len() < MAX_PROBLEMS
        {
            self.problems.push(format!("file {id} {problem}"));
        }
    }

    fn file(&mut self, id: u64) -> Result<&mut File, &'static str> {
        self.files.get_mut(&id).ok_or("refers to an inode that does not exist")
    }

    pub fn item(&mut self, key: Key, value: &[u8]) {
        let verdict = match key.kind {
            Kind::INODE | Kind::ORPHAN if key.offset != 0 => Err("has an item in the wrong place"),
            Kind::INODE => self.inode(key, value),
            Kind::LINK => self.link(key, value),
            Kind::NAME | Kind::XATTR => self.hashed_names(key, value),
            Kind::ENTRY => self.entry(key, value),
            Kind::RECORD => self.record(key, value),
            Kind::ORPHAN => self.file(key.object).and_then(|file| {
                require(
                    std::mem::take(&mut file.is_orphan),
                    "is listed as an orphan, yet has links",
                )
            }),
            _ => Err("has an item of an unknown kind"),
        };
        self.judge(key.object, verdict);
    }

    fn inode(&mut self, key: Key, value: &[u8]) -> Verdict {
        let Inode { attributes, xattr_name_bytes, .. } =
            well_formed(Inode::decode(ObjectId(key.object), value))?;
        let is_directory = attributes.kind == FileKind::Directory;
        // `.` is a link that no entry accounts for, and so is the top directory's `..`.
        let implied = i64::from(is_directory && attributes.links > 0)
            + i64::from(key.object == ObjectId::ROOT.0);
        let file = File {
            kind: attributes.kind,
            size: attributes.size,
            record_bytes: attributes.record_bytes,
            is_orphan: attributes.links == 0,
            links: i64::from(attributes.links) - implied,
            entries: if is_directory { attributes.size.into() } else { 0 },
            filled_bytes: attributes.filled_bytes.into(),
            xattr_name_bytes: xattr_name_bytes.into(),
            parent: None,
        };
        self.files.insert(key.object, file);
        require(
            key.object == ObjectId::ROOT.0 || self.was_handed_out(key.object),
            "has an id that was never handed out",
        )?;
        let is_filled = attributes.size > 0 && attributes.filled_bytes == attributes.size;
        require(
            attributes.kind != FileKind::Symlink || is_filled,
            "is a symlink without a whole target",
        )
    }

    /// Ids and cookies come from one counter.
    fn was_handed_out(&self, number: u64) -> bool {
        (FIRST_ID..self.contents.next_object).contains(&number)
    }

    fn link(&mut self, key: Key, value: &[u8]) -> Verdict {
        let directory = well_formed(decode_link(value))?.0;
        let file = self.file(key.object)?;
        let has_another = file.parent.replace(directory).is_some();
        require(!has_another || file.kind != FileKind::Directory, "is a directory with two names")?;
        let other =
            self.names.entry((directory, key.offset)).or_default().linked.replace(key.object);
        require(other.is_none(), "shares its cookie with another")
    }

    fn hashed_names(&mut self, key: Key, value: &[u8]) -> Verdict {
        let pairs = well_formed(decode_pairs(value))?;
        for (index, &(name, value)) in pairs.iter().enumerate() {
            let hash = name_hash(self.contents.hash_seed, self.limits, name);
            require(hash == key.offset, "keeps a name under the wrong hash")?;
            require(pairs[..index].iter().all(|pair| pair.0 != name), "has a name twice")?;
            if key.kind == Kind::XATTR {
                self.file(key.object)?.xattr_name_bytes -= name.len() as i64 + 1;
            } else {
                let Target { id, cookie } = well_formed(Target::decode(value))?;
                let other = self
                    .names
                    .entry((key.object, cookie))
                    .or_default()
                    .hashed
                    .replace((id.0, name.to_vec()));
                require(other.is_none(), "has two names with one cookie")?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, key: Key, value: &[u8]) -> Verdict {
        let entry = well_formed(Entry::decode(value))?;
        let Name { linked, hashed } =
            self.names.remove(&(key.object, key.offset)).unwrap_or_default();
        let directory = self.file(key.object)?;
        directory.entries -= 1;
        directory.links -= i64::from(entry.kind == FileKind::Directory);
        let file = self.file(entry.id.0)?;
        file.links -= 1;
        require(file.kind == entry.kind, "has an entry of the wrong type")?;
        require(self.was_handed_out(key.offset), "has a cookie that was never handed out")?;
        require(linked == Some(entry.id.0), "has an entry whose file does not link back")?;
        require(
            hashed == Some((entry.id.0, entry.name.to_vec())),
            "has an entry that cannot be looked up",
        )
    }

    fn record(&mut self, key: Key, value: &[u8]) -> Verdict {
        let (record, file) = (well_formed(Record::decode(value))?, self.file(key.object)?);
        let bytes = record.plain_bytes();
        file.filled_bytes -= i128::from(bytes);
        require(
            matches!(file.kind, FileKind::File | FileKind::Symlink),
            "has content, which its type cannot",
        )?;
        require(
            key.offset.is_multiple_of(file.record_bytes.into()) && bytes <= file.record_bytes,
            "has a misplaced record",
        )?;
        require(key.offset.saturating_add(bytes.into()) <= file.size, "has a record past its end")?;
        match record {
            Record::Stored(pointer) => {
                let is_whole = pointer.hash_form == HashForm::Whole && key.offset == 0;
                require(
                    is_whole || pointer.hash_form == HashForm::Subtree(key.offset),
                    "has a record hashed for another place",
                )
            }
            Record::Inline(_) => Ok(()),
            Record::Lost(_) => Err("has a lost record"),
        }
    }

    /// Marks the directories above `id` as leading to the top, unless they loop or end elsewhere.
    fn reaches_top(&mut self, id: u64) -> bool {
        let above = std::iter::successors(Some(id), |id| self.files.get(id)?.parent);
        let path: Vec<_> =
            above.take_while(|&id| id != ObjectId::ROOT.0).take(self.files.len()).collect();
        let reaches = path.last().is_none_or(|last| {
            self.files.get(last).is_some_and(|at| at.parent == Some(ObjectId::ROOT.0))
        });
        // Pointing them all at the top keeps the check linear, and reports a loop once.
        for id in &path {
            self.files.entry(*id).and_modify(|file| file.parent = Some(ObjectId::ROOT.0));
        }
        reaches
    }

    pub fn finish(mut self) -> Vec<String> {
        let top = self.files.get(&ObjectId::ROOT.0).map(|top| (top.kind, top.parent));
        self.judge(
            ObjectId::ROOT.0,
            require(top == Some((FileKind::Directory, None)), "is not a top directory"),
        );
        for id in self.files.keys().copied().collect::<Vec<_>>() {
            let file = &self.files[&id];
            let verdict = require(file.links == 0, "misstates its links")
                .and(require(file.entries == 0, "misstates its entries"))
                .and(require(file.filled_bytes == 0, "misstates its filled bytes"))
                .and(require(file.xattr_name_bytes == 0, "misstates its extended attributes"))
                .and(require(!file.is_orphan, "has no links, yet is not listed as an orphan"));
            let is_reachable = file.parent.is_none() || self.reaches_top(id);
            self.judge(
                id,
                verdict.and(require(is_reachable, "cannot be reached from the top directory")),
            );
        }
        if let Some(directory) = self.names.keys().map(|name| name.0).min() {
            self.judge(directory, Err("has a name or link with no entry"));
        }
        if self.files.len() as u64 != self.contents.files {
            self.problems.push(format!(
                "it has {} files, but claims {}",
                self.files.len(),
                self.contents.files
            ));
        }
        self.problems
    }
}

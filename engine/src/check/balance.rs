//! What is known of one file while its items go by, and a summary of any number of files.

use std::hash::{BuildHasher, Hash, RandomState};

use crate::format::inode::Inode;
use crate::types::FileKind;

pub type Verdict = Result<(), &'static str>;

pub fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// What a file's records must fit.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: FileKind,
    pub size: u64,
    pub record_bytes: u32,
}

pub struct File {
    pub shape: Shape,
    pub is_deleted: bool,
    /// The directory of one of its new links.
    pub parent: Option<u64>,
    // What its inode claims, less what the items so far account for. All must end at zero.
    pub links: i64,
    pub directory_names: i64,
    pub orphan_items: i8,
    pub entries: i128,
    pub filled_bytes: i128,
    pub xattr_name_bytes: i64,
}

impl Shape {
    pub fn of(inode: &Inode) -> Self {
        let file = &inode.attributes;
        Self { kind: file.kind, size: file.size, record_bytes: file.record_bytes }
    }

    pub fn admits(self, offset: u64, bytes: u32) -> Verdict {
        let has_content = matches!(self.kind, FileKind::File | FileKind::Symlink);
        require(has_content, "has content, which its type cannot")?;
        let is_placed = offset.is_multiple_of(self.record_bytes.into());
        require(is_placed && bytes <= self.record_bytes, "has a misplaced record")?;
        require(offset.saturating_add(bytes.into()) <= self.size, "has a record past its end")
    }
}

impl File {
    pub fn new(shape: Shape) -> Self {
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

    pub fn is_directory(&self) -> bool {
        self.shape.kind == FileKind::Directory
    }

    pub fn sums(&self) -> [i128; 6] {
        let [links, names, xattrs] =
            [self.links, self.directory_names, self.xattr_name_bytes].map(i128::from);
        [links, names, xattrs, self.orphan_items.into(), self.entries, self.filled_bytes]
    }

    pub fn balances(&self) -> Verdict {
        require(self.directory_names >= 0 || self.is_deleted, "is a directory with two names")?;
        require(self.links == 0 && self.directory_names == 0, "misstates its links")?;
        require(self.entries == 0, "misstates its entries")?;
        require(self.filled_bytes == 0, "misstates its filled bytes")?;
        require(self.xattr_name_bytes == 0, "misstates its extended attributes")?;
        require(self.orphan_items <= 0, "has no links, yet is not listed as an orphan")?;
        require(self.orphan_items >= 0, "is listed as an orphan, yet has links")
    }
}

/// Counts that must all end at zero, in constant memory: each is weighted by a keyed hash of its
/// name. Whoever wrote the items does not know the key, so wrong counts cancel with odds of 2^-64.
#[derive(Default)]
pub struct Residue {
    hasher: RandomState,
    sum: i128,
}

impl Residue {
    pub fn add(&mut self, name: impl Hash, count: i128) {
        if count != 0 {
            self.sum = self.sum.wrapping_add(count.wrapping_mul(self.hasher.hash_one(name).into()));
        }
    }

    pub fn is_zero(&self) -> bool {
        self.sum == 0
    }
}

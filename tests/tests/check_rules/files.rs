//! Defects in a tree of files.

use cenote_engine::format::items::{
    Entry, Record, Target, decode_pairs, encode_link, encode_pairs,
};
use cenote_engine::format::key::Kind;
use cenote_engine::{FileKind, ObjectId, VolumeShape};
use cenote_pool::{HashForm, Txg};

use crate::defects::{Defect, assert_each_is_reported};
use crate::planter::Planter;

// The ids of a specimen's files. The cookie of a file's first name is its id.
pub const TOP: u64 = 1;
pub const OUTER: u64 = 16;
const TWIN_COOKIE: u64 = 17;
pub const MEDIUM: u64 = 18;
pub const LARGE: u64 = 19;
const LINK: u64 = 20;
pub const PIPE: u64 = 21;
const ORPHAN: u64 = 22;
const INNER: u64 = 32;
pub const SMALL: u64 = 33;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// Changes the list of hashed names that holds `name`.
fn names(planter: &mut Planter<'_>, name: &str, change: impl Fn(&mut Pairs)) {
    planter.items(Kind::NAME, |_, value| {
        let pairs = decode_pairs(value).expect("a list of names");
        let mut pairs: Pairs = pairs.iter().map(|pair| (pair.0.into(), pair.1.into())).collect();
        if pairs[0].0 == name.as_bytes() {
            change(&mut pairs);
            *value = encode_pairs(pairs.iter().map(|pair| (&pair.0[..], &pair.1[..])));
        }
    });
}

fn target(id: u64, cookie: u64) -> Vec<u8> {
    Target { id: ObjectId(id), cookie }.encode()
}

fn link(directory: u64) -> Vec<u8> {
    encode_link(ObjectId(directory))
}

fn entry(id: u64, kind: FileKind, name: &str) -> Vec<u8> {
    Entry { id: ObjectId(id), kind, name: name.as_bytes() }.encode()
}

const INODES: &[Defect] = &[
    ("file 21 has a malformed item", |at| at.set(Kind::INODE.key(PIPE, 0), vec![0])),
    ("file 22 has an item of an unknown kind", |at| {
        at.insert(Kind::ORPHAN.key(ORPHAN, 0), Kind(8).key(ORPHAN, 0), Vec::new())
    }),
    ("file 21 refers to an inode that does not exist", |at| at.remove(Kind::INODE.key(PIPE, 0))),
    ("file 33 has an id that was never handed out", |at| {
        at.dataset("plain", |record| record.contents.next_object = SMALL)
    }),
    ("file 21 has an item in the wrong place", |at| {
        at.rekey(Kind::INODE.key(PIPE, 0), Kind::INODE.key(PIPE, 1))
    }),
    ("file 1 is not a top directory", |at| {
        at.inode(TOP, |inode| inode.attributes.kind = FileKind::File)
    }),
    ("file 33 misstates its links", |at| at.inode(SMALL, |inode| inode.attributes.links = 1)),
    ("file 16 misstates its links", |at| at.inode(OUTER, |inode| inode.attributes.links = 4)),
    ("file 16 misstates its entries", |at| at.inode(OUTER, |inode| inode.attributes.size = 0)),
    ("file 19 misstates its filled bytes", |at| {
        at.inode(LARGE, |inode| inode.attributes.filled_bytes -= 1)
    }),
    ("file 33 misstates its extended attributes", |at| {
        at.inode(SMALL, |inode| inode.xattr_name_bytes = 0)
    }),
    ("file 20 is a symlink without a whole target", |at| {
        at.inode(LINK, |inode| inode.attributes.size += 1)
    }),
    ("file 22 has no links, yet is not listed as an orphan", |at| {
        at.remove(Kind::ORPHAN.key(ORPHAN, 0))
    }),
    ("file 33 is listed as an orphan, yet has links", |at| {
        at.insert(Kind::ORPHAN.key(ORPHAN, 0), Kind::ORPHAN.key(SMALL, 0), Vec::new())
    }),
    ("file 22 has an item in the wrong place", |at| {
        at.rekey(Kind::ORPHAN.key(ORPHAN, 0), Kind::ORPHAN.key(ORPHAN, 1))
    }),
    ("file 16 is a removed directory with entries", |at| {
        at.inode(OUTER, |inode| inode.attributes.links = 0)
    }),
    ("file 1 is not the one file of a volume", |at| {
        let shape = VolumeShape { size_bytes: 1 << 20, block_bytes: 8192 };
        at.dataset("plain", |plain| plain.contents.volume = Some(shape))
    }),
    ("it has 9 files, but claims 10", |at| at.dataset("plain", |plain| plain.contents.files += 1)),
];

const NAMES: &[Defect] = &[
    ("file 21 has a malformed item", |at| at.set(Kind::LINK.key(PIPE, PIPE), vec![0])),
    ("file 1 has a malformed item", |at| at.set(Kind::ENTRY.key(TOP, PIPE), vec![0])),
    ("file 1 has a malformed item", |at| names(at, "pipe", |pairs| pairs[0].1.clear())),
    ("file 33 has a malformed item", |at| at.items(Kind::XATTR, |_, value| value.push(0))),
    ("file 32 is a directory with two names", |at| {
        at.insert(Kind::LINK.key(INNER, INNER), Kind::LINK.key(INNER, 40), link(TOP))
    }),
    ("file 1 has a name or link with no entry", |at| {
        at.rekey(Kind::LINK.key(PIPE, PIPE), Kind::LINK.key(PIPE, LINK))
    }),
    ("file 1 keeps a name under the wrong hash", |at| {
        names(at, "pipe", |pairs| pairs[0].0 = b"tube".into())
    }),
    ("file 33 keeps a name under the wrong hash", |at| {
        at.items(Kind::XATTR, |key, _| key.offset += 1)
    }),
    ("file 1 has a name twice", |at| names(at, "pipe", |pairs| pairs.extend_from_within(..))),
    ("file 1 has an entry that cannot be looked up", |at| {
        names(at, "pipe", |pairs| pairs[0].1 = target(PIPE, LINK))
    }),
    ("file 1 has an entry of the wrong type", |at| {
        at.set(Kind::ENTRY.key(TOP, PIPE), entry(PIPE, FileKind::Socket, "pipe"))
    }),
    ("file 1 has a cookie that was never handed out", |at| move_cookie(at, 1 << 40)),
    ("file 1 has a cookie that was never handed out", |at| move_cookie(at, 2)),
    ("file 1 has an entry whose file does not link back", |at| {
        at.remove(Kind::LINK.key(SMALL, TWIN_COOKIE))
    }),
    ("file 1 has an entry that cannot be looked up", |at| {
        at.set(Kind::ENTRY.key(TOP, PIPE), entry(PIPE, FileKind::Fifo, "tube"))
    }),
    ("file 1 has a name or link with no entry", |at| {
        at.insert(Kind::LINK.key(PIPE, PIPE), Kind::LINK.key(PIPE, 30), link(TOP))
    }),
    ("file 16 cannot be reached from the top directory", |at| {
        at.set(Kind::LINK.key(OUTER, OUTER), link(INNER))
    }),
];

/// Gives the top directory's first or last entry another cookie, in all three of its items.
fn move_cookie(at: &mut Planter<'_>, cookie: u64) {
    let (id, name) = if cookie < OUTER { (OUTER, "outer") } else { (PIPE, "pipe") };
    at.rekey(Kind::LINK.key(id, id), Kind::LINK.key(id, cookie));
    at.rekey(Kind::ENTRY.key(TOP, id), Kind::ENTRY.key(TOP, cookie));
    names(at, name, |pairs| pairs[0].1 = target(id, cookie));
}

const RECORDS: &[Defect] = &[
    ("file 33 has a malformed item", |at| at.set(Kind::RECORD.key(SMALL, 0), vec![9])),
    ("file 21 has content, which its type cannot", |at| {
        let content = Record::Inline(b"x").encode();
        at.insert(Kind::RECORD.key(LINK, 0), Kind::RECORD.key(PIPE, 0), content)
    }),
    ("file 19 has a misplaced record", |at| {
        at.rekey(Kind::RECORD.key(LARGE, 8192), Kind::RECORD.key(LARGE, 8193))
    }),
    ("file 19 has a misplaced record", |at| {
        at.inode(LARGE, |inode| inode.attributes.record_bytes = 4096)
    }),
    ("file 18 has a record past its end", |at| at.inode(MEDIUM, |file| file.attributes.size -= 1)),
    ("file 19 is damaged at 0", |at| {
        at.pointer(LARGE, |pointer| pointer.hash_form = HashForm::Subtree(8192))
    }),
    ("file 33 has a lost record", |at| {
        at.set(Kind::RECORD.key(SMALL, 0), Record::Lost(6).encode())
    }),
    ("file 18 is damaged at 0", |at| at.pointer(MEDIUM, |pointer| pointer.sums[0] ^= 1)),
    ("file 18 is damaged at 0", |at| at.pointer(MEDIUM, |pointer| pointer.hash[0] ^= 1)),
    ("an impossible birth", |at| at.pointer(MEDIUM, |pointer| pointer.birth = Txg(0))),
    ("an impossible birth", |at| at.pointer(MEDIUM, |pointer| pointer.birth = Txg(1000))),
    ("an impossible birth", |at| at.pointer(MEDIUM, |pointer| pointer.birth.0 += 1)),
    ("plain: its files have", |at| at.dataset("plain", |plain| plain.contents.records.count += 1)),
];

#[test]
fn inodes() {
    assert_each_is_reported(INODES);
}

#[test]
fn directories_and_attributes() {
    assert_each_is_reported(NAMES);
}

#[test]
fn records() {
    assert_each_is_reported(RECORDS);
}

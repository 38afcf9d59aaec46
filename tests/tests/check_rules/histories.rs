//! Defects in what datasets share and hand on, and in the figures that follow from that.

use std::cell::Cell;

use cenote_engine::format::catalogue::{DatasetId, Deadlist, SharedRun};
use cenote_engine::format::dataset::ResumePoint;
use cenote_engine::format::key::{Key, Kind};
use cenote_engine::{FileKind, Timestamp};
use cenote_pool::Txg;

use crate::defects::{Defect, assert_each_is_reported};
use crate::files::{LARGE, MEDIUM, OUTER, PIPE, SMALL, TOP};
use crate::planter::{CLONE, Planter};

/// Only an inode differs from the origin's, and the items that it no longer suits are shared.
const CHANGES: &[Defect] = &[
    ("clone: file 18 has a record past its end", |at| {
        at.clone_only().inode(MEDIUM, |inode| inode.attributes.size -= 1)
    }),
    ("clone: file 19 has a misplaced record", |at| {
        at.clone_only().inode(LARGE, |inode| inode.attributes.record_bytes *= 2)
    }),
    ("clone: file 21 has changed its type", |at| {
        at.clone_only().inode(PIPE, |inode| inode.attributes.kind = FileKind::Socket)
    }),
    ("clone: file 21 misstates its links", |at| at.clone_only().remove(Kind::INODE.key(PIPE, 0))),
    ("clone: file 1 is not a top directory", |at| at.clone_only().remove(Kind::INODE.key(TOP, 0))),
    ("clone: file 16 misstates its entries", |at| {
        at.clone_only().inode(OUTER, |inode| inode.attributes.size += 1)
    }),
    ("clone: file 33 misstates its extended attributes", |at| {
        at.clone_only().inode(SMALL, |inode| inode.xattr_name_bytes = 0)
    }),
    ("clone: it has 9 files, but claims 8", |at| at.dataset("clone", |it| it.contents.files -= 1)),
    ("clone: its next file id is one that may be in use", |at| {
        at.dataset("clone", |clone| clone.contents.next_object -= 1)
    }),
    ("clone: its names are hashed unlike", |at| {
        at.dataset("clone", |it| it.contents.hash_seed ^= 1)
    }),
];

fn borrowed(at: &mut Planter<'_>, change: impl Fn(&mut Deadlist)) {
    at.deadlists(|list| {
        if list.filesystem == CLONE {
            change(list);
        }
    });
}

const CLONES: &[Defect] = &[
    ("sectors are used twice", |at| at.dataset("clone", |clone| clone.origin = None)),
    ("clone: its deadlists are not what it left to tank@old", |at| {
        borrowed(at, |list| list.filesystem = DatasetId::POOL)
    }),
    ("clone: its deadlists are not what it left to tank@old", |at| {
        borrowed(at, |list| list.tally.count += 1)
    }),
    ("sectors are used twice", |at| {
        borrowed(at, |list| (list.filesystem, list.frees) = (DatasetId::POOL, true))
    }),
    ("is held by no snapshot", |at| {
        borrowed(at, |list| (list.first, list.last) = (Txg(1), Txg(1)))
    }),
    ("plain: its property \"quota\" is invalid", |at| {
        at.dataset("plain", |plain| _ = plain.received.insert("quota".into(), "-1".into()))
    }),
    ("plain: it has what its kind of dataset cannot", |at| {
        at.dataset("plain", |plain| _ = plain.holds.insert("keep".into(), Timestamp::default()))
    }),
    ("plain: it has what its kind of dataset cannot", |at| {
        let (snapshot, next) = ("tank@new".into(), Key::MIN);
        let point = ResumePoint { snapshot, guid: 1, from_guid: 0, flags: 0, next };
        at.dataset("plain", |plain| plain.resume = Some(point.clone().into()))
    }),
    ("#mark: it has what its kind of dataset cannot", |at| {
        at.dataset("mark", |mark| mark.contents.records.count = 1)
    }),
];

const DESTROYED: &[Defect] = &[
    ("misstates its size", |at| at.doomed_trees(|doomed| doomed.bytes += 1)),
    ("sectors are leaked", |at| at.doomed_trees(|doomed| doomed.after = Txg(1000))),
    ("sectors are in use, yet marked free", |at| at.doomed_trees(|doomed| doomed.from = Key::MIN)),
    ("a tree node cannot be read", |at| {
        at.doomed_trees(|doomed| doomed.tree.top.iter_mut().for_each(|top| top.hash[0] ^= 1))
    }),
];

fn shared(at: &mut Planter<'_>, change: impl Fn(&mut u64, &mut SharedRun)) {
    at.items(Kind::SHARED, |key, value| {
        let mut run = SharedRun::decode(value).expect("a shared run");
        change(&mut key.object, &mut run);
        *value = run.encode();
    });
}

const SHARING: &[Defect] = &[
    ("3 sectors are counted as cloned more often", |at| shared(at, |_, run| run.extra += 1)),
    ("3 sectors are used twice", |at| shared(at, |start, _| *start += 1 << 40)),
    ("3 sectors are counted as cloned more often", |at| shared(at, |start, _| *start += 1 << 40)),
    ("sectors are metadata, yet counted as cloned", |at| {
        let last = Cell::new(0);
        shared(at, |start, _| last.set(*start));
        shared(at, |start, run| run.sectors += if *start == last.get() { 1 << 20 } else { 0 })
    }),
];

fn larger_lists(at: &mut Planter<'_>) {
    at.deadlists(|list| list.tally.allocated_bytes += 1);
}

fn larger_clone(at: &mut Planter<'_>) {
    at.dataset("clone", |clone| clone.contents.records.allocated_bytes += 1);
}

/// The engine works these out from stored sums, so a wrong sum shows in them.
const FIGURES: &[Defect] = &[
    ("clone: its referenced is", larger_clone),
    ("clone: its usedbydataset is", larger_clone),
    ("clone: its stored size is", larger_clone),
    ("tank: its usedbychildren is", |at| {
        at.dataset("plain", |plain| plain.contents.records.allocated_bytes += 1)
    }),
    ("clone: its usedbyrefreservation is", larger_clone),
    ("clone: its logicalreferenced is", |at| {
        at.dataset("clone", |clone| clone.contents.records.plain_bytes += 1)
    }),
    ("clone: its written is", larger_lists),
    ("tank: its used is", larger_lists),
    ("tank@old: its used is", larger_lists),
    ("tank: its usedbysnapshots is", larger_lists),
    ("tank: its logicalused is", |at| at.deadlists(|list| list.tally.plain_bytes += 1)),
];

#[test]
fn changes_since_a_snapshot() {
    assert_each_is_reported(CHANGES);
}

#[test]
fn clones_and_kinds() {
    assert_each_is_reported(CLONES);
}

#[test]
fn destroyed_trees() {
    assert_each_is_reported(DESTROYED);
}

#[test]
fn shared_blocks() {
    assert_each_is_reported(SHARING);
}

#[test]
fn figures() {
    assert_each_is_reported(FIGURES);
}

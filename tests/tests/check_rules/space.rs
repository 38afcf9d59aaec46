//! Defects in trees, the catalogue, deadlists, and the pool's own records.

use cenote_engine::format::catalogue::{DatasetId, decode_runs, encode_runs};
use cenote_engine::format::key::Kind;
use cenote_pool::format::link;
use cenote_pool::format::space::SpaceChange;
use cenote_pool::{Run, SECTOR_BYTES, Txg};
use cenote_tests::image::Structure;

use crate::defects::{Defect, assert_each_is_reported};
use crate::files::{LARGE, MEDIUM};
use crate::planter::Planter;

fn dead_runs(at: &mut Planter<'_>, change: impl Fn(&mut Vec<Run>)) {
    at.items(Kind::DEAD_RUNS, |_, value| {
        let mut runs = decode_runs(value).expect("runs");
        change(&mut runs);
        *value = encode_runs(&runs);
    });
}

const TREES: &[Defect] = &[
    ("plain: a tree node cannot be read", |at| at.leaf_pointer(|pointer| pointer.hash[0] ^= 1)),
    ("plain: metadata near object", |at| at.leaf_pointer(|pointer| pointer.sums[0] ^= 1)),
    ("plain: a tree node cannot be read", |at| {
        at.rekey(Kind::INODE.key(1, 0), Kind::ORPHAN.key(1, 0))
    }),
    ("plain: a record claims an impossible birth", |at| at.leaf_pointer(|leaf| leaf.birth.0 += 1)),
    ("plain: its tree has", |at| at.dataset("plain", |plain| plain.contents.tree.nodes.count += 1)),
    ("1 sectors are used twice", |at| {
        at.pointer(LARGE, |pointer| {
            pointer.runs = [Run { sectors: 1, ..pointer.runs[0] }; 2].into()
        })
    }),
    ("tank: its births do not say what it shares", |at| {
        at.pointers_of_tank(|pointer| pointer.birth = Txg(1))
    }),
];

const CATALOGUE: &[Defect] = &[
    ("tank@new: it was made in a commit that has not happened", |at| {
        at.dataset("new", |record| record.created_txg = Txg(1000))
    }),
    ("plain: its property \"recordsize\" is invalid", |at| {
        at.dataset("plain", |plain| _ = plain.properties.insert("recordsize".into(), "5".into()))
    }),
    ("misstates its size", |at| {
        at.deadlists(|list| list.tally.allocated_bytes += SECTOR_BYTES as u64)
    }),
    ("misstates its size", |at| at.deadlists(|list| list.next_item -= 1)),
    ("is held by no snapshot", |at| at.deadlists(|list| list.filesystem = DatasetId(2))),
    ("names commits that cannot be", |at| at.deadlists(|list| list.last = Txg(1000))),
    ("names commits that cannot be", |at| at.deadlists(|list| list.first = Txg(0))),
    ("tank: its deadlists are not what it left", |at| dead_runs(at, |runs| runs.push(runs[0]))),
    ("tank: its deadlists are not what it left", |at| dead_runs(at, |runs| runs[0].start.0 += 1)),
    ("runs that belong to no deadlist", |at| at.items(Kind::DEAD_RUNS, |key, _| key.object += 100)),
    ("runs that belong to no deadlist", |at| at.items(Kind::DEAD_RUNS, |_, value| value.push(0))),
    ("tank: its deadlists are not what it left to tank@old", |at| {
        at.deadlists(|list| list.filesystem = DatasetId::POOL)
    }),
];

const POOL: &[Defect] = &[
    ("sectors are used twice", |at| {
        at.deadlists(|list| (list.filesystem, list.frees) = (DatasetId::POOL, true))
    }),
    ("1 sectors are leaked", |at| {
        at.remove(Kind::RECORD.key(MEDIUM, 0));
        at.inode(MEDIUM, |inode| inode.attributes.filled_bytes = 0);
        at.dataset("plain", |plain| {
            let tally = &mut plain.contents.records;
            (tally.count, tally.plain_bytes) = (tally.count - 1, tally.plain_bytes - 3000);
            tally.allocated_bytes -= SECTOR_BYTES as u64;
        });
    }),
    ("sectors are in use, yet marked free", |at| {
        at.bytes(Structure::SpaceRecord, |bytes| {
            let (previous, mut changes) =
                link::decode::<SpaceChange>(bytes).expect("a space record");
            changes.retain(|change| !change.live);
            *bytes = link::encode(previous.as_ref(), &changes);
        })
    }),
    ("the record of free space is damaged", |at| {
        at.bytes(Structure::SpaceRecord, |bytes| bytes.push(0))
    }),
    ("the record of free space is damaged", |at| {
        at.root(|root| root.space.iter_mut().for_each(|(newest, _)| newest.hash[0] ^= 1))
    }),
    ("the intent log cannot be read", |at| at.bytes(Structure::LogEntry, |bytes| bytes.push(0))),
    ("the intent log cannot be read", |at| {
        at.table(|table| {
            table.members.iter_mut().for_each(|member| member.missed_from = Some(Txg(1)))
        })
    }),
];

#[test]
fn trees() {
    assert_each_is_reported(TREES);
}

#[test]
fn catalogue() {
    assert_each_is_reported(CATALOGUE);
}

#[test]
fn pool() {
    assert_each_is_reported(POOL);
}

//! Every decoder of a structure that is stored or sent. The first byte chooses one, and it gets the rest.
//!
//! What a decoder accepts must encode to bytes that decode to the same value.

use cenote_engine::ObjectId;
use cenote_engine::format::catalogue::{self, Deadlist, DoomedTree, EngineRoot, SharedRun};
use cenote_engine::format::dataset::{DatasetRecord, ResumePoint};
use cenote_engine::format::history::HistoryEntry;
use cenote_engine::format::inode::Inode;
use cenote_engine::format::items::{self, Entry, Record, Target};
use cenote_engine::format::key::Kind;
use cenote_engine::format::log;
use cenote_engine::format::node::{Node, TreeRoot};
use cenote_engine::format::notes::Notes;
use cenote_engine::format::stream::{
    Chain, Change, FrameKind, Header, Preamble, decode_token, encode_token,
};
use cenote_pool::format::forward::Forward;
use cenote_pool::format::label::{End, Label, TABLE_SLOTS};
use cenote_pool::format::member::MAX_PATH_BYTES;
use cenote_pool::format::region::Summary;
use cenote_pool::format::root::{Root, Seal};
use cenote_pool::format::space::SpaceChange;
use cenote_pool::format::table::Table;
use cenote_pool::format::{Cursor, frame, link};
use cenote_pool::{Pointer, Txg};
use cenote_tests::image::{History, Part, Specimen, Structure};
use zerocopy::IntoBytes;

use crate::stream::opened;

/// Returns the bytes encoded anew, if they were accepted.
type RoundTrip = fn(&[u8]) -> Option<Vec<u8>>;

/// Values borrow from their bytes, which a generic function could not allow for.
macro_rules! round_trip {
    ($decode:expr, |$value:ident| $encode:expr) => {
        |bytes| {
            let $value = $decode(bytes).ok()?;
            let encoded: Vec<u8> = $encode;
            assert_eq!($decode(&encoded[..]).as_ref(), Ok(&$value));
            Some(encoded)
        }
    };
}

pub const DECODERS: &[(&str, RoundTrip)] = &[
    ("frame", framed),
    ("label", label),
    ("seal", |bytes| Some(Seal::decode(bytes).ok()?.as_bytes().to_vec())),
    ("root", round_trip!(Root::decode, |root| root.encode())),
    ("table", table),
    ("pointer", round_trip!(pointer, |found| written(|out| found.encode(out)))),
    ("space", link::<SpaceChange>),
    ("forwards", link::<Forward>),
    ("cache summary", round_trip!(Summary::decode, |summary| summary.encode())),
    ("notes", round_trip!(Notes::decode, |notes| notes.encode())),
    ("engine root", round_trip!(EngineRoot::decode, |root| root.encode())),
    ("tree root", round_trip!(tree_root, |root| written(|out| root.encode(out)))),
    ("node", node),
    ("dataset", round_trip!(DatasetRecord::decode, |record| record.encode())),
    (
        "properties",
        round_trip!(catalogue::decode_properties, |all| catalogue::encode_properties(&all)),
    ),
    ("deadlist", round_trip!(Deadlist::decode, |list| list.encode())),
    ("destroyed tree", round_trip!(DoomedTree::decode, |doomed| doomed.encode())),
    ("dead runs", round_trip!(catalogue::decode_runs, |runs| catalogue::encode_runs(&runs))),
    ("scrub", |bytes| Some(catalogue::encode_scrub(&catalogue::decode_scrub(bytes).ok()?))),
    ("history", round_trip!(HistoryEntry::decode, |entry| entry.encode())),
    ("inode", round_trip!(|bytes| Inode::decode(ObjectId::ROOT, bytes), |inode| inode.encode())),
    ("link", round_trip!(items::decode_link, |directory| items::encode_link(directory))),
    ("pairs", round_trip!(items::decode_pairs, |pairs| items::encode_pairs(pairs.clone()))),
    ("target", round_trip!(Target::decode, |target| target.encode())),
    ("entry", round_trip!(Entry::decode, |entry| entry.encode())),
    ("record", round_trip!(Record::decode, |record| record.encode())),
    ("shared run", round_trip!(SharedRun::decode, |run| run.encode())),
    ("resume point", round_trip!(ResumePoint::decode, |point| point.encode())),
    ("resume token", token),
    ("stream frame", stream_frame),
    ("stream header", round_trip!(Header::decode, |header| header.encode())),
    (
        "stream changes",
        round_trip!(Change::decode_all, |all| written(|out| all
            .iter()
            .for_each(|one| one.encode(out)))),
    ),
    ("log entry", round_trip!(log::decode_entry, |operations| log_entry(&operations))),
];

pub fn run(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let (name, round_trip) = DECODERS[usize::from(choice) % DECODERS.len()];
    if let Some(encoded) = round_trip(bytes) {
        assert_eq!(round_trip(&encoded), Some(encoded), "{name} has no stable form");
    }
}

fn link<T: link::Entry + PartialEq + std::fmt::Debug>(bytes: &[u8]) -> Option<Vec<u8>> {
    let record = link::decode::<T>(bytes).ok()?;
    let encoded = link::encode(record.0.as_ref(), &record.1);
    assert_eq!(link::decode(&encoded), Ok(record));
    Some(encoded)
}

fn written(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}

fn pointer(bytes: &[u8]) -> cenote_pool::Result<Pointer> {
    Pointer::decode(&mut Cursor::new(bytes, "pointer"))
}

fn tree_root(bytes: &[u8]) -> cenote_pool::Result<TreeRoot> {
    TreeRoot::decode(&mut Cursor::new(bytes, "tree root"))
}

/// Few changes get past a checksum, so the bytes also serve as a payload.
fn framed(bytes: &[u8]) -> Option<Vec<u8>> {
    assert_eq!(frame::decode(frame::ROOT, frame::encode(frame::ROOT, bytes).padded()), Some(bytes));
    Some(frame::encode(frame::ROOT, frame::decode(frame::ROOT, bytes)?).to_vec())
}

fn token(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(encode_token(&decode_token(str::from_utf8(bytes).ok()?)?).into())
}

/// As with [`framed`], the bytes also serve as a payload.
fn stream_frame(bytes: &[u8]) -> Option<Vec<u8>> {
    let seal = |kind, payload: &[u8], compress| {
        Chain::default().seal(kind, [&Chain::blank_frame(0), payload].concat(), compress)
    };
    let compressed = seal(FrameKind::Changes, bytes, true);
    assert_eq!(Chain::default().open(&compressed), Ok((FrameKind::Changes, bytes.into())));
    let (kind, payload) = Chain::default().open(bytes).ok()?;
    Some(seal(kind, &payload, false))
}

fn label(bytes: &[u8]) -> Option<Vec<u8>> {
    let label = Label::decode(bytes).ok()?;
    let (geometry, last_slot) = (label.geometry, TABLE_SLOTS as u8 - 1);
    assert!(geometry.table(End::Front, last_slot) < geometry.log());
    assert!(geometry.extents() <= geometry.table(End::Back, last_slot));
    Some(label.as_bytes().to_vec())
}

fn table(bytes: &[u8]) -> Option<Vec<u8>> {
    let table = Table::decode(bytes).ok()?;
    let encoded = table.encode();
    // A path near the limit is cut when it is stored.
    if table.members.iter().all(|member| member.path.len() + 4 <= MAX_PATH_BYTES) {
        assert_eq!(Table::decode(&encoded), Ok(table));
    }
    Some(encoded)
}

fn node(bytes: &[u8]) -> Option<Vec<u8>> {
    let node = Node::decode(bytes).ok()?;
    let items: Vec<_> = node.items().collect();
    for (index, &(key, value)) in items.iter().enumerate() {
        assert_eq!((node.rank(key), node.child_index(key)), (index, index));
        assert_eq!(node.child(index).ok(), pointer(value).ok());
        assert!(key < key.successor());
    }
    let encoded = Node::encode(node.level(), items.into_iter()).bytes().to_vec();
    assert_eq!(encoded, bytes);
    Some(encoded)
}

fn log_entry(operations: &[log::Operation<'_>]) -> Vec<u8> {
    let mut entry = Vec::new();
    for section in operations.chunk_by(|a, b| (a.dataset, a.txg) == (b.dataset, b.txg)) {
        let mut list = Vec::new();
        section.iter().for_each(|one| log::put_operation(&mut list, one.changes.iter()));
        log::put_section(&mut entry, section[0].dataset, section[0].txg, &list);
    }
    entry
}

/// Everything that a real pool stores or sends.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |name: &str, bytes: &[u8]| {
        let choice = DECODERS.iter().position(|decoder| decoder.0 == name).expect("a decoder");
        seeds.push([&[choice as u8], bytes].concat());
    };
    // No specimen has been moved. This is a first record with one forward, of nine addresses.
    add("forwards", &[&[0], [70u64, 900, 5].as_bytes(), &[9, 0, 0b1101, 1]].concat());
    // Nor has one a cache device. This region holds sectors 2 to 6 of one record.
    add("cache summary", &[7u64.as_bytes(), &[1, 0], 99u64.as_bytes(), &[2, 0, 5, 0]].concat());
    for specimen in Specimen::all() {
        specimen.edited(|part| match part {
            Part::Bytes(structure, bytes) => sample_structure(structure, bytes, &mut add),
            Part::Node { level: 0, items, .. } => {
                items.iter().for_each(|(key, value)| sample_item(key.kind, value, &mut add));
            }
            Part::Node { items, .. } => add("pointer", &items[0].1),
        });
    }
    sample_streams(&mut add);
    seeds.sort();
    seeds.dedup();
    seeds
}

fn sample_streams(add: &mut impl FnMut(&str, &[u8])) {
    let history = History::get();
    add("stream frame", &history.full[0][size_of::<Preamble>()..]);
    for (kind, payload) in
        [&history.recursive, &history.resumed].into_iter().flat_map(|at| opened(at))
    {
        if kind == FrameKind::Header {
            let point = Header::decode(&payload).expect("a header").point;
            add("resume point", &point.encode());
            add("resume token", encode_token(&point).as_bytes());
        }
        add(if kind == FrameKind::Header { "stream header" } else { "stream changes" }, &payload);
    }
}

fn sample_structure(structure: Structure, bytes: &[u8], add: &mut impl FnMut(&str, &[u8])) {
    match structure {
        Structure::Geometry => {}
        Structure::Label => add("label", bytes),
        Structure::Seal => add("seal", bytes),
        Structure::RootCopy => add("frame", &frame::encode(frame::ROOT, bytes)),
        Structure::Root => {
            add("notes", &Root::decode(bytes).expect("a root").notes);
            add("root", bytes);
        }
        Structure::Table => add("table", bytes),
        Structure::SpaceRecord => add("space", bytes),
        Structure::LogEntry => add("log entry", &bytes[size_of::<Txg>()..]),
        Structure::Node => add("node", bytes),
        Structure::EngineRoot => {
            let root = EngineRoot::decode(bytes).expect("an engine root");
            add("tree root", &written(|out| root.catalogue.encode(out)));
            add("engine root", bytes);
        }
    }
}

fn sample_item(kind: Kind, value: &[u8], add: &mut impl FnMut(&str, &[u8])) {
    match kind {
        Kind::INODE => add("inode", value),
        Kind::LINK => add("link", value),
        Kind::NAME => add("target", items::decode_pairs(value).expect("a list of names")[0].1),
        Kind::XATTR => add("pairs", value),
        Kind::ENTRY => add("entry", value),
        Kind::RECORD => add("record", value),
        Kind::DATASET => add("dataset", value),
        Kind::DEADLIST => add("deadlist", value),
        Kind::DOOMED_TREE => add("destroyed tree", value),
        Kind::SHARED => add("shared run", value),
        Kind::DEAD_RUNS => add("dead runs", value),
        Kind::HISTORY => add("history", value),
        Kind::POOL_PROPERTIES => add("properties", value),
        Kind::SCRUB => add("scrub", value),
        _ => assert!(value.is_empty(), "no decoder is fuzzed for {kind:?}"),
    }
}

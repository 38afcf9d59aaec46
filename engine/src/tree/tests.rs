//! The tree against a `BTreeMap`, over nodes kept in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;

use cenote_pool::{Codec, Error, HashForm, Pointer, Result, Run, SectorAddr, Txg};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::format::key::{Key, Kind};
use crate::format::node::{Node, TreeRoot};

#[derive(Default)]
struct Memory(RefCell<Vec<Option<Node>>>);

impl NodeSource for Memory {
    type Error = Error;

    fn node(&self, pointer: &Pointer) -> Result<Node> {
        self.0.borrow()[pointer.runs[0].start.0 as usize].clone().ok_or(Error::Damaged)
    }
}

impl NodeSink for &Memory {
    fn store(&mut self, node: &Node) -> Result<Pointer> {
        let start = SectorAddr(self.0.borrow().len() as u64);
        self.0.borrow_mut().push(Some(Node::decode(node.bytes())?));
        Ok(Pointer {
            birth: Txg(1),
            codec: Codec::Plain,
            plain_bytes: 1,
            stored_bytes: 1,
            hash_form: HashForm::Whole,
            hash: [0; 32],
            runs: [Run { start, sectors: 1 }].into_iter().collect(),
            sums: [0].into_iter().collect(),
        })
    }
}

fn key(number: u64) -> Key {
    Kind::INODE.key(number, 0)
}

type Batch = (Option<(u64, u64)>, BTreeMap<u64, Option<Vec<u8>>>);

/// Applies a batch, erases the nodes it dropped, and returns the items it dropped.
fn apply(memory: &Memory, root: &mut TreeRoot, (cleared, items): &Batch) -> Vec<Key> {
    let cleared: Vec<_> =
        cleared.iter().map(|&(start, len)| key(start)..key(start + len)).collect();
    let items: Vec<_> =
        items.iter().map(|(&at, value)| (key(at), value.as_deref().map(Into::into))).collect();
    let mut dropped = Vec::new();
    let mut on_drop = |what: Dropped<'_>| match what {
        Dropped::Node(pointer) => {
            assert!(memory.0.borrow_mut()[pointer.runs[0].start.0 as usize].take().is_some())
        }
        Dropped::Item(key, _) => dropped.push(key),
    };
    let edits = Edits { cleared: &cleared, items: &items };
    *root = merge(memory, &mut { memory }, 512, root, edits, &mut on_drop).unwrap();
    dropped
}

fn batch() -> impl Strategy<Value = Batch> {
    let value = prop::option::weighted(0.7, prop::collection::vec(any::<u8>(), 0..90));
    let cleared = prop::option::weighted(0.3, (0..900u64, 1..600u64));
    (cleared, prop::collection::btree_map(0..900u64, value, 0..200))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn matches_a_map_and_leaks_no_node(batches in prop::collection::vec(batch(), 1..12), probe in 0..900u64) {
        let (memory, mut root, mut model) = (Memory::default(), TreeRoot::default(), BTreeMap::new());
        for batch in &batches {
            let is_hit = |at: &u64| {
                batch.1.contains_key(at) || batch.0.is_some_and(|(start, len)| (start..start + len).contains(at))
            };
            let expected: Vec<_> = model.keys().filter(|at| is_hit(at)).map(|&at| key(at)).collect();
            model.retain(|at, _| !is_hit(at));
            model.extend(batch.1.iter().filter_map(|(&at, value)| Some((at, value.clone()?))));
            prop_assert_eq!(apply(&memory, &mut root, batch), expected);

            let (mut seen, mut nodes, mut next) = (Vec::new(), 0, Some(Key::MIN));
            while let Some(from) = next {
                next = Walk { from, after: Txg(0), items: 20 }.run_leaving(&memory, &root, &mut |visit| match visit {
                    Visit::Node(..) => nodes += 1,
                    Visit::Item(key, value) => seen.push((key.object, value.to_vec())),
                    Visit::Unreadable(keys) => panic!("{keys:?} is unreadable"),
                }, &mut |_| {});
            }
            prop_assert_eq!(seen, model.clone().into_iter().collect::<Vec<_>>());
            prop_assert_eq!(nodes, root.nodes.count);
            prop_assert_eq!(nodes, memory.0.borrow().iter().flatten().count() as u64);

            let found = first_in(key(probe)..Key::MAX, |key| leaf_for(&memory, &root, key)).unwrap();
            let found = found.map(|(leaf, index)| leaf.key(index).object);
            prop_assert_eq!(found, model.range(probe..).next().map(|item| *item.0));
        }
    }
}

#[test]
fn one_change_rewrites_about_one_path_and_deletion_shrinks_the_tree() {
    let (memory, mut root) = (Memory::default(), TreeRoot::default());
    apply(&memory, &mut root, &(None, (0..20_000).map(|at| (at, Some(vec![1; 20]))).collect()));
    for at in [0, 777, 10_000, 19_999] {
        let before = memory.0.borrow().len();
        apply(&memory, &mut root, &(None, [(at, Some(vec![2; 20]))].into()));
        assert!(memory.0.borrow().len() - before <= 2 * usize::from(root.height));
    }
    for round in 1..100 {
        apply(&memory, &mut root, &(None, (0..200).map(|at| (at * 100 + round, None)).collect()));
    }
    assert!(root.nodes.count < 100, "{} nodes hold 200 items", root.nodes.count);
}

//! The rule of space: a sector is live exactly if it has an owner, and it has one more owner than
//! block cloning has counted for it.
//!
//! An owner is a pointer in the tree that it was born in, whether that is a dataset's, a destroyed
//! one or the catalogue's, or else a run in a deadlist that is being freed.

use std::ops::Range;

use cenote_pool::{Pointer, Run};

use super::Checker;
use super::sectors::Sectors;
use crate::format::items::Record;
use crate::format::key::Key;
use crate::tree::{Uncached, Visit, Walk};

#[derive(Default)]
pub struct Owners {
    all: Sectors,
    nodes: Sectors,
}

impl Owners {
    pub fn add(&mut self, runs: &[Run], is_node: bool) {
        self.all.add(runs, 1);
        if is_node {
            self.nodes.add(runs, 1);
        }
    }
}

impl Checker<'_> {
    pub(super) fn check_doomed_trees(&mut self) {
        for (id, doomed) in self.catalogue.doomed_trees() {
            let (name, mut bytes) = (format!("destroyed tree {id}"), 0);
            let walk = Walk { from: doomed.from, after: doomed.after, ..Walk::ALL };
            let (source, mut nodes) = (Uncached(self.pool), Vec::new());
            let mut visit = |visit: Visit<'_>| match visit {
                Visit::Item(key, value) => {
                    let record = Record::pointer_at(key, value);
                    if let Some(pointer) = record.filter(|record| record.birth > doomed.after) {
                        bytes += pointer.allocated_bytes();
                        self.adopt(&name, key..key, pointer);
                    }
                }
                Visit::Unreadable(Range { start, .. }) => {
                    self.problem(format!("{name}: a tree node cannot be read, at {start:?}"));
                }
                Visit::Node(..) => {}
            };
            let mut leave = |node: &Pointer| nodes.push(node.clone());
            walk.run_leaving(&source, &doomed.tree, &mut visit, &mut leave);
            for node in nodes {
                bytes += node.allocated_bytes();
                self.adopt(&name, doomed.from..Key::MAX, node);
            }
            self.verify(&name);
            if bytes != doomed.bytes {
                self.problem(format!("{name} misstates its size"));
            }
        }
    }

    pub(super) fn check_owners(&mut self, has_space: bool) {
        let Owners { all, nodes } = std::mem::take(&mut self.owners);
        let (mut extra, mut shared) = (Sectors::default(), Sectors::default());
        for (run, times) in self.catalogue.shared_runs() {
            extra.add(&[run], times as i64);
            shared.add(&[run], 1);
        }
        let sole = all.plus(&extra, -1);
        let mut wrong = vec![
            (shared.plus(&sole, -1).count_above(0), "counted as cloned more often than they are"),
            (sole.count_above(1), "used twice"),
            (nodes.above(0).plus(&shared, 1).count_above(1), "metadata, yet counted as cloned"),
        ];
        if has_space {
            let (mut live, owned) = (Sectors::default(), all.above(0));
            live.add(&self.pool.live_runs(), 1);
            wrong.push((live.plus(&owned, -1).count_above(0), "leaked"));
            wrong.push((owned.plus(&live, -1).count_above(0), "in use, yet marked free"));
        } else {
            self.problem("the record of free space is damaged".to_owned());
        }
        for (sectors, what) in wrong.into_iter().filter(|wrong| wrong.0 > 0) {
            self.problem(format!("{sectors} sectors are {what}"));
        }
    }
}

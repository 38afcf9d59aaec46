//! Clones, rollback, quotas, block cloning, diff, send and receive.

mod costs;
mod interference;
mod limits;
mod regressions;
mod reported;
mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;

use cenote_engine::{Filesystem, Owner, ReceiveOptions, Result, SendOptions};
use cenote_tests::model::{Node, Observed, Row};
use cenote_tests::sim::Count;
use cenote_tests::simulation::{frames, read_pool, read_tree};

use crate::bench::*;

const WORK: &str = "tank/work";

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn since(from: &str) -> SendOptions {
    SendOptions { from: Some(from.into()), ..SendOptions::default() }
}

fn forced() -> ReceiveOptions {
    ReceiveOptions { force: true, ..ReceiveOptions::default() }
}

fn resumable() -> ReceiveOptions {
    ReceiveOptions { resumable: true, ..ReceiveOptions::default() }
}

/// All that users can see of a pool's datasets.
type Visible = BTreeMap<String, (Row, Vec<Arc<Node>>)>;

impl Bench {
    /// With an empty [`WORK`].
    fn working(device_bytes: usize) -> Self {
        let bench = Self::with(0, MIRROR, device_bytes, small_limits());
        bench.create(WORK);
        bench
    }

    fn create(&self, name: &str) -> Filesystem {
        self.engine.create_dataset(name, Owner::default(), &[]).unwrap();
        self.open(name)
    }

    #[track_caller]
    fn open(&self, name: &str) -> Filesystem {
        self.engine.open(name).unwrap()
    }

    #[track_caller]
    fn snapshot(&self, name: &str) {
        self.engine.snapshot(&[name.into()]).unwrap();
    }

    #[track_caller]
    fn destroy(&self, all: &[&str]) {
        self.engine.destroy_datasets(&names(all)).unwrap();
    }

    fn set(&self, name: &str, property: &str, value: impl ToString) -> Result<()> {
        self.engine.set_properties(name, &[(property.into(), Some(value.to_string()))])
    }

    #[track_caller]
    fn send(&self, snapshot: &str, options: &SendOptions) -> Vec<u8> {
        frames(self.engine.send(snapshot, options).unwrap()).unwrap().concat()
    }

    fn receive(&self, target: &str, options: &ReceiveOptions, mut stream: &[u8]) -> Result<()> {
        self.engine.receive(target, options, &mut stream, &mut ()).map(drop)
    }

    #[track_caller]
    fn accept(&self, target: &str, stream: &[u8]) {
        self.receive(target, &ReceiveOptions::default(), stream).unwrap();
    }

    #[track_caller]
    fn assert_same(&self, name: &str, other: &Self, other_name: &str) {
        let trees = [self.open(name), other.open(other_name)].map(|at| read_tree(&at).unwrap());
        assert_eq!(trees[0].difference(&trees[1]), None, "{name} and {other_name}");
    }

    fn visible(&self) -> Visible {
        let Observed { rows, trees } = read_pool(&self.engine).unwrap();
        let files = |name: &String| trees.get(name).into_iter().flat_map(|at| at.named().cloned());
        rows.by_name
            .into_iter()
            .map(|(name, row)| (name.clone(), (row, files(&name).collect())))
            .collect()
    }

    /// The bytes read and written during `work`.
    fn traffic(&self, work: impl FnOnce()) -> (u64, u64) {
        let before = self.disks.counters();
        work();
        let after = self.disks.counters();
        [Count::BytesRead, Count::BytesWritten].map(|count| after[count] - before[count]).into()
    }

    /// Destroys all but the root dataset, which must give back all the space.
    #[track_caller]
    fn assert_nothing_leaks(&self) {
        self.check();
        let others = self.engine.datasets().into_iter().skip(1).map(|info| info.name);
        self.engine.destroy_datasets(&Vec::from_iter(others)).unwrap();
        assert_empty(&self.engine);
        self.check();
    }
}

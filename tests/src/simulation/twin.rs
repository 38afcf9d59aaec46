//! An engine and the model, kept in step from one import to the next crash.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use cenote_engine::{Engine, Error, Filesystem, PoolError, Result, Timestamp};

use super::observe::{self, perform};
use crate::model::{Command, Model, Node, Operation};
use crate::sim::Disks;

/// What a write may need beyond its own bytes: the records at its ends, and tree nodes.
const SPACE_SLACK_BYTES: u64 = 512 << 10;

pub struct Twin {
    pub disks: Arc<Disks>,
    pub engine: Engine,
    pub model: Model,
    /// The model if the command that a crash interrupted took effect.
    pub alternative: Option<Model>,
    /// Damage is beyond the redundancy: any call may fail, though none may lie.
    pub doomed: bool,
    handles: BTreeMap<String, Filesystem>,
}

impl Twin {
    pub fn new(disks: Arc<Disks>, engine: Engine, model: Model) -> Self {
        Self { disks, engine, model, alternative: None, doomed: false, handles: BTreeMap::new() }
    }

    /// Fails the run if `result` is an error that nothing excuses.
    #[track_caller]
    pub fn expect<T>(&self, what: impl Debug, result: Result<T>) -> Option<T> {
        let excused = |error: &Error| {
            matches!(error, Error::Pool(_)) && (self.doomed || self.disks.is_stopped())
        };
        match result {
            Err(error) if !excused(&error) => panic!("{what:?} failed: {error:?}"),
            result => result.ok(),
        }
    }

    /// As [`Self::expect`], for a call that must fail if there are `refusals`, with one of them.
    #[track_caller]
    pub fn judge<T>(&self, what: impl Debug, refusals: &[Error], result: Result<T>) -> Option<T> {
        if result.as_ref().is_err_and(|error| refusals.contains(error)) {
            return None;
        }
        let value = self.expect((&what, refusals), result)?;
        assert!(refusals.is_empty(), "{what:?} succeeded, despite {refusals:?}");
        Some(value)
    }

    /// Whether the caller saw success before the machine stopped.
    #[track_caller]
    pub fn acknowledged(&self, what: &str, result: Result<()>) -> bool {
        self.expect(what, result).is_some() && !self.disks.is_stopped()
    }

    pub fn open(&mut self, name: &str) -> Option<Filesystem> {
        if !self.handles.contains_key(name) {
            let files = self.expect(("open", name), self.engine.open(name))?;
            self.handles.insert(name.into(), files);
        }
        self.handles.get(name).cloned()
    }

    /// Returns false if the pool had no room.
    pub fn operate(&mut self, name: &str, operation: &Operation, now: Timestamp) -> bool {
        let Some(files) = self.open(name) else { return true };
        let mut refusals = self.model.datasets[name].tree().refusals(operation);
        let is_release = matches!(operation, Operation::Release(_) | Operation::ReleaseAll);
        if self.model.is_read_only(name) && !is_release {
            refusals.push(Error::ReadOnly);
        }
        let result = perform(&files, operation);
        if is_no_space(&result) && !self.doomed && !self.disks.is_stopped() {
            assert!(!self.must_fit(name, operation), "{operation:?} found no space");
            if let Operation::Write { data, .. } = operation {
                self.assert_reported_full(&files, data.0.len() as u64);
            }
            return false;
        }
        if let Some(reply) = self.judge(operation, &refusals, result) {
            let tree = self.model.dataset(name).advance();
            tree.apply(operation, now, reply.as_ref().map(|attributes| attributes.id));
            if let Some(attributes) = reply.map(Node::modelled) {
                assert_eq!(attributes, tree.nodes[&attributes.id].attributes, "{operation:?}");
            }
        }
        true
    }

    /// Nodes may be as small as a sector, and each is promised whole rows.
    fn assert_reported_full(&self, files: &Filesystem, refused_bytes: u64) {
        let groups = self.engine.status().pool.groups;
        let columns = groups.iter().map(|group| group.layout.data() as u64).max().unwrap_or(1);
        let available_bytes = files.usage().available_bytes;
        assert!(
            available_bytes < (refused_bytes + SPACE_SLACK_BYTES) * columns,
            "{refused_bytes} bytes found no space, with {available_bytes} reported free"
        );
    }

    /// Letting go of a file, and deleting one that no snapshot holds, work however full the pool is.
    fn must_fit(&self, name: &str, operation: &Operation) -> bool {
        let tree = self.model.datasets[name].tree();
        let prefix = format!("{name}@");
        let is_held = |node: &Node| {
            let mut snapshots = self.model.datasets.iter().filter(|it| it.0.starts_with(&prefix));
            snapshots.any(|(_, snapshot)| snapshot.tree().has_used(node.attributes.id))
        };
        match operation {
            Operation::Unlink(entry) | Operation::RemoveDir(entry) => {
                !tree.find(entry).is_some_and(is_held)
            }
            Operation::Release(_) | Operation::ReleaseAll => true,
            _ => false,
        }
    }

    /// Returns false if the pool had no room.
    pub fn command(&mut self, command: &Command, now: Timestamp) -> bool {
        if let Command::Destroy(names) = command {
            self.handles.retain(|name, _| !names.contains(name));
        }
        let refusals = self.model.refusals(command);
        let result = observe::command(&self.engine, command);
        if is_no_space(&result) && !self.disks.is_stopped() {
            assert!(!matches!(command, Command::Destroy(_)), "{command:?} found no space");
            return false;
        }
        let succeeded = self.judge(command, &refusals, result).is_some();
        if self.disks.is_stopped() && refusals.is_empty() {
            self.alternative.insert(self.model.clone()).apply(command, now);
        } else if succeeded {
            self.model.apply(command, now);
        }
        true
    }

    pub fn sync(&mut self, name: &str) {
        if self.open(name).is_some_and(|files| self.acknowledged("fsync", files.sync())) {
            self.model.dataset(name).make_durable();
        }
    }

    /// Runs a call that, if it succeeds, has made everything durable.
    pub fn commit_by(&mut self, call: impl FnOnce(&Engine) -> Result<()>) -> bool {
        let acknowledged = self.acknowledged("commit", call(&self.engine));
        if acknowledged {
            self.model.commit();
        }
        acknowledged
    }

    pub fn freeze(&mut self) {
        self.engine.freeze();
        self.model.freeze();
    }

    pub fn commit_frozen(&mut self) {
        if self.acknowledged("commit_frozen", self.engine.commit_frozen()) {
            self.model.commit_frozen();
        }
    }
}

fn is_no_space<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Pool(PoolError::NoSpace)))
}

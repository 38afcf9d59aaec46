//! An engine and the model, kept in step from one import to the next crash.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::mem::discriminant;
use std::sync::Arc;

use cenote_engine::{Engine, Error, Filesystem, PoolError, Result, Timestamp};

use super::observe::perform;
use crate::model::{Model, Node, Operation, RangeCopy};
use crate::sim::Disks;

/// What a write may need beyond its own bytes: the records at its ends, and tree nodes.
const SPACE_SLACK_BYTES: u64 = 512 << 10;

pub struct Twin {
    pub disks: Arc<Disks>,
    pub engine: Engine,
    pub model: Model,
    /// The model if the command that a crash interrupted took effect, or some stages of it did.
    pub alternatives: Vec<Model>,
    /// Damage is beyond the redundancy: any call may fail, though none may lie.
    pub doomed: bool,
    /// By serial, so that they stay open through a rename or a promote.
    pub(super) handles: BTreeMap<u64, Filesystem>,
}

impl Twin {
    pub fn new(disks: Arc<Disks>, engine: Engine, model: Model) -> Self {
        Self {
            disks,
            engine,
            model,
            alternatives: Vec::new(),
            doomed: false,
            handles: BTreeMap::new(),
        }
    }

    /// Fails the run if `result` is an error that nothing excuses.
    #[track_caller]
    pub fn expect<T>(&self, what: impl Debug, result: Result<T>) -> Option<T> {
        let excused = |error: &Error| {
            matches!(error, Error::Pool(_) | Error::QuotaExceeded)
                && (self.doomed || self.disks.is_stopped())
        };
        match result {
            Err(error) if !excused(&error) => panic!("{what:?} failed: {error:?}"),
            result => result.ok(),
        }
    }

    /// As [`Self::expect`], for a call that must fail if there are `refusals`, with one of them.
    #[track_caller]
    pub fn judge<T>(&self, what: impl Debug, refusals: &[Error], result: Result<T>) -> Option<T> {
        let is_like = |error, refusal| discriminant(error) == discriminant(refusal);
        if result.as_ref().is_err_and(|error| refusals.iter().any(|at| is_like(error, at))) {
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
        let serial = self.model.datasets[name].serial;
        if !self.handles.contains_key(&serial) {
            let files = self.expect(("open", name), self.engine.open(name))?;
            self.handles.insert(serial, files);
        }
        self.handles.get(&serial).cloned()
    }

    /// Whether a healthy pool refused a call for lack of space, a reservation, or a quota on `name`.
    pub fn lacks_room<T>(&self, result: &Result<T>, name: Option<&str>) -> bool {
        !self.disks.is_stopped()
            && match result {
                Err(Error::Pool(PoolError::NoSpace)) => true,
                Err(Error::QuotaExceeded) => self.model.has_quota(name),
                Err(Error::Rejected(text)) => {
                    text.starts_with("size is") || text.starts_with("out of space")
                }
                _ => false,
            }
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
        if self.lacks_room(&result, Some(name)) && !self.doomed {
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

    /// Returns the bytes copied.
    pub fn copy(&mut self, name: &str, copy: &RangeCopy, now: Timestamp) -> u64 {
        let Some(files) = self.open(name) else { return 0 };
        let tree = self.model.datasets[name].tree();
        let (mut refusals, available) = (copy.refusals(tree), copy.available(tree));
        refusals.extend(self.model.is_read_only(name).then_some(Error::ReadOnly));
        let RangeCopy { from, from_offset, to, to_offset, len, drop_set_id } = *copy;
        let result = files.copy_range(from, from_offset, to, to_offset, len, drop_set_id);
        if self.lacks_room(&result, Some(name)) || (available == 0 && result == Ok(0)) {
            return 0;
        }
        let Some(done) = self.judge(copy, &refusals, result) else { return 0 };
        assert!((1..=available).contains(&done), "{copy:?} copied {done} of {available} bytes");
        if done < available && !self.doomed && !self.disks.is_stopped() {
            self.assert_reported_full(&files, available);
        }
        copy.apply(self.model.dataset(name), done, now);
        done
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
        let is_held = |node: &Node| {
            let mut snapshots = self.model.ancestors(name).into_iter();
            snapshots.any(|name| self.model.datasets[&name].tree().has_used(node.attributes.id))
        };
        match operation {
            Operation::Unlink(entry) | Operation::RemoveDir(entry) => {
                !tree.find(entry).is_some_and(is_held)
            }
            Operation::Release(_) | Operation::ReleaseAll => true,
            _ => false,
        }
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

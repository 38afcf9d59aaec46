//! A pool's datasets and snapshots, each with the moments of its history that a crash may leave.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::Tree;

/// A filesystem or a snapshot.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// Every state from the last one known to be durable to the present. Never empty.
    history: Vec<Tree>,
    /// The state that the frozen transaction group holds, or an earlier one.
    frozen: Option<usize>,
    /// Nothing has happened to it since a commit. A sync is not one.
    is_committed: bool,
    /// Rises with each dataset made, and stays with it under any name.
    pub serial: u64,
    /// The serial of the snapshot that this one is a received copy of, or else its own.
    pub guid: u64,
    /// The serial of the snapshot that it is a clone of.
    pub origin: Option<u64>,
    /// Only those set here, not those inherited.
    pub properties: BTreeMap<String, String>,
    /// Those that came in a stream.
    pub received: BTreeMap<String, String>,
    pub holds: BTreeSet<String>,
    pub is_destroy_deferred: bool,
}

/// The guid and the serial of the snapshot that it was made of.
#[derive(Clone, Copy, Debug)]
pub struct Bookmark {
    pub guid: u64,
    pub serial: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Filesystems and snapshots, by full name.
    pub datasets: BTreeMap<String, Dataset>,
    pub bookmarks: BTreeMap<String, Bookmark>,
    last_serial: u64,
}

impl Dataset {
    pub fn tree(&self) -> &Tree {
        &self.history[self.history.len() - 1]
    }

    /// What is set on it, or else came in a stream.
    pub fn own_properties(&self) -> BTreeMap<String, String> {
        self.received.clone().into_iter().chain(self.properties.clone()).collect()
    }

    fn own_property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).or(self.received.get(name)).map(String::as_str)
    }

    /// The ids of the files that this discards may never come back.
    pub(super) fn replace_tree(&mut self, mut tree: Tree) {
        tree.retire_ids_of(self.tree());
        *self.advance() = tree;
    }

    /// Starts the next moment, as a copy of the present.
    pub fn advance(&mut self) -> &mut Tree {
        let next = self.history.len();
        self.is_committed = false;
        self.history.push(self.tree().clone());
        &mut self.history[next]
    }

    /// A sync or commit returned: no earlier moment may come back.
    pub fn make_durable(&mut self) {
        self.forget_before(self.history.len() - 1);
    }

    fn forget_before(&mut self, moment: usize) {
        self.history.drain(..moment);
        self.frozen = self.frozen.map(|frozen| frozen.saturating_sub(moment));
    }

    /// Accepts `found` as what a crash left, and says how many operations that undid.
    pub(super) fn recover(&mut self, found: &Tree) -> Result<usize, String> {
        let matches = |tree: &Tree| tree.named().eq(found.named());
        let Some(undone) = self.history.iter().rev().position(matches) else {
            let from = |tree: &Tree| tree.difference(found).unwrap_or_default();
            return Err(format!(
                "is at none of its {} allowed moments\nagainst the first:\n{}\nagainst the last:\n{}",
                self.history.len(),
                from(&self.history[0]),
                from(self.tree()),
            ));
        };
        // Moments that differ only in orphans look alike. Only ids used by the first are surely spent.
        self.history.truncate(self.history.iter().position(matches).unwrap_or(0) + 1);
        self.advance().release(|_| true);
        self.make_durable();
        self.frozen = None;
        Ok(undone)
    }
}

impl Model {
    pub(super) fn add(&mut self, name: &str, tree: Tree) -> &mut Dataset {
        self.last_serial += 1;
        self.datasets.entry(name.into()).or_insert(Dataset {
            history: vec![tree],
            frozen: None,
            is_committed: false,
            serial: self.last_serial,
            guid: self.last_serial,
            origin: None,
            properties: BTreeMap::new(),
            received: BTreeMap::new(),
            holds: BTreeSet::new(),
            is_destroy_deferred: false,
        })
    }

    pub fn dataset(&mut self, name: &str) -> &mut Dataset {
        self.datasets.get_mut(name).expect("the dataset exists")
    }

    pub fn exists(&self, name: &str) -> bool {
        self.datasets.contains_key(name) || self.bookmarks.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.datasets.keys().chain(self.bookmarks.keys())
    }

    /// Of a snapshot or a bookmark: where it stands in its filesystem's history.
    pub fn mark(&self, name: &str) -> Option<Bookmark> {
        let of_snapshot = |at: &Dataset| Bookmark { guid: at.guid, serial: at.serial };
        self.datasets.get(name).map(of_snapshot).or(self.bookmarks.get(name).copied())
    }

    /// Oldest first.
    pub fn snapshots(&self, filesystem: &str) -> Vec<String> {
        let is_own = |name: &&String| name.contains('@') && filesystem_of(name) == filesystem;
        let mut names = Vec::from_iter(self.datasets.keys().filter(is_own).cloned());
        names.sort_by_key(|name| self.datasets[name].serial);
        names
    }

    pub fn origin(&self, filesystem: &str) -> Option<&String> {
        let origin = self.datasets.get(filesystem)?.origin?;
        self.datasets.iter().find_map(|(name, at)| (at.serial == origin).then_some(name))
    }

    pub fn clones(&self, snapshot: &str) -> Vec<String> {
        let Some(snapshot) = self.datasets.get(snapshot) else { return Vec::new() };
        let clones = self.datasets.iter().filter(|(_, at)| at.origin == Some(snapshot.serial));
        clones.map(|(name, _)| name.clone()).collect()
    }

    /// The snapshots that a filesystem or snapshot descends from, through origins, oldest first.
    pub fn ancestors(&self, name: &str) -> Vec<String> {
        let filesystem = filesystem_of(name);
        let mut all = self
            .origin(filesystem)
            .map_or(Vec::new(), |origin| [self.ancestors(origin), vec![origin.clone()]].concat());
        all.extend(self.snapshots(filesystem).into_iter().take_while(|other| other != name));
        all
    }

    /// The snapshots and bookmarks of the same filesystem that are younger than `snapshot`.
    pub fn later(&self, snapshot: &str) -> Vec<String> {
        let serial = self.mark(snapshot).map_or(u64::MAX, |mark| mark.serial);
        self.marks_after(filesystem_of(snapshot), serial)
    }

    pub(super) fn marks_after(&self, filesystem: &str, serial: u64) -> Vec<String> {
        let marks =
            self.names().filter(|&name| name != filesystem && filesystem_of(name) == filesystem);
        marks.filter(|name| self.mark(name).is_some_and(|at| at.serial > serial)).cloned().collect()
    }

    /// Whether it is a snapshot whose deferred destroy is due.
    pub fn is_ripe(&self, name: &str) -> bool {
        self.datasets.get(name).is_some_and(|at| at.is_destroy_deferred && at.holds.is_empty())
            && self.clones(name).is_empty()
    }

    /// Adds all that lies below them, and with `clones` all that was cloned from any of that.
    pub fn with_dependents(&self, mut names: Vec<String>, clones: bool) -> Vec<String> {
        for index in 0.. {
            let Some(name) = names.get(index) else { break };
            let below = self.names().filter(|other| parent(other) == Some(name)).cloned();
            let found = below.chain(self.clones(name).into_iter().filter(|_| clones));
            let new = Vec::from_iter(found.filter(|other| !names.contains(other)));
            names.extend(new);
        }
        names
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        name.contains('@') || self.property(name, "readonly") == Some("on")
    }

    /// The value that is set on a dataset or its nearest ancestor.
    pub fn property(&self, name: &str, property: &str) -> Option<&str> {
        let local = self.datasets[name].own_property(property);
        local.or_else(|| self.property(parent(name)?, property))
    }

    /// Whether a quota limits the dataset, or for `None` any dataset.
    pub fn has_quota(&self, name: Option<&str>) -> bool {
        self.datasets.iter().any(|(other, dataset)| {
            let is_set = |property| dataset.own_property(property).is_some_and(|at| at != "0");
            (is_set("quota") && name.is_none_or(|name| is_within(name, other)))
                || (is_set("refquota") && name.is_none_or(|name| name == other))
        })
    }

    pub fn is_committed(&self) -> bool {
        self.datasets.values().all(|dataset| dataset.is_committed)
    }

    pub fn commit(&mut self) {
        self.datasets.values_mut().for_each(|dataset| dataset.is_committed = true);
        self.datasets.values_mut().for_each(Dataset::make_durable);
    }

    pub fn freeze(&mut self) {
        for dataset in self.datasets.values_mut() {
            dataset.frozen.get_or_insert(dataset.history.len() - 1);
        }
    }

    pub fn commit_frozen(&mut self) {
        for dataset in self.datasets.values_mut() {
            let frozen = dataset.frozen.take();
            dataset.forget_before(frozen.unwrap_or(0));
        }
    }
}

/// The filesystem of a snapshot or bookmark, or the filesystem above a filesystem.
pub(super) fn parent(name: &str) -> Option<&str> {
    name.rsplit_once(['@', '#', '/']).map(|(parent, _)| parent)
}

/// For a filesystem, itself.
pub fn filesystem_of(name: &str) -> &str {
    name.split_once(['@', '#']).map_or(name, |(filesystem, _)| filesystem)
}

/// Whether `name` is `top`, or anything below it.
pub fn is_within(name: &str, top: &str) -> bool {
    name == top || parent(name).is_some_and(|above| is_within(above, top))
}

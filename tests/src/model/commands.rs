//! The calls that change the set of datasets, and what each does when it succeeds.

use std::collections::BTreeMap;

use cenote_engine::{Owner, Timestamp};

use super::datasets::{Model, filesystem_of, is_within};
use super::tree::Tree;

/// Atomic, and durable with all before it once it returns.
#[derive(Clone, Debug)]
pub enum Command {
    Create { name: String, properties: Vec<(String, String)> },
    Snapshot(Vec<String>),
    Destroy(Vec<String>),
    DestroyDeferred(Vec<String>),
    SetProperty { name: String, property: String, value: Option<String> },
    Clone { snapshot: String, name: String, properties: Vec<(String, String)> },
    Promote(String),
    Rename(Vec<(String, String)>),
    Rollback { snapshot: String, destroying: Vec<String> },
    Hold { tag: String, snapshots: Vec<String> },
    Release { tag: String, snapshots: Vec<String> },
    Bookmark { source: String, name: String },
}

impl Command {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Create { .. } => "datasets made",
            Self::Snapshot(_) => "snapshots taken",
            Self::Destroy(_) => "destroys",
            Self::DestroyDeferred(_) => "deferred destroys",
            Self::SetProperty { .. } => "properties set",
            Self::Clone { .. } => "clones",
            Self::Promote(_) => "promotes",
            Self::Rename(_) => "dataset renames",
            Self::Rollback { .. } => "rollbacks",
            Self::Hold { .. } => "holds",
            Self::Release { .. } => "releases",
            Self::Bookmark { .. } => "bookmarks",
        }
    }

    /// It is a way out of a full pool, so it must work on one.
    pub fn gives_space(&self) -> bool {
        use Command::*;
        matches!(self, Destroy(_) | DestroyDeferred(_) | Release { .. } | Rollback { .. })
    }
}

impl Model {
    pub fn new(pool: &str, properties: &[(String, String)], now: Timestamp) -> Self {
        let mut model = Self::default();
        model.apply(&Command::Create { name: pool.into(), properties: properties.into() }, now);
        model
    }

    /// Applies a command that has no [refusals](Self::refusals). Snapshots that it leaves ripe stay
    /// until [`Self::listed_as`].
    pub fn apply(&mut self, command: &Command, now: Timestamp) {
        self.commit();
        match command {
            Command::Create { name, properties } => {
                let dataset = self.add(name, Tree::new(Owner::default(), now));
                dataset.properties.extend(properties.clone());
            }
            Command::Snapshot(names) => {
                for name in names {
                    let mut tree = self.datasets[filesystem_of(name)].tree().clone();
                    tree.release(|_| true);
                    self.add(name, tree);
                }
            }
            Command::Destroy(names) => self.destroy(names),
            Command::DestroyDeferred(names) => {
                names.iter().for_each(|name| self.dataset(name).is_destroy_deferred = true);
            }
            Command::SetProperty { name, property, value } => {
                self.dataset(name).received.remove(property);
                let properties = &mut self.dataset(name).properties;
                match value {
                    Some(value) => properties.insert(property.clone(), value.clone()),
                    None => properties.remove(property),
                };
            }
            Command::Clone { snapshot, name, properties } => {
                let origin = self.datasets[snapshot].clone();
                let clone = self.add(name, origin.tree().clone());
                clone.origin = Some(origin.serial);
                clone.properties.extend(properties.clone());
            }
            Command::Promote(name) => {
                let former = filesystem_of(self.origin(name).expect("a clone")).to_owned();
                self.rename(&self.promoted_names(name));
                let origins = (self.datasets[&former].origin, self.datasets[name].origin);
                (self.dataset(name).origin, self.dataset(&former).origin) = (origins.0, origins.1);
            }
            Command::Rename(pairs) => self.rename(pairs),
            Command::Rollback { snapshot, destroying } => {
                self.destroy(destroying);
                let tree = self.datasets[snapshot].tree().clone();
                self.dataset(filesystem_of(snapshot)).replace_tree(tree);
            }
            Command::Hold { tag, snapshots } => {
                snapshots.iter().for_each(|name| _ = self.dataset(name).holds.insert(tag.clone()));
            }
            Command::Release { tag, snapshots } => {
                snapshots.iter().for_each(|name| _ = self.dataset(name).holds.remove(tag));
            }
            Command::Bookmark { source, name } => {
                self.bookmarks.insert(name.clone(), self.mark(source).expect("it exists"));
            }
        }
        self.commit();
    }

    pub(super) fn destroy(&mut self, names: &[String]) {
        let is_named = |name: &str| names.iter().any(|other| other == name);
        self.datasets.retain(|name, _| !is_named(name));
        self.bookmarks.retain(|name, _| !is_named(name) && !is_named(filesystem_of(name)));
    }

    /// The snapshots and bookmarks that a clone takes over, with their new names.
    pub fn promoted_names(&self, clone: &str) -> Vec<(String, String)> {
        let Some(origin) = self.origin(clone) else { return Vec::new() };
        let (former, later) = (filesystem_of(origin), self.later(origin));
        let own = self.names().filter(|name| filesystem_of(name) == former && *name != former);
        let taken = own.filter(|name| !later.contains(name));
        taken.map(|name| (name.clone(), format!("{clone}{}", &name[former.len()..]))).collect()
    }

    fn rename(&mut self, pairs: &[(String, String)]) {
        rename_keys(&mut self.datasets, pairs);
        rename_keys(&mut self.bookmarks, pairs);
    }
}

fn rename_keys<T>(named: &mut BTreeMap<String, T>, pairs: &[(String, String)]) {
    let renamed = |name: String| match pairs.iter().find(|(from, _)| is_within(&name, from)) {
        Some((from, to)) => format!("{to}{}", &name[from.len()..]),
        None => name,
    };
    *named = std::mem::take(named).into_iter().map(|(name, at)| (renamed(name), at)).collect();
}

//! What a stream carries, and what receiving it does.

use std::collections::BTreeMap;

use cenote_engine::{ReceiveOptions, SendOptions, SendPart};

use super::commands::Command;
use super::datasets::{Model, filesystem_of, is_within, parent};
use super::tree::Tree;

type Properties = BTreeMap<String, String>;

/// One snapshot of a stream.
pub struct Parcel {
    /// The full name that it is to have.
    pub name: String,
    is_top: bool,
    is_one_of_several: bool,
    guid: u64,
    from_guid: Option<u64>,
    /// What a new filesystem for it would be a clone of.
    pub origin: Origin,
    tree: Tree,
    /// Of its filesystem, and its own.
    properties: Option<[Properties; 2]>,
}

pub enum Origin {
    /// The stream builds on a snapshot of its own filesystem, or on none.
    None,
    Newest,
    /// A saved receive has chosen already.
    Named(String),
}

/// How far a receive can get.
pub struct Prospect {
    /// The pool after each snapshot that must or may be accepted.
    pub stages: Vec<Model>,
    /// All of the stream is among the stages.
    pub may_succeed: bool,
    pub may_be_refused: bool,
}

impl Model {
    /// Whether a snapshot or bookmark is in the history of a snapshot.
    pub fn comes_before(&self, earlier: &str, later: &str) -> bool {
        let filesystem = filesystem_of(earlier);
        let serial = |name| self.mark(name).map(|mark| mark.serial);
        let mut history = self.ancestors(later).into_iter().chain([later.to_owned()]);
        history.any(|at| {
            filesystem_of(&at) == filesystem
                && self.mark(&at).map(|mark| mark.serial) >= serial(earlier)
        }) && serial(earlier) < serial(later)
    }

    /// The snapshots that a stream must hold, or `None` if there can be no such stream. A recursive
    /// one may hold others below the top. It is refused or partial unless all the filesystems have
    /// the snapshot, which is also told.
    pub fn snapshots_to_send(
        &self,
        snapshot: &str,
        options: &SendOptions,
    ) -> Option<(Vec<String>, bool)> {
        let (top, label) = snapshot.split_once('@').filter(|_| self.exists(snapshot))?;
        let from = options.from.as_deref();
        from.is_none_or(|from| self.exists(from) && self.comes_before(from, snapshot))
            .then_some(())?;
        let is_whole = if from.is_some() { options.intermediates } else { options.recursive };
        let mut all = self.snapshots(top);
        all.retain(|at| {
            is_whole
                && self.comes_before(at, snapshot)
                && from.is_none_or(|from| self.comes_before(from, at))
        });
        let below = self
            .datasets
            .keys()
            .filter(|name| options.recursive && !name.contains('@') && is_within(name, top));
        let lacking =
            Vec::from_iter(below.clone().filter(|name| !self.exists(&format!("{name}@{label}"))));
        let sent =
            below.filter(|&name| name != top && !lacking.iter().any(|at| is_within(name, at)));
        all.extend(sent.map(|name| format!("{name}@{label}")).chain([snapshot.into()]));
        Some((all, lacking.is_empty()))
    }

    /// The first of `parts` is of the top filesystem, which goes to `target`.
    pub fn parcels(&self, parts: &[SendPart], options: &SendOptions, target: &str) -> Vec<Parcel> {
        let top = filesystem_of(&parts[0].snapshot);
        let parcel = |SendPart { from, snapshot: name, .. }: &SendPart| {
            let (filesystem, snapshot) = (filesystem_of(name), &self.datasets[name]);
            assert!(
                from.as_ref().is_none_or(|from| self.comes_before(from, name)),
                "{from:?} to {name}"
            );
            let is_clone = from.as_ref().is_some_and(|from| filesystem_of(from) != filesystem);
            Parcel {
                name: format!("{target}{}", &name[top.len()..]),
                is_top: filesystem == top,
                is_one_of_several: options.recursive || parts.len() > 1,
                guid: snapshot.guid,
                from_guid: from.as_ref().and_then(|from| self.mark(from)).map(|mark| mark.guid),
                origin: if is_clone { Origin::Newest } else { Origin::None },
                tree: snapshot.tree().clone(),
                properties: (options.properties || options.recursive)
                    .then(|| [&self.datasets[filesystem], snapshot].map(|at| at.own_properties())),
            }
        };
        parts.iter().map(parcel).collect()
    }

    pub fn prospect(&self, parcels: &[Parcel], options: &ReceiveOptions) -> Prospect {
        // A clone in the stream may be given an origin that force is about to destroy.
        let mut may_be_refused = options.force && parcels.iter().any(|parcel| !parcel.is_top);
        let mut model = self.clone();
        let stages = Vec::from_iter(parcels.iter().map_while(|parcel| {
            model.receive(parcel, options, &mut may_be_refused).map(|()| model.clone())
        }));
        let may_succeed = stages.len() == parcels.len();
        Prospect { stages, may_succeed, may_be_refused: may_be_refused || !may_succeed }
    }

    /// `None` if it must be refused.
    fn receive(
        &mut self,
        parcel: &Parcel,
        options: &ReceiveOptions,
        in_doubt: &mut bool,
    ) -> Option<()> {
        let filesystem = filesystem_of(&parcel.name);
        let is_there = self.datasets.get(&parcel.name).is_some_and(|at| at.guid == parcel.guid);
        if is_there && (parcel.from_guid.is_some() || parcel.is_one_of_several) {
            return Some(());
        } else if self.exists(filesystem) {
            self.make_way(filesystem, parcel.from_guid, options.force, in_doubt)?;
        } else {
            self.datasets.get(parent(filesystem)?)?;
            let copies = self.datasets.values().filter(|at| Some(at.guid) == parcel.from_guid);
            let origin = match &parcel.origin {
                Origin::None => parcel.from_guid.is_none().then_some(None)?,
                Origin::Newest => Some(copies.map(|copy| copy.serial).max()?),
                Origin::Named(name) => Some(self.datasets[name].serial),
            };
            self.add(filesystem, Tree::default()).origin = origin;
        }
        (!self.exists(&parcel.name)).then_some(())?;
        let received = parcel.properties.clone().map(|both| {
            both.map(|mut properties| {
                let is_set = |name| options.set.iter().any(|set| set.0 == name);
                properties
                    .retain(|name, _| !options.exclude.contains(name) && !is_set(name.clone()));
                properties
            })
        });
        let snapshot = self.add(&parcel.name, parcel.tree.clone());
        snapshot.guid = parcel.guid;
        snapshot.received = received.as_ref().map(|both| both[1].clone()).unwrap_or_default();
        let target = self.dataset(filesystem);
        target.replace_tree(parcel.tree.clone());
        target.properties.extend(options.set.iter().filter(|_| parcel.is_top).cloned());
        received.into_iter().for_each(|[own, _]| target.received = own);
        self.commit();
        Some(())
    }

    /// Takes an existing filesystem back to the snapshot with this guid, or to nothing.
    fn make_way(
        &mut self,
        target: &str,
        guid: Option<u64>,
        force: bool,
        in_doubt: &mut bool,
    ) -> Option<()> {
        let snapshots = self.snapshots(target);
        let Some(guid) = guid else {
            (force && snapshots.is_empty()).then_some(())?;
            self.destroy(&self.marks_after(target, 0));
            self.dataset(target).origin = None;
            return Some(());
        };
        let near = snapshots.iter().rev().chain(self.origin(target));
        let base = near.map(|name| &self.datasets[name]).find(|base| base.guid == guid)?;
        let later = self.marks_after(target, base.serial);
        let (old, new) = (base.tree(), self.datasets[target].tree());
        // Operations on files that have no name may or may not leave a trace.
        *in_doubt |= !force && old.operations != new.operations;
        let is_unchanged = later.is_empty() && old.named().eq(new.named());
        let is_destroyable = self.refusals(&Command::Destroy(later.clone())).is_empty();
        (is_unchanged || (force && is_destroyable)).then(|| self.destroy(&later))
    }
}

//! Why a command must fail. Any reason that applies is right, and only its kind is compared.

use cenote_engine::Error;

use super::commands::Command;
use super::datasets::{Model, filesystem_of, is_within, parent};

const REJECTED: Error = Error::Rejected(String::new());

type Reasons = Vec<(bool, Error)>;

impl Model {
    /// Empty if the command must succeed, space permitting.
    pub fn refusals(&self, command: &Command) -> Vec<Error> {
        let reasons = match command {
            Command::Create { name, .. } => self.vacant(name),
            Command::Snapshot(names) => vec![
                (names.iter().any(|name| self.exists(name)), Error::DatasetExists),
                self.missing(names.iter().map(|name| filesystem_of(name))),
            ],
            Command::Destroy(names) => self.undestroyable(names),
            Command::DestroyDeferred(names) => vec![self.missing(names)],
            Command::SetProperty { name, .. } => vec![self.missing([name])],
            Command::Clone { snapshot, name, .. } => {
                [self.vacant(name), vec![self.missing([snapshot])]].concat()
            }
            Command::Promote(name) => {
                let collides = self.promoted_names(name).iter().any(|(_, to)| self.exists(to));
                vec![self.missing([name]), (collides || self.origin(name).is_none(), REJECTED)]
            }
            Command::Rename(pairs) => Vec::from_iter(pairs.iter().flat_map(|(from, to)| {
                let is_impossible = parent(from).is_none() || is_within(to, from);
                [self.vacant(to), vec![self.missing([from]), (is_impossible, REJECTED)]].concat()
            })),
            Command::Rollback { snapshot, destroying } => {
                let is_spared = |name: &String| !destroying.contains(name);
                let mut reasons = self.undestroyable(destroying);
                reasons.extend([
                    self.missing([snapshot]),
                    (self.later(snapshot).iter().any(is_spared), Error::HasLater(Vec::new())),
                    (!is_spared(snapshot), REJECTED),
                ]);
                reasons
            }
            Command::Hold { tag, snapshots } | Command::Release { tag, snapshots } => {
                let is_hold = matches!(command, Command::Hold { .. });
                let mut known = snapshots.iter().filter_map(|name| self.datasets.get(name));
                let is_idle = known.any(|snapshot| snapshot.holds.contains(tag) == is_hold);
                vec![self.missing(snapshots), (is_idle, REJECTED)]
            }
            Command::Bookmark { source, name } => {
                vec![self.missing([source]), (self.exists(name), Error::DatasetExists)]
            }
        };
        reasons.into_iter().filter_map(|(applies, error)| applies.then_some(error)).collect()
    }

    fn missing(&self, names: impl IntoIterator<Item: AsRef<str>>) -> (bool, Error) {
        (names.into_iter().any(|name| !self.exists(name.as_ref())), Error::NoDataset)
    }

    fn vacant(&self, name: &str) -> Reasons {
        let has_parent = parent(name).is_some_and(|above| self.exists(above));
        vec![(self.exists(name), Error::DatasetExists), (!has_parent, Error::NoParent)]
    }

    fn undestroyable(&self, names: &[String]) -> Reasons {
        let is_named = |name: &str| names.iter().any(|other| other == name);
        let is_bereft = |name: &String| !is_named(name) && parent(name).is_some_and(is_named);
        let mut clones = names.iter().flat_map(|name| self.clones(name));
        let mut datasets = names.iter().filter_map(|name| self.datasets.get(name));
        vec![
            self.missing(names),
            (names.iter().any(|name| parent(name).is_none()), REJECTED),
            (self.datasets.keys().any(is_bereft), Error::HasChildren),
            (clones.any(|clone| !is_named(&clone)), Error::HasClones(Vec::new())),
            (datasets.any(|dataset| !dataset.holds.is_empty()), Error::Held(String::new())),
        ]
    }
}

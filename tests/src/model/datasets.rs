//! A pool's datasets and snapshots, each with the moments of its history that a crash may leave.

use std::collections::BTreeMap;

use cenote_engine::{Error, Owner, Timestamp};

use super::tree::Tree;

/// A change to the set of datasets: atomic, and durable with all before it once it returns.
#[derive(Clone, Debug)]
pub enum Command {
    Create { name: String, properties: Vec<(String, String)> },
    Snapshot(Vec<String>),
    Destroy(Vec<String>),
    SetProperty { name: String, property: String, value: Option<String> },
}

#[derive(Clone, Debug)]
pub struct Dataset {
    /// Every state from the last one known to be durable to the present. Never empty.
    history: Vec<Tree>,
    /// The state that the frozen transaction group holds, or an earlier one.
    frozen: Option<usize>,
    /// Only those set here, not those inherited.
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Model {
    /// Filesystems and snapshots, by full name.
    pub datasets: BTreeMap<String, Dataset>,
}

impl Dataset {
    pub fn new(tree: Tree, properties: BTreeMap<String, String>) -> Self {
        Self { history: vec![tree], frozen: None, properties }
    }

    pub fn tree(&self) -> &Tree {
        &self.history[self.history.len() - 1]
    }

    /// Starts the next moment, as a copy of the present.
    pub fn advance(&mut self) -> &mut Tree {
        let next = self.history.len();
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
    fn recover(&mut self, found: &Tree) -> Result<usize, String> {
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
    pub fn new(pool: &str, properties: &[(String, String)], now: Timestamp) -> Self {
        let mut model = Self { datasets: BTreeMap::new() };
        model.apply(&Command::Create { name: pool.into(), properties: properties.into() }, now);
        model
    }

    pub fn dataset(&mut self, name: &str) -> &mut Dataset {
        self.datasets.get_mut(name).expect("the dataset exists")
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        name.contains('@') || self.property(name, "readonly") == Some("on")
    }

    /// The value that is set on a dataset or its nearest ancestor.
    pub fn property(&self, name: &str, property: &str) -> Option<&str> {
        let local = self.datasets[name].properties.get(property).map(String::as_str);
        local.or_else(|| self.property(parent(name)?, property))
    }

    pub fn commit(&mut self) {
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

    /// Every reason why `command` must fail; empty if it must succeed, space permitting.
    pub fn refusals(&self, command: &Command) -> Vec<Error> {
        let exists = |name: &str| self.datasets.contains_key(name);
        let has_parent = |name: &str| parent(name).is_some_and(exists);
        let reasons = match command {
            Command::Create { name, .. } => {
                vec![(exists(name), Error::DatasetExists), (!has_parent(name), Error::NoParent)]
            }
            Command::Snapshot(names) => vec![
                (names.iter().any(|name| exists(name)), Error::DatasetExists),
                (!names.iter().all(|name| has_parent(name)), Error::NoDataset),
            ],
            Command::Destroy(names) => {
                let named = |name: &str| names.iter().any(|other| other == name);
                let bereft = |name: &String| !named(name) && parent(name).is_some_and(named);
                vec![
                    (!names.iter().all(|name| exists(name)), Error::NoDataset),
                    (self.datasets.keys().any(bereft), Error::HasChildren),
                ]
            }
            Command::SetProperty { name, .. } => vec![(!exists(name), Error::NoDataset)],
        };
        reasons.into_iter().filter_map(|(applies, error)| applies.then_some(error)).collect()
    }

    /// Applies a command that has no [refusals](Self::refusals).
    pub fn apply(&mut self, command: &Command, now: Timestamp) {
        self.commit();
        match command {
            Command::Create { name, properties } => {
                let tree = Tree::new(Owner::default(), now);
                let properties = properties.iter().cloned().collect();
                self.datasets.insert(name.clone(), Dataset::new(tree, properties));
            }
            Command::Snapshot(names) => {
                for name in names {
                    let origin = parent(name).expect("a snapshot has an origin");
                    let mut tree = self.datasets[origin].tree().clone();
                    tree.release(|_| true);
                    self.datasets.insert(name.clone(), Dataset::new(tree, BTreeMap::new()));
                }
            }
            Command::Destroy(names) => self.datasets.retain(|name, _| !names.contains(name)),
            Command::SetProperty { name, property, value } => {
                let properties = &mut self.dataset(name).properties;
                match value {
                    Some(value) => properties.insert(property.clone(), value.clone()),
                    None => properties.remove(property),
                };
            }
        }
    }

    /// If a crash may have left `found`, returns the model that carries on from there and the
    /// number of operations undone. Otherwise says what is wrong.
    pub fn recovered(&self, found: &Self) -> Result<(Self, usize), String> {
        let (expected, listed) = (self.catalogue(), found.catalogue());
        if expected != listed {
            return Err(format!("expected the datasets {expected:?}, found {listed:?}"));
        }
        let (mut model, mut undone) = (self.clone(), 0);
        for (name, dataset) in &mut model.datasets {
            let tree = found.datasets[name].tree();
            undone += dataset.recover(tree).map_err(|why| format!("{name} {why}"))?;
        }
        Ok((model, undone))
    }

    fn catalogue(&self) -> Vec<(&String, &BTreeMap<String, String>)> {
        self.datasets.iter().map(|(name, dataset)| (name, &dataset.properties)).collect()
    }
}

/// A snapshot's filesystem, or the filesystem above a filesystem.
fn parent(name: &str) -> Option<&str> {
    name.rsplit_once(['@', '/']).map(|(parent, _)| parent)
}

#[cfg(test)]
mod tests {
    use cenote_engine::{ObjectId, SetAttributes};

    use super::*;
    use crate::model::Operation;

    #[test]
    fn a_crash_may_leave_any_moment_since_the_last_durable_one() {
        let now = Timestamp::default();
        let mut model = Model::new("tank", &[], now);
        let mut moments = vec![model.clone()];
        for uid in 1..=4 {
            let changes = SetAttributes { uid: Some(uid), ..SetAttributes::default() };
            let operation = Operation::SetAttributes { id: ObjectId::ROOT, changes };
            model.dataset("tank").advance().apply(&operation, now, None);
            moments.push(model.clone());
            if uid == 2 {
                model.freeze();
            }
        }
        let undone = |model: &Model| -> Vec<_> {
            moments.iter().filter_map(|found| Some(model.recovered(found).ok()?.1)).collect()
        };
        assert_eq!(undone(&model), [4, 3, 2, 1, 0]);
        model.commit_frozen();
        assert_eq!(undone(&model), [2, 1, 0]);
        model.commit();
        assert_eq!(undone(&model), [0]);
        model.apply(&Command::Snapshot(vec!["tank@a".into()]), now);
        assert_eq!(undone(&model), [0; 0]);
    }
}

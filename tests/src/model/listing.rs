//! What can be seen of a pool from outside, in a form that both the model and an engine can give.

use std::collections::{BTreeMap, BTreeSet};

use super::datasets::Model;
use super::tree::Tree;

/// A filesystem, snapshot or bookmark in a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Only those set here, not those inherited.
    pub properties: BTreeMap<String, String>,
    /// Those from a stream that none set here overrides.
    pub received: BTreeMap<String, String>,
    pub origin: Option<String>,
    pub clones: BTreeSet<String>,
    pub holds: BTreeSet<String>,
    pub is_destroy_deferred: bool,
    /// Of a snapshot: the one before it in its filesystem.
    pub follows: Option<String>,
    /// The first name with the same guid, which is how guids can be compared.
    pub alias: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Rows {
    pub by_name: BTreeMap<String, Row>,
    pub has_saved_receive: bool,
}

pub struct Observed {
    pub rows: Rows,
    pub trees: BTreeMap<String, Tree>,
}

impl Model {
    pub fn observed(&self) -> Observed {
        let trees = self.datasets.iter().map(|(name, at)| (name.clone(), at.tree().clone()));
        Observed { rows: self.rows(), trees: trees.collect() }
    }

    /// If a crash may have left `found`, returns the model that carries on from there and the
    /// number of operations undone. Otherwise says what is wrong.
    pub fn recovered(&self, found: &Observed) -> Result<(Self, usize), String> {
        let (mut model, mut undone) = (self.clone().listed_as(&found.rows)?, 0);
        for (name, dataset) in &mut model.datasets {
            undone += dataset.recover(&found.trees[name]).map_err(|why| format!("{name} {why}"))?;
        }
        Ok((model, undone))
    }

    fn rows(&self) -> Rows {
        let by_name = self.names().map(|name| (name.clone(), self.row(name))).collect();
        Rows { by_name, has_saved_receive: false }
    }

    fn row(&self, name: &str) -> Row {
        let guid = |name| self.mark(name).map(|mark| mark.guid);
        let alias = self.names().filter(|other| guid(other) == guid(name)).min();
        let alias = alias.expect("it has its own guid").clone();
        let Some(dataset) = self.datasets.get(name) else { return Row { alias, ..Row::default() } };
        let siblings = name.split_once('@').map(|(filesystem, _)| self.snapshots(filesystem));
        let mut received = dataset.received.clone();
        received.retain(|name, _| !dataset.properties.contains_key(name));
        Row {
            properties: dataset.properties.clone(),
            received,
            origin: self.origin(name).cloned(),
            clones: self.clones(name).into_iter().collect(),
            holds: dataset.holds.clone(),
            is_destroy_deferred: dataset.is_destroy_deferred,
            follows: siblings.into_iter().flatten().take_while(|other| other != name).last(),
            alias,
        }
    }

    /// Finishes deferred destroys, and then names the first difference if there is one.
    pub fn listed_as(mut self, found: &Rows) -> Result<Self, String> {
        // A saved receive is a clone that no listing shows.
        let lingers = |name: &String| found.has_saved_receive && found.by_name.contains_key(name);
        let ripe = self.names().filter(|name| self.is_ripe(name) && !lingers(name));
        self.destroy(&Vec::from_iter(ripe.cloned()));
        let (expected, found) = (self.rows().by_name, &found.by_name);
        let mut names = expected.keys().chain(found.keys());
        names.find(|name| expected.get(*name) != found.get(*name)).map_or(Ok(self), |name| {
            Err(format!("{name} should be {:?}, but is {:?}", expected.get(name), found.get(name)))
        })
    }
}

#[cfg(test)]
mod tests {
    use cenote_engine::{ObjectId, SetAttributes, Timestamp};

    use super::*;
    use crate::model::{Command, Operation};

    #[test]
    fn a_crash_may_leave_any_moment_since_the_last_durable_one() {
        let now = Timestamp::default();
        let mut model = Model::new("tank", &[], now);
        let mut moments = vec![model.observed()];
        for uid in 1..=4 {
            let changes = SetAttributes { uid: Some(uid), ..SetAttributes::default() };
            let operation = Operation::SetAttributes { id: ObjectId::ROOT, changes };
            model.dataset("tank").advance().apply(&operation, now, None);
            moments.push(model.observed());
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

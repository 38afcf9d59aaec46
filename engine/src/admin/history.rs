//! Renames datasets, and promotes clones.

use crate::budget::Claim;
use crate::catalogue::{Catalogue, Overdrafts};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};

impl Engine {
    /// Renames all of them in turn, or none. Filesystems may move anywhere in the pool, open or
    /// not; snapshots and bookmarks stay with theirs.
    pub fn rename(&self, pairs: &[(String, String)]) -> Result<()> {
        let first = pairs.first().map_or("", |pair| &pair.0);
        self.edit(self.turn_with_room(first, pairs.len(), Claim::Housekeeping)?, |catalogue| {
            let mut done = Vec::new();
            let outcome = pairs.iter().try_for_each(|(old, new)| {
                self.rename_one(catalogue, old, new).map(|before| done.push(before))
            });
            if outcome.is_err() {
                for (id, before) in done.into_iter().rev() {
                    catalogue.update(id, |record| *record = before);
                }
            }
            outcome
        })
    }

    /// Returns its record as it was.
    fn rename_one(
        &self,
        catalogue: &mut Catalogue,
        old: &str,
        new: &str,
    ) -> Result<(DatasetId, DatasetRecord)> {
        let id = catalogue.resolve_whole(old)?;
        let before = catalogue.record(id).clone();
        if id == DatasetId::ROOT {
            return Err(Error::rejected(
                "operation does not apply to pools; export the pool and import it under a new name",
            ));
        }
        let (parent, name) = catalogue.vacancy(new, before.kind)?;
        if before.kind != DatasetKind::Filesystem && parent != before.parent {
            return Err(Error::rejected("snapshots and bookmarks must be part of same dataset"));
        } else if catalogue.ancestry(parent).any(|above| above.0 == id) {
            return Err(Error::rejected(
                "new dataset name cannot be a descendant of current dataset name",
            ));
        }
        catalogue.require_short_names(&catalogue.subtree(id), old, new)?;
        let record = DatasetRecord { parent, name: name.to_owned(), ..before.clone() };
        self.put_within_limits(catalogue, Some(id), record).map(|id| (id, before))
    }

    /// Gives a clone its origin and the snapshots before that, so that their filesystem can go.
    pub fn promote(&self, name: &str) -> Result<()> {
        let moving = |catalogue: &Catalogue| {
            let clone = catalogue.resolve_as(name, DatasetKind::Filesystem)?;
            let origin = catalogue.record(clone).origin;
            let origin = origin.ok_or_else(|| Error::rejected("not a cloned filesystem"))?;
            Ok::<_, Error>((clone, origin, catalogue.marks_through(origin)))
        };
        let changes = moving(&self.shared.catalogue.read())?.2.len();
        self.edit(self.turn_with_room(name, changes, Claim::Housekeeping)?, |catalogue| {
            let (clone, origin, moving) = moving(catalogue)?;
            let records = moving.iter().map(|&id| catalogue.record(id));
            let taken = records.filter(|at| catalogue.child(clone, at.kind, &at.name).is_some());
            if let Some(name) = taken.map(|at| &at.name).next() {
                return Err(Error::Rejected(format!(
                    "conflicting snapshot '{name}' from parent '{}'; rename one of the two",
                    catalogue.full_name(origin)
                )));
            }
            let donor = catalogue.record(origin).parent;
            catalogue.require_short_names(&moving, &catalogue.full_name(donor), name)?;
            let before = Overdrafts::new(catalogue, self.shared.available_bytes());
            catalogue.promote(clone, origin, &moving);
            let outcome = before.require_no_worse(catalogue, None);
            outcome.inspect_err(|_| catalogue.promote(donor, origin, &moving))
        })
    }
}

//! Destroys datasets, and rolls filesystems back. Space comes back over the following commits.

use std::collections::BTreeSet;

use crate::catalogue::{Catalogue, Doom};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::dataset::DatasetKind;

fn plan(catalogue: &Catalogue, names: &[String]) -> Result<Doom> {
    let ids = names.iter().map(|name| catalogue.resolve(name));
    catalogue.plan_doom(ids.collect::<Result<Vec<_>>>()?)
}

impl Engine {
    pub(crate) fn destroy(&self, catalogue: &mut Catalogue, doom: &Doom) -> Result<()> {
        self.shared.close(catalogue, doom.ids())?;
        catalogue.destroy(doom);
        Ok(())
    }

    /// Destroys all of them, or none.
    pub fn destroy_datasets(&self, names: &[String]) -> Result<()> {
        self.edit(self.shared.take_turn()?, |catalogue| {
            let doom = plan(catalogue, names)?;
            self.destroy(catalogue, &doom)
        })
    }

    /// Refuses as [`Self::destroy_datasets`] does, except for datasets that are open.
    pub fn would_free(&self, names: &[String]) -> Result<u64> {
        let catalogue = self.shared.catalogue.read();
        Ok(catalogue.bytes_freed_by(&plan(&catalogue, names)?))
    }

    /// Destroys each snapshot now, or else with its last hold or clone.
    pub fn destroy_deferred(&self, snapshots: &[String]) -> Result<()> {
        self.edit(self.shared.take_turn()?, |catalogue| {
            for id in catalogue.resolve_snapshots(snapshots)? {
                catalogue.update(id, |record| record.is_destroy_deferred = true);
            }
            Ok(())
        })
    }

    /// One that is open waits for the next change to the catalogue, sync or import.
    pub(super) fn destroy_ripe_snapshots(&self, catalogue: &mut Catalogue) {
        for id in catalogue.ripe_snapshots().collect::<Vec<_>>() {
            let _ = catalogue.plan_doom([id]).and_then(|doom| self.destroy(catalogue, &doom));
        }
    }

    /// Destroys the deferred snapshots that had to wait because they were open.
    pub fn finish_deferred_destroys(&self) -> Result<()> {
        if self.shared.catalogue.read().ripe_snapshots().next().is_none() {
            return Ok(());
        }
        self.edit(self.shared.take_turn()?, |_| Ok(()))
    }

    /// Returns a filesystem, which must not be open, to a snapshot. `destroying` goes in the same
    /// commit, and must include all later snapshots and bookmarks.
    pub fn rollback(&self, snapshot: &str, destroying: &[String]) -> Result<()> {
        self.edit(self.shared.take_turn()?, |catalogue| {
            let snapshot = catalogue.resolve_as(snapshot, DatasetKind::Snapshot)?;
            let (filesystem, txg) = catalogue.moment(snapshot);
            let named = destroying.iter().map(|name| catalogue.resolve(name));
            let named = named.collect::<Result<BTreeSet<_>>>()?;
            let later = catalogue.marks_after(filesystem, txg).into_iter();
            let kept: Vec<_> =
                later.filter(|id| !named.contains(id)).map(|id| catalogue.full_name(id)).collect();
            if !kept.is_empty() {
                return Err(Error::HasLater(kept));
            }
            let doom = catalogue.plan_doom(named)?;
            if doom.contains(snapshot) {
                return Err(Error::rejected(
                    "a rollback cannot destroy the snapshot it returns to",
                ));
            }
            self.shared.close(catalogue, doom.ids().chain([filesystem]))?;
            catalogue.destroy(&doom);
            catalogue.replace_contents(filesystem, catalogue.record(snapshot).contents.clone());
            Ok(())
        })
    }
}

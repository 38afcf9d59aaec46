//! Changes to the catalogue that users ask for. Each is checked, made and committed in one turn.

mod create;
mod destroy;
mod history;
mod settings;

use cenote_pool::Txg;

use crate::budget::Claim;
use crate::catalogue::{Catalogue, Overdrafts};
use crate::commit::Turn;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};

impl Engine {
    /// The right to commit, once there is room for this many changes to the catalogue. Space that
    /// is reserved above `name` counts as room.
    pub(crate) fn turn_with_room(
        &self,
        name: &str,
        changes: usize,
        claim: Claim,
    ) -> Result<Turn<'_>> {
        let shared = &self.shared;
        let bytes = shared.budget().catalogue_bytes() + 1024 * changes as u64;
        shared.with_room(|| {
            let catalogue = shared.catalogue.read();
            let held_back = catalogue.usage().room(catalogue.nearest_filesystem(name)).held_back;
            drop(catalogue);
            shared.require_room(bytes.saturating_add(held_back), claim)
        })?;
        if shared.catalogue.read().has_limits() {
            // Quotas and reservations are judged by what has been committed.
            shared.commit_changes()?;
        }
        shared.take_turn()
    }

    /// Commits what `change` does, which must be nothing if it fails.
    pub(crate) fn edit<T>(
        &self,
        mut turn: Turn<'_>,
        change: impl FnOnce(&mut Catalogue) -> Result<T>,
    ) -> Result<T> {
        let shared = &self.shared;
        let mut catalogue = shared.catalogue.write();
        let value = change(&mut catalogue)?;
        self.destroy_ripe_snapshots(&mut catalogue);
        shared.refresh_open_datasets(&catalogue);
        let is_freeing = catalogue.has_doomed();
        drop(catalogue);
        shared.commit(&mut turn)?;
        drop(turn);
        if is_freeing {
            shared.signals.want_maintenance();
            self.release_deferred();
        }
        Ok(value)
    }

    pub(crate) fn new_record(
        &self,
        kind: DatasetKind,
        (parent, name): (DatasetId, &str),
        txg: Txg,
    ) -> DatasetRecord {
        let env = &self.shared.env;
        DatasetRecord {
            kind,
            parent,
            name: name.to_owned(),
            // Streams use zero for no snapshot.
            guid: env.entropy.next_u64().max(1),
            created: env.clock.now(),
            created_txg: txg,
            ..DatasetRecord::default()
        }
    }

    /// Stores a filesystem's record, new or changed, unless that would promise space which is not
    /// there or take a dataset further past a quota.
    pub(crate) fn put_within_limits(
        &self,
        catalogue: &mut Catalogue,
        id: Option<DatasetId>,
        record: DatasetRecord,
    ) -> Result<DatasetId> {
        let before = Overdrafts::new(catalogue, self.shared.available_bytes());
        let old = id.map(|id| catalogue.remove(id));
        let id = match id {
            Some(id) => catalogue.put(id, record),
            None => catalogue.add(record),
        };
        before.require_no_worse(catalogue, Some(id)).map(|()| id).inspect_err(|_| {
            catalogue.remove(id);
            if let Some(old) = old {
                catalogue.put(id, old);
            }
        })
    }
}

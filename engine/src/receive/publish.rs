//! Makes what was received visible, all of it in one commit.

use super::apply::modified;
use super::begin::mismatch;
use super::options::Destination;
use super::{Hidden, Receiver};
use crate::catalogue::{Catalogue, RECEIVING_NAME, without_limits};
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::stream::Header;

/// A snapshot whose changes have all been applied and validated.
#[derive(Clone, Copy)]
pub struct Finished<'a> {
    pub filesystem: DatasetId,
    pub header: &'a Header,
    pub to: &'a Destination,
}

impl Receiver<'_> {
    /// The snapshots and bookmarks that the target must lose for a hidden filesystem below it to
    /// take its place.
    pub(super) fn displaced(
        &self,
        catalogue: &Catalogue,
        hidden: &DatasetRecord,
    ) -> Result<Vec<DatasetId>> {
        let (target, name) = (hidden.parent, catalogue.full_name(hidden.parent));
        let later = catalogue.marks_after(target, catalogue.txg_of(hidden.origin));
        let snapshot = later.iter().find(|&&id| catalogue.record(id).kind == DatasetKind::Snapshot);
        let is_near = |base| {
            catalogue.record(base).parent == target || catalogue.record(target).origin == Some(base)
        };
        match (hidden.origin, snapshot) {
            (None, _) if !self.options.force => Err(Error::Rejected(format!(
                "destination '{name}' exists; must specify -F to overwrite it"
            ))),
            (None, Some(&snapshot)) => Err(Error::Rejected(format!(
                "destination has snapshots (eg. {}); must destroy them to overwrite it",
                catalogue.full_name(snapshot)
            ))),
            (Some(base), _) if !is_near(base) => Err(mismatch(&name)),
            _ if !self.options.force && !later.is_empty() => Err(modified(&name)),
            _ => Ok(later),
        }
    }

    /// Nothing else writes to a hidden filesystem, so its contents are those of this commit.
    pub(super) fn add_snapshot(&self, catalogue: &mut Catalogue, finished: Finished<'_>) {
        let Finished { filesystem, header, to } = finished;
        let txg = self.engine.shared.open_txg();
        catalogue.add(DatasetRecord {
            guid: header.point.guid,
            created: header.created,
            contents: catalogue.record(filesystem).contents.clone(),
            received: to.snapshot_received.clone(),
            ..self.engine.new_record(DatasetKind::Snapshot, (filesystem, &to.snapshot), txg)
        });
    }

    /// Each hidden filesystem that stands in for an existing one, with that.
    fn replacements(&self, catalogue: &Catalogue) -> Vec<(DatasetId, DatasetId)> {
        let records =
            self.hidden.values().map(|own| (own.dataset.id, catalogue.record(own.dataset.id)));
        records
            .filter(|(_, record)| record.name == RECEIVING_NAME)
            .map(|(id, record)| (id, record.parent))
            .collect()
    }

    pub(super) fn replaced_names(&self) -> Vec<String> {
        let catalogue = self.engine.shared.catalogue.read();
        self.replacements(&catalogue).iter().map(|pair| catalogue.full_name(pair.1)).collect()
    }

    pub(super) fn publish(&mut self, finished: Option<Finished<'_>>) -> Result<()> {
        let (engine, shared) = (self.engine, &self.engine.shared);
        shared.commit_changes()?;
        let turn = shared.take_turn()?;
        let pairs = self.replacements(&shared.catalogue.read());
        for &(_, target) in pairs.iter().filter(|_| !self.options.force) {
            shared.close_if_idle(target)?;
            shared.require_unmodified(target)?;
        }
        engine.edit(turn, |catalogue| {
            let displaced =
                pairs.iter().map(|pair| self.displaced(catalogue, catalogue.record(pair.0)));
            let doom = catalogue.plan_doom(displaced.collect::<Result<Vec<_>>>()?.concat())?;
            for &(hidden, target) in &pairs {
                if catalogue.exceeds_own_refquota(target, hidden) {
                    return Err(Error::QuotaExceeded);
                }
                let last = finished.filter(|at| at.filesystem == hidden).map(|at| &at.to.snapshot);
                let earlier = catalogue
                    .children(hidden, DatasetKind::Snapshot)
                    .map(|id| &catalogue.record(id).name);
                let mut taken = earlier
                    .chain(last)
                    .filter_map(|name| catalogue.child(target, DatasetKind::Snapshot, name));
                if let Some(taken) = taken.find(|&id| !doom.contains(id)) {
                    return Err(Error::Rejected(format!(
                        "destination {} already exists",
                        catalogue.full_name(taken)
                    )));
                }
            }
            shared.close(catalogue, doom.ids().chain(pairs.iter().map(|pair| pair.1)))?;

            catalogue.destroy(&doom);
            finished.into_iter().for_each(|finished| self.add_snapshot(catalogue, finished));
            for hidden in std::mem::take(&mut self.hidden).into_values() {
                self.reveal(catalogue, hidden);
            }
            Ok(())
        })
    }

    fn reveal(&mut self, catalogue: &mut Catalogue, hidden: Hidden) {
        let mut id = hidden.dataset.id;
        // Whoever opens it now has to wait for this commit. A write that got into the commit would
        // pass for part of the snapshot that it makes.
        self.engine.shared.datasets.lock().remove(&id);
        if catalogue.record(id).name == RECEIVING_NAME {
            let target = catalogue.record(id).parent;
            catalogue.graft(std::mem::replace(&mut id, target), target);
        } else {
            catalogue.update(id, |record| {
                (record.kind, record.resume) = (DatasetKind::Filesystem, None);
                record.properties.clear();
            });
        }
        let mut record = catalogue.record(id).clone();
        record.properties.extend(hidden.own);
        record.received = hidden.received.unwrap_or(record.received);
        if let Err(error) = self.engine.put_within_limits(catalogue, Some(id), record.clone()) {
            let name = catalogue.full_name(id);
            catalogue.update(id, |old| *old = without_limits(record, old));
            self.complaint = Some(Error::Rejected(format!(
                "{name} was received, but not its quotas and reservations: {error}"
            )));
        }
    }
}

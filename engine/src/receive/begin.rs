//! Finds or makes the hidden filesystem that one snapshot of a stream is received into.

use cenote_pool::Txg;

use super::Receiver;
use super::frames::bad_stream;
use super::options::{Destination, Naming};
use crate::budget::Claim;
use crate::catalogue::{Catalogue, Name, RECEIVING_NAME};
use crate::dataset::FIRST_ID;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Properties};
use crate::format::dataset::{Contents, DatasetKind, DatasetRecord};
use crate::format::stream::Header;

/// The unfinished receive for the filesystem of this name, which need not exist.
pub fn unfinished(catalogue: &Catalogue, filesystem: &str) -> Result<Option<DatasetId>> {
    let path = Name::parse_as(filesystem, DatasetKind::Filesystem)?.path;
    Ok(match catalogue.resolve_filesystem(&path) {
        Some(target) => catalogue.child(target, DatasetKind::Receiving, RECEIVING_NAME),
        None => catalogue.resolve_receiving(&path),
    })
}

/// What follows a base keeps its names' hashes, and the kind of dataset it is.
fn contents_for(header: &Header, base: Option<&Contents>) -> Result<Contents> {
    let empty =
        Contents { hash_seed: header.hash_seed, volume: header.volume, ..Contents::default() };
    let base = base.unwrap_or(&empty);
    let blocks = [base.volume, header.volume].map(|shape| shape.map(|shape| shape.block_bytes));
    if base.hash_seed != header.hash_seed || blocks[0] != blocks[1] {
        return Err(bad_stream("it does not fit the snapshot that it builds on"));
    }
    let next_object = header.next_object.max(base.next_object).max(FIRST_ID);
    Ok(Contents { next_object, volume: header.volume, ..base.clone() })
}

pub fn mismatch(filesystem: &str) -> Error {
    Error::Rejected(format!(
        "most recent snapshot of {filesystem} does not match incremental source"
    ))
}

impl Receiver<'_> {
    /// `None` if the destination has this snapshot already.
    pub(super) fn begin(&mut self, header: &Header, to: &Destination) -> Result<Option<DatasetId>> {
        let (engine, shared) = (self.engine, &self.engine.shared);
        let catalogue = shared.catalogue.read();
        let target = catalogue.resolve_as(&to.filesystem, DatasetKind::Filesystem).ok();
        let namesake =
            target.and_then(|target| catalogue.child(target, DatasetKind::Snapshot, &to.snapshot));
        let is_there = namesake.is_some_and(|id| catalogue.record(id).guid == header.point.guid);
        // After the first, one that is there is about to be displaced, or else in the way.
        let is_first = self.find(&to.filesystem).is_none();
        let may_skip = header.point.from_guid != 0 || header.has(Header::ONE_OF_SEVERAL);
        if is_there && is_first && may_skip {
            return Ok(None);
        }
        drop(catalogue);
        if is_first && target.is_none() && self.options.naming == Naming::WithoutPool {
            self.make_parents(&to.filesystem)?;
        }

        shared.commit_changes()?;
        let turn = engine.turn_with_room(&to.filesystem, 2, Claim::Ordinary)?;
        let (id, mut record) = self.choose(&shared.catalogue.read(), header, to)?;
        if is_first && record.name == RECEIVING_NAME && !self.options.force {
            shared.require_unmodified(record.parent)?;
        }
        if self.is_resumable {
            record.resume.get_or_insert_with(|| header.point.clone().into());
        }
        // The others wait until it is published, lest a quota count it twice or stop it halfway.
        let compression =
            to.own.iter().chain(to.received.iter().flatten()).find(|at| at.0 == "compression");
        record.properties.extend(compression.map(|(name, value)| (name.clone(), value.clone())));
        engine.edit(turn, |catalogue| {
            let next_object = record.contents.next_object;
            let id = match id {
                Some(id) => engine.put_within_limits(catalogue, Some(id), record)?,
                None => engine.add_head(catalogue, record)?,
            };
            self.adopt(catalogue, &to.filesystem, id).dataset.ids.lock().note_used(next_object - 1);
            Ok(Some(id))
        })
    }

    /// The hidden filesystem's id, unless it is new, and the record it is to have.
    fn choose(
        &self,
        catalogue: &Catalogue,
        header: &Header,
        to: &Destination,
    ) -> Result<(Option<DatasetId>, DatasetRecord)> {
        let name = &to.filesystem;
        let (id, mut record) =
            match (self.find(name).map(|own| own.dataset.id), unfinished(catalogue, name)?) {
                (Some(own), _) => (Some(own), catalogue.record(own).clone()),
                (None, Some(saved)) => (Some(saved), self.resume(catalogue, saved, header)?),
                (None, None) if header.has(Header::RESUMED) => {
                    return Err(Error::Rejected(format!(
                        "destination {name} has no receive to resume"
                    )));
                }
                (None, None) => (None, self.start(catalogue, header, name)?),
            };
        let base = id.map_or(record.origin, |id| catalogue.previous_snapshot(id));
        if base.map_or(0, |base| catalogue.record(base).guid) != header.point.from_guid {
            return Err(mismatch(name));
        }
        let before =
            if id.is_some() { Some(&record) } else { base.map(|base| catalogue.record(base)) };
        record.contents = contents_for(header, before.map(|record| &record.contents))?;

        let doom = match record.name.as_str() {
            RECEIVING_NAME => catalogue.plan_doom(self.displaced(catalogue, &record)?)?,
            _ => Default::default(),
        };
        let holders =
            id.into_iter().chain((record.name == RECEIVING_NAME).then_some(record.parent));
        let mut namesakes = holders
            .filter_map(|holder| catalogue.child(holder, DatasetKind::Snapshot, &to.snapshot));
        if namesakes.any(|namesake| !doom.contains(namesake)) {
            return Err(Error::Rejected(format!(
                "destination {name}@{} already exists",
                to.snapshot
            )));
        }
        Ok((id, record))
    }

    fn resume(
        &self,
        catalogue: &Catalogue,
        saved: DatasetId,
        header: &Header,
    ) -> Result<DatasetRecord> {
        let record = catalogue.record(saved);
        let is_in_use =
            self.engine.shared.datasets.lock().get(&saved).is_some_and(|at| at.is_in_use());
        let point = record.resume.as_ref().filter(|_| !is_in_use).ok_or(Error::Busy)?;
        let sent = &header.point;
        if !header.has(Header::RESUMED) || point.guid != sent.guid || point.next < sent.next {
            return Err(Error::Rejected(format!(
                "destination {} contains partially-complete state from 'receive -s'; resume it \
                 with 'send -t' and its current token, or discard it with 'receive -A'",
                catalogue.receive_target(saved)
            )));
        }
        Ok(record.clone())
    }

    /// A record for a new hidden filesystem: below the target if that exists, else in its place.
    fn start(&self, catalogue: &Catalogue, header: &Header, name: &str) -> Result<DatasetRecord> {
        let from_guid = header.point.from_guid;
        let is_base = |&id: &DatasetId| catalogue.record(id).guid == from_guid;
        let (place, origin) = match catalogue.resolve_as(name, DatasetKind::Filesystem) {
            Ok(target) => {
                let own = catalogue.snapshots(target, Txg(0)).rev().map(|snapshot| snapshot.1);
                let record = catalogue.record(target);
                if record.contents.volume.is_some() != header.volume.is_some() {
                    return Err(Error::Rejected(format!(
                        "destination '{name}' exists, and is of another type"
                    )));
                }
                let base = own.chain(record.origin).find(is_base);
                if base.is_none() && from_guid != 0 {
                    return Err(mismatch(name));
                }
                ((target, RECEIVING_NAME), base)
            }
            Err(_) if from_guid == 0 => (self.vacancy(catalogue, name)?, None),
            Err(_) if header.has(Header::CLONE) => {
                let is_usable = |at: &DatasetRecord| {
                    at.kind == DatasetKind::Snapshot
                        && (catalogue.record(at.parent).kind == DatasetKind::Filesystem
                            || self.owns(at.parent))
                };
                // The newest, since the sender's own may be in this pool as well.
                let origin = catalogue
                    .records()
                    .filter(|at| is_usable(at.1))
                    .map(|at| at.0)
                    .filter(is_base)
                    .last();
                let missing =
                    || Error::Rejected(format!("local origin for clone {name} does not exist"));
                (self.vacancy(catalogue, name)?, Some(origin.ok_or_else(missing)?))
            }
            Err(_) => return Err(Error::Rejected(format!("destination '{name}' does not exist"))),
        };
        let record =
            self.engine.new_record(DatasetKind::Receiving, place, self.engine.shared.open_txg());
        Ok(DatasetRecord { origin, ..record })
    }

    /// The parent may be one that this stream has brought.
    fn vacancy<'n>(&self, catalogue: &Catalogue, name: &'n str) -> Result<(DatasetId, &'n str)> {
        let own_parent = name
            .rsplit_once('/')
            .and_then(|(parent, own)| Some((self.find(parent)?.dataset.id, own)));
        match own_parent.filter(|place| catalogue.record(place.0).name != RECEIVING_NAME) {
            Some(place) => catalogue.require_room_for_children(place.0).map(|()| place),
            None => catalogue.vacancy(name, DatasetKind::Filesystem),
        }
    }

    /// They stay hidden too, unless what is below them may be saved.
    fn make_parents(&mut self, filesystem: &str) -> Result<()> {
        let engine = self.engine;
        engine.shared.catalogue.read().resolve_as(self.target, DatasetKind::Filesystem)?;
        let kind = if self.is_resumable { DatasetKind::Filesystem } else { DatasetKind::Receiving };
        for name in filesystem.match_indices('/').map(|(end, _)| &filesystem[..end]) {
            if self.find(name).is_none() && engine.dataset(name).is_err() {
                engine.edit(engine.turn_with_room(name, 1, Claim::Ordinary)?, |catalogue| {
                    let (place, owner) = (self.vacancy(catalogue, name)?, self.options.owner);
                    let id = engine.add_filesystem(
                        catalogue,
                        kind,
                        place,
                        owner,
                        Properties::new(),
                        None,
                    )?;
                    if kind == DatasetKind::Receiving {
                        self.adopt(catalogue, name, id);
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

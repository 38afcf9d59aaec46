//! Makes and resizes volumes, and remembers how they are served.

use cenote_pool::{MAX_RECORD_BYTES, SECTOR_BYTES};
use serde::{Deserialize, Serialize};

use super::{FILE, Volume};
use crate::budget::Claim;
use crate::catalogue::{Catalogue, initial_properties, own_value, parse_record_bytes};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::types::{Owner, VolumeShape};

const SIZE: &str = "volsize";
const BLOCK_SIZE: &str = "volblocksize";
const RESERVATION: &str = "refreservation";
const AUTO: &str = "auto";
/// The smallest that compresses well and hashes at full speed. A larger one slows small writes.
const DEFAULT_BLOCK_BYTES: u64 = 16 << 10;
const MAX_SIZE_BYTES: u64 = 1 << 62;
const MAX_EXPORTS_BYTES: usize = 64 << 10;

type Change = (String, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewVolume {
    /// Rounded up to whole blocks.
    pub size_bytes: u64,
    pub block_bytes: Option<u64>,
    /// No space is reserved for it.
    pub sparse: bool,
}

/// Enough to fill the volume and go on overwriting it.
fn thick_bytes(shape: VolumeShape) -> u64 {
    let block_bytes = u64::from(shape.block_bytes);
    // A pointer with a run for each sector, and as much again for half-full or duplicated nodes.
    let metadata_bytes = 2 * (96 + 16 * block_bytes / SECTOR_BYTES as u64);
    // New blocks are written before those that they replace are free.
    let working_bytes = shape.size_bytes.min(4 << 20) + MAX_RECORD_BYTES as u64;
    shape.size_bytes / block_bytes * (block_bytes + metadata_bytes) + working_bytes
}

fn resolve_auto(property: &str, value: &mut String, shape: VolumeShape) {
    if property == RESERVATION && value == AUTO {
        *value = thick_bytes(shape).to_string();
    }
}

fn check_size(size_bytes: u64) -> Result<u64> {
    match size_bytes {
        0 => Err(Error::rejected("volume size cannot be zero")),
        1..=MAX_SIZE_BYTES => Ok(size_bytes),
        _ => Err(Error::rejected("volume size cannot be above 4E")),
    }
}

fn require_applicable(property: &str, is_volume: bool) -> Result<()> {
    let is_foreign = match is_volume {
        true => Catalogue::is_for_files(property),
        false => [SIZE, BLOCK_SIZE].contains(&property),
    };
    let reason = || format!("'{property}' does not apply to datasets of this type");
    if is_foreign { Err(Error::Rejected(reason())) } else { Ok(()) }
}

impl Engine {
    pub fn create_volume(
        &self,
        name: &str,
        new: NewVolume,
        properties: &[(String, String)],
    ) -> Result<()> {
        properties.iter().try_for_each(|(property, _)| require_applicable(property, true))?;
        // Blocks smaller than a row share it, and overwriting them strands the rest of it.
        let row_bytes = self.shared.pool.measures().row_bytes.next_power_of_two();
        let default = row_bytes.clamp(DEFAULT_BLOCK_BYTES, MAX_RECORD_BYTES as u64);
        let block_bytes = parse_record_bytes(&new.block_bytes.unwrap_or(default).to_string())
            .ok_or_else(|| Error::rejected("'volblocksize' must be a power of 2 from 4K to 1M"))?;
        let size_bytes = check_size(new.size_bytes)?.next_multiple_of(block_bytes.into());
        let shape = VolumeShape { size_bytes, block_bytes };
        let thick = (!new.sparse).then(|| (RESERVATION.to_owned(), AUTO.to_owned()));
        let mut properties = [thick.as_slice(), properties].concat();
        properties.iter_mut().for_each(|(name, value)| resolve_auto(name, value, shape));
        let properties = initial_properties(&properties)?;
        self.edit(self.turn_with_room(name, 1, Claim::Ordinary)?, |catalogue| {
            let (kind, owner) = (DatasetKind::Filesystem, Owner::default());
            let place = catalogue.vacancy(name, kind)?;
            match self.add_filesystem(catalogue, kind, place, owner, properties, Some(shape)) {
                Err(Error::Rejected(reason)) if !new.sparse => {
                    Err(Error::Rejected(format!("{reason}; -s makes it without reserving space")))
                }
                outcome => outcome.map(drop),
            }
        })
    }

    /// Runs `set`, which may resize the volume `name`, and drops what then lies past its end.
    ///
    /// A crash can come between the two, so that is also done before the volume grows.
    pub(crate) fn around_resize(
        &self,
        name: &str,
        changes: &[Change],
        set: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if changes.iter().all(|change| change.0 != SIZE) {
            return set();
        }
        let _turn = self.shared.resize_turn.lock();
        let drop_tail = || match self.open_volume(name) {
            Ok(volume) if volume.files.attributes(FILE)?.size > volume.shape().size_bytes => {
                volume.files.punch_in_steps(FILE, volume.shape().size_bytes..u64::MAX)
            }
            Ok(_) | Err(Error::Rejected(_)) => Ok(()),
            Err(error) => Err(error),
        };
        drop_tail().and_then(|()| set())?;
        if let Err(error) = drop_tail() {
            tracing::warn!(%error, name, "what a shrink cut off stays until the next resize");
        }
        Ok(())
    }

    /// Applies to `record` the changes that concern a volume's shape, and returns the changes of
    /// properties that remain. A thick volume's reservation follows its size.
    pub(crate) fn reshape(
        &self,
        (id, record): (DatasetId, &mut DatasetRecord),
        changes: &[Change],
    ) -> Result<Vec<Change>> {
        let is_volume = record.contents.volume.is_some();
        let set = changes.iter().filter(|change| change.1.is_some());
        set.clone().try_for_each(|(property, _)| require_applicable(property, is_volume))?;
        let mut changes = changes.to_vec();
        let reserved = own_value(record, RESERVATION).map(str::to_owned);
        let Some(shape) = record.contents.volume.as_mut().filter(|_| record.kind.is_head()) else {
            return Ok(changes);
        };
        let was_thick = reserved == Some(thick_bytes(*shape).to_string());
        if let Some((_, value)) = changes.extract_if(.., |change| change.0 == SIZE).last() {
            let value = value.ok_or_else(|| Error::rejected("'volsize' cannot be inherited"))?;
            shape.size_bytes = self.checked_resize(id, *shape, &value)?;
            if was_thick {
                changes.insert(0, (RESERVATION.to_owned(), Some(AUTO.to_owned())));
            }
        }
        for (property, value) in &mut changes {
            value.iter_mut().for_each(|value| resolve_auto(property, value, *shape));
        }
        Ok(changes)
    }

    fn checked_resize(&self, id: DatasetId, shape: VolumeShape, value: &str) -> Result<u64> {
        let size_bytes = value.parse().map_err(|_| Error::rejected("'volsize' must be a size"))?;
        let open = self.shared.datasets.lock().get(&id).cloned();
        if !check_size(size_bytes)?.is_multiple_of(shape.block_bytes.into()) {
            let kibibytes = shape.block_bytes >> 10;
            Err(Error::Rejected(format!("'volsize' must be a multiple of the block, {kibibytes}K")))
        } else if open.as_ref().is_some_and(|dataset| dataset.settings.load().read_only) {
            Err(Error::ReadOnly)
        } else if size_bytes < shape.size_bytes && open.is_some_and(|dataset| dataset.is_in_use()) {
            Err(Error::rejected("dataset is busy; `cenote unserve` the volume before shrinking it"))
        } else {
            Ok(size_bytes)
        }
    }

    /// Stores text that the engine does not interpret. It stays with this dataset alone: no
    /// snapshot, clone or stream carries it.
    pub fn set_exports(&self, volume: &Volume, text: String) -> Result<()> {
        if text.len() > MAX_EXPORTS_BYTES {
            return Err(Error::rejected("a volume's exports may take 64K to describe"));
        }
        // Forgetting them comes before destroying, which works in a full pool.
        let turn = match text.is_empty() {
            true => self.shared.take_turn(),
            false => self.turn_with_room(&volume.name(), 1, Claim::Writeback),
        };
        self.edit(turn?, |catalogue| {
            catalogue.update(volume.files.dataset.id, |record| record.exports = text);
            Ok(())
        })
    }

    /// The names of those that have stored exports.
    pub fn exported_volumes(&self) -> Vec<String> {
        let catalogue = self.shared.catalogue.read();
        let exported = catalogue.records().filter(|(_, record)| !record.exports.is_empty());
        exported.map(|(id, _)| catalogue.full_name(id)).collect()
    }
}

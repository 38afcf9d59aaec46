//! Reads and writes the areas at both ends of each device: label, seal, roots and tables.

use zerocopy::IntoBytes;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::frame;
use crate::format::label::{End, FIXED_SECTORS, Geometry, Label};
use crate::format::root::{Root, Seal, TablePlace};
use crate::io::{Backend, Batch, DeviceSlot};
use crate::members::{Members, Writes};
use crate::status::Identity;
use crate::units::{DeviceOffset, SECTOR, SECTOR_BYTES, Txg};

/// What one device's headers say.
pub(crate) struct Survey {
    pub slot: DeviceSlot,
    pub path: String,
    pub size_bytes: u64,
    pub label: Label,
    /// Newest first; never empty.
    pub roots: Vec<Root>,
    /// The newest commit that this device saw acknowledged.
    pub sealed: Txg,
}

fn read(backend: &dyn Backend, slot: DeviceSlot, at: DeviceOffset, sectors: u64) -> Option<Buffer> {
    let mut buffer = Buffer::zeroed((sectors * SECTOR) as usize);
    let mut batch = Batch::default();
    batch.read(slot, at, &mut buffer);
    batch.run(backend).is_empty().then_some(buffer)
}

/// The label, seal and ring at one end. A sector that cannot be read comes back as zeros.
fn read_fixed(
    backend: &dyn Backend,
    slot: DeviceSlot,
    device_sectors: u64,
    end: End,
) -> Vec<Buffer> {
    let start = end.place(device_sectors, 0, FIXED_SECTORS);
    let all = read(backend, slot, start, FIXED_SECTORS);
    let sector = |index| {
        let at = end.place(device_sectors, index, 1);
        match &all {
            Some(all) => Buffer::copy_of(&all[(at.0 - start.0) as usize..][..SECTOR_BYTES]),
            None => read(backend, slot, at, 1).unwrap_or_default(),
        }
    };
    (0..FIXED_SECTORS).map(sector).collect()
}

/// `None` if the device has no label, or no root to go with it.
pub(crate) fn survey(backend: &dyn Backend, slot: DeviceSlot) -> Result<Option<Survey>> {
    let device = backend.devices().swap_remove(slot.0);
    let device_sectors = device.size_bytes / SECTOR;
    if device_sectors < 2 * FIXED_SECTORS {
        return Ok(None);
    }
    let label_in = |area: &[Buffer]| match frame::decode(frame::LABEL, &area[0]).map(Label::decode)
    {
        Some(Err(error @ Error::Unsupported(_))) => Err(error),
        other => Ok(other.and_then(Result::ok)),
    };
    let front = read_fixed(backend, slot, device_sectors, End::Front);
    let front_label = label_in(&front)?;
    // A device may have grown since it was labelled.
    let labelled_sectors = front_label.map_or(device_sectors, |label| label.geometry.sectors.get());
    let back = read_fixed(backend, slot, labelled_sectors.min(device_sectors), End::Back);
    let back_label =
        || Ok(label_in(&back)?.filter(|label| label.geometry.sectors == device_sectors));
    let Some(label) = front_label.map_or_else(back_label, |label| Ok(Some(label)))? else {
        return Ok(None);
    };

    let frames = |magic| front.iter().chain(&back).filter_map(move |at| frame::decode(magic, at));
    let roots = frames(frame::ROOT).filter_map(|bytes| Root::decode(bytes).ok());
    let mut roots: Vec<_> = roots.filter(|root| label.pool_id == root.pool_id).collect();
    roots.sort_by_key(|root| std::cmp::Reverse(root.txg));
    roots.dedup();
    let seals = frames(frame::SEAL).filter_map(|bytes| Seal::decode(bytes).ok());
    let sealed =
        seals.filter(|seal| seal.pool_id == label.pool_id).map(|seal| seal.txg.get()).max();
    let (path, size_bytes, sealed) = (device.path, device.size_bytes, Txg(sealed.unwrap_or(0)));
    Ok((!roots.is_empty()).then_some(Survey { slot, path, size_bytes, label, roots, sealed }))
}

/// Says which pool a device belongs to, if any. Writes nothing.
pub fn identify(backend: &dyn Backend, device: DeviceSlot) -> Result<Option<Identity>> {
    Ok(survey(backend, device)?.map(|Survey { label, roots, .. }| Identity {
        pool_id: label.pool_id.get(),
        member_id: label.member_id.get(),
        pool_name: roots[0].name.clone(),
        state: roots[0].state,
        txg: roots[0].txg,
    }))
}

/// The first intact copy of a root's table on any device.
pub(crate) fn read_table(
    backend: &dyn Backend,
    surveys: &[Survey],
    place: TablePlace,
) -> Result<Buffer> {
    let bytes = u64::from(place.bytes);
    let mut copies = surveys.iter().flat_map(|survey| End::BOTH.map(|end| (survey, end)));
    let intact = copies.find_map(|(survey, end)| {
        let (geometry, sectors) = (survey.label.geometry, bytes.div_ceil(SECTOR));
        let at = geometry.table(end, place.slot);
        let fits =
            bytes <= geometry.table_slot_bytes() && at.plus_sectors(sectors).0 <= survey.size_bytes;
        let mut copy = fits.then(|| read(backend, survey.slot, at, sectors))??;
        copy.resize(bytes as usize);
        (blake3::hash(&copy) == place.hash).then_some(copy)
    });
    intact.ok_or(Error::Damaged)
}

/// Writes `content` at both ends of every working member.
pub(crate) fn write_everywhere(
    members: &Members,
    content: &Buffer,
    place: impl Fn(&Geometry, End) -> DeviceOffset,
) -> Result<()> {
    let mut writes = Writes::default();
    for member in members.working() {
        for end in End::BOTH {
            writes.add(member, place(&member.geometry, end), content.padded());
        }
    }
    members.write(writes)
}

pub(crate) fn write_table(members: &Members, table: &Buffer, slot: u8) -> Result<()> {
    if members.all.iter().any(|member| member.geometry.table_slot_bytes() < table.len() as u64) {
        return Err(Error::Malformed("label"));
    }
    write_everywhere(members, table, |geometry, end| geometry.table(end, slot))
}

/// Rewrites each label that is not as it should be, and returns how many there were. An intact
/// label is left alone, so a crash here cannot take a device's last one.
pub(crate) fn write_bad_labels(members: &Members, pool_id: u64) -> Result<u64> {
    let mut bad = Vec::new();
    for member in members.working() {
        let label = Label::new(pool_id, member.id, member.geometry);
        let label = frame::encode(frame::LABEL, label.as_bytes());
        for at in End::BOTH.map(|end| member.geometry.label(end)) {
            let found = member.slot.and_then(|slot| read(&*members.backend, slot, at, 1));
            if found.is_none_or(|found| *found != *label.padded()) {
                bad.push((member, at, label.clone()));
            }
        }
    }
    let mut writes = Writes::default();
    bad.iter().for_each(|(member, at, label)| writes.add(member, *at, label.padded()));
    members.write(writes)?;
    Ok(bad.len() as u64)
}

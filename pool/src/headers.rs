//! Reads and writes the areas at both ends of each device: label, seal, roots and tables.

use zerocopy::IntoBytes;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::frame;
use crate::format::label::{End, FIXED_SECTORS, Geometry, Label};
use crate::format::member::MemberEntry;
use crate::format::root::{Root, Seal, Session, TablePlace};
use crate::io::{Backend, Batch, DeviceSlot};
use crate::members::{Member, Members, Writes};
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

/// The most that is cleared at each end of a device. Filesystems keep their signatures within it.
const WIPE_SECTORS: u64 = 256;

impl Survey {
    /// Whether the device is this member. Its label may be ahead of the table by a growth that a
    /// crash cut short.
    pub fn matches(&self, entry: &MemberEntry, may_be_cut: bool) -> bool {
        self.label.member_id == entry.id
            && Geometry { sectors: entry.geometry.sectors, ..self.label.geometry } == entry.geometry
            && (may_be_cut || self.size_bytes / SECTOR >= entry.geometry.sectors.get())
    }

    /// Its newest root that users may have written in. Roots after `newest` are being discarded on
    /// purpose.
    fn last_served(&self, newest: Txg) -> Option<&Root> {
        self.roots.iter().find(|own| own.has_served() && own.txg <= newest)
    }

    /// Whether the device holds acknowledged commits that are not in the history of `root`.
    pub fn has_diverged(&self, entry: &MemberEntry, sessions: &[Session], root: &Root) -> bool {
        let Some(own) = self.last_served(root.txg) else { return false };
        let Some(index) = sessions.iter().position(|session| *session == own.session) else {
            return ![entry.session_id, entry.earlier_session_id].contains(&own.session.id.get());
        };
        // The next session skipped the number after the newest root it saw. A root with that number
        // is harmless if a crash left it unacknowledged; a later one never is.
        sessions.get(index + 1).is_some_and(|next| {
            let skipped = Txg(next.first_txg.get().saturating_sub(1));
            own.txg > skipped || (own.txg == skipped && self.sealed == skipped)
        })
    }

    /// Notes where the member is now, and what it holds.
    pub fn welcome(&self, entry: &mut MemberEntry, newest: Txg) {
        if let Some(served) = self.last_served(newest) {
            entry.earlier_session_id = served.session.id.get();
        }
        entry.path.clone_from(&self.path);
    }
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
        Some(Err(error @ Error::Unsupported { .. })) => Err(error),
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
    for member in members.roster().working() {
        for end in End::BOTH {
            writes.add(member, place(&member.geometry, end), content.padded());
        }
    }
    members.write(writes)
}

pub(crate) fn write_table(members: &Members, table: &Buffer, slot: u8) -> Result<()> {
    if members
        .roster()
        .working()
        .any(|member| member.geometry.table_slot_bytes() < table.len() as u64)
    {
        return Err(Error::Malformed("label"));
    }
    write_everywhere(members, table, |geometry, end| geometry.table(end, slot))
}

fn framed_label(member: &Member, pool_id: u64) -> Buffer {
    frame::encode(frame::LABEL, Label::new(pool_id, member.id, member.geometry).as_bytes())
}

/// Writes to a device that is not in use as a member, or not at these places, and flushes it.
fn write_durably(
    backend: &dyn Backend,
    slot: DeviceSlot,
    parts: &[(DeviceOffset, &Buffer)],
) -> Result<()> {
    let (mut writes, mut flush) = (Batch::default(), Batch::default());
    parts.iter().for_each(|(at, content)| _ = writes.write(slot, *at, content.padded()));
    flush.flush(slot);
    let failure = writes.run(backend).pop().or_else(|| flush.run(backend).pop());
    failure.map_or(Ok(()), |failure| {
        let (path, error) = (&backend.devices()[slot.0].path, failure.error);
        Err(Error::BadSpec(format!("{path} cannot be written ({error}); replace it")))
    })
}

/// Labels a device that joins a pool, or gives one that `has_grown` its new back end. It gets the
/// newest root too: without one it would count as missing from the first root that names it. The
/// back end is whole before the front is touched, so a member always has a label.
pub(crate) fn label(
    backend: &dyn Backend,
    member: &Member,
    root: &Root,
    has_grown: bool,
) -> Result<()> {
    let (Some(slot), geometry) = (member.slot, member.geometry) else { return Ok(()) };
    let wiped = geometry.header_sectors().min(WIPE_SECTORS);
    let (zeros, label) =
        (Buffer::zeroed((wiped * SECTOR) as usize), framed_label(member, root.pool_id));
    let framed_root = frame::encode(frame::ROOT, &root.encode());
    for end in [End::Back, End::Front] {
        let mut parts = vec![(geometry.label(end), &label)];
        if end == End::Back || !has_grown {
            write_durably(backend, slot, &[(end.place(geometry.sectors.get(), 0, wiped), &zeros)])?;
            parts.extend(
                (root.txg > Txg(0)).then_some((geometry.root(end, root.txg), &framed_root)),
            );
        }
        write_durably(backend, slot, &parts)?;
    }
    Ok(())
}

/// Erases a device's labels, seals and roots, and says whether it had a label.
pub fn clear_labels(backend: &dyn Backend, device: DeviceSlot) -> Result<bool> {
    let device_sectors = backend.devices()[device.0].size_bytes / SECTOR;
    if device_sectors < 2 * FIXED_SECTORS {
        return Ok(false);
    }
    let label_at = |sectors, end| {
        let area = read_fixed(backend, device, sectors, end);
        frame::decode(frame::LABEL, &area[0]).map(Label::decode)
    };
    // A device that has grown has a back end where its front label says, too.
    let labelled = label_at(device_sectors, End::Front).and_then(Result::ok);
    let labelled =
        labelled.map_or(device_sectors, |label| label.geometry.sectors.get().min(device_sectors));
    let ends = [(labelled, End::Back), (device_sectors, End::Back), (labelled, End::Front)];
    let is_member = ends.iter().any(|&(sectors, end)| label_at(sectors, end).is_some());
    let is_ours =
        |&&(sectors, end): &&(u64, End)| sectors == labelled || label_at(sectors, end).is_some();
    let zeros = Buffer::zeroed((FIXED_SECTORS * SECTOR) as usize);
    let parts = ends
        .iter()
        .filter(is_ours)
        .map(|&(sectors, end)| (end.place(sectors, 0, FIXED_SECTORS), &zeros));
    if is_member {
        write_durably(backend, device, &parts.collect::<Vec<_>>())?;
    }
    Ok(is_member)
}

/// Rewrites each label that is not as it should be, and returns how many there were. An intact
/// label is left alone, so a crash here cannot take a device's last one.
pub(crate) fn write_bad_labels(members: &Members, pool_id: u64) -> Result<u64> {
    let (roster, mut bad) = (members.roster(), Vec::new());
    for member in roster.working() {
        let label = framed_label(member, pool_id);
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

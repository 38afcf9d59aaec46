//! Lays a new pool out on its devices.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashSet;
use zerocopy::FromZeros;

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::format::label::{End, Geometry};
use crate::format::root::{LogMark, Root, Session, TablePlace};
use crate::format::table::{MAX_EXTENT_SECTORS, MAX_EXTENTS, MAX_MEMBERS, MemberEntry, Table};
use crate::headers::{write_bad_labels, write_everywhere};
use crate::io::{Backend, DeviceInfo, DeviceSlot};
use crate::members::{Member, Members};
use crate::options::{Entropy, PoolLimits, PoolSpec};
use crate::pool::Pool;
use crate::status::PoolState;
use crate::units::{SECTOR, SectorAddr, Txg};

/// About how many extents the smallest device is cut into.
const EXTENTS_PER_DEVICE: u64 = 256;
const MAX_LOG_BYTES: u64 = 128 << 20;
/// The most that is cleared at each end of a device. Filesystems keep their signatures within it.
const WIPE_SECTORS: u64 = 256;

struct Plan {
    extent_sectors: u32,
    /// Each device with its group.
    devices: Vec<(DeviceSlot, usize, Geometry)>,
}

impl PoolSpec {
    /// Checks shapes and sizes without any I/O.
    pub fn validate(&self, devices: &[DeviceInfo], limits: &PoolLimits) -> Result<()> {
        self.plan(devices, limits).map(drop)
    }

    fn plan(&self, devices: &[DeviceInfo], limits: &PoolLimits) -> Result<Plan> {
        let (mut seen, mut members) = (FxHashSet::default(), Vec::new());
        for (index, group) in self.groups.iter().enumerate() {
            if group.devices.len() < group.layout.width() {
                let (layout, width) = (group.layout, group.layout.width());
                return Err(Error::BadSpec(format!(
                    "this {layout} needs at least {width} devices"
                )));
            }
            for &slot in &group.devices {
                if !seen.insert(slot) {
                    return Err(Error::BadSpec(format!("{} is given twice", devices[slot.0].path)));
                }
                members.push((slot, index, &devices[slot.0]));
            }
        }
        if !(1..=MAX_MEMBERS).contains(&members.len()) {
            return Err(Error::BadSpec(format!("a pool has from 1 to {MAX_MEMBERS} devices")));
        }

        let sizes = || members.iter().map(|member| member.2.size_bytes);
        let (smallest, largest) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
        // The second term keeps the table small enough for a small device beside a huge one.
        let extent_bytes = (smallest / EXTENTS_PER_DEVICE).max(largest / (16 * EXTENTS_PER_DEVICE));
        let extent_bytes = (1 << extent_bytes.max(1).ilog2()).max(limits.min_extent_bytes);
        let extent_sectors = (extent_bytes / SECTOR).min(MAX_EXTENT_SECTORS.into());
        let extents = sizes().map(|size| size / SECTOR / extent_sectors).sum();
        // Twice what is needed leaves room for devices added later.
        let table_bytes = 2 * Table::max_encoded_bytes(members.len() as u64, extents);
        let table_slot_sectors = table_bytes.max(limits.min_extent_bytes / 8).div_ceil(SECTOR);
        let log_sectors = (smallest / 128).min(MAX_LOG_BYTES).max(limits.min_log_bytes) / SECTOR;

        let place = |&(slot, group, device): &(DeviceSlot, usize, &DeviceInfo)| {
            let geometry = Geometry {
                sectors: (device.size_bytes / SECTOR).into(),
                table_slot_sectors: (table_slot_sectors as u32).into(),
                log_sectors: (log_sectors as u32).into(),
            };
            let needed_bytes = (geometry.overhead_sectors() + 4 * extent_sectors) * SECTOR;
            let needed_bytes = needed_bytes.max(limits.min_device_bytes);
            let (path, size_bytes) = (device.path.clone(), device.size_bytes);
            if size_bytes < needed_bytes {
                Err(Error::DeviceTooSmall { path, size_bytes, needed_bytes })
            } else if !geometry.is_valid()
                || geometry.extent_count(extent_sectors as u32) > MAX_EXTENTS
            {
                Err(Error::BadSpec(format!("{path} is larger than the limit of 1 PiB")))
            } else {
                Ok((slot, group, geometry))
            }
        };
        let devices = members.iter().map(place).collect::<Result<_>>()?;
        Ok(Plan { extent_sectors: extent_sectors as u32, devices })
    }
}

impl Pool {
    /// Labels the devices. The pool exists once its first commit has finished.
    pub fn create(
        backend: Arc<dyn Backend>,
        entropy: &dyn Entropy,
        limits: &PoolLimits,
        spec: &PoolSpec,
    ) -> Result<Self> {
        let devices = backend.devices();
        let plan = spec.plan(&devices, limits)?;
        let session = Session { id: entropy.next_u64().into(), first_txg: 1.into() };
        let entry = |&(slot, group, geometry): &(DeviceSlot, usize, Geometry)| MemberEntry {
            id: entropy.next_u64(),
            group,
            geometry,
            missed_from: None,
            session_id: session.id.get(),
            earlier_session_id: session.id.get(),
            path: devices[slot.0].path.clone(),
        };
        let table = Table {
            extent_sectors: plan.extent_sectors,
            next_address: SectorAddr(0),
            sessions: Vec::new(),
            groups: spec.groups.iter().map(|group| group.layout).collect(),
            members: plan.devices.iter().map(entry).collect(),
            segments: Vec::new(),
        };
        let root = Root {
            pool_id: entropy.next_u64(),
            txg: Txg(0),
            state: PoolState::Active,
            session,
            table: TablePlace::new_zeroed(),
            log: LogMark::new_zeroed(),
            space: None,
            name: spec.name.clone(),
            payload: Vec::new(),
        };

        let all = table.members.iter().zip(&plan.devices);
        let all = all.map(|(entry, device)| Member::new(entry.clone(), Some(device.0))).collect();
        let members = Members::new(backend, all, table.groups.clone(), root.txg);
        members.writable.store(true, SeqCst);
        let wiped = plan.devices[0].2.header_sectors().min(WIPE_SECTORS);
        let place = |geometry: &Geometry, end: End| end.place(geometry.sectors.get(), 0, wiped);
        let written = write_everywhere(&members, &Buffer::zeroed((wiped * SECTOR) as usize), place)
            .and_then(|()| write_bad_labels(&members, root.pool_id))
            .and_then(|_| members.flush(members.working()));
        if let Some(failed) = members.all.iter().find(|member| !member.is_working()) {
            return Err(Error::BadSpec(format!("{} cannot be written; replace it", failed.path)));
        }
        written?;

        let pool = Self::new(members, &table, root, session, spec.name.clone(), limits);
        pool.restart_log(entropy);
        Ok(pool)
    }
}

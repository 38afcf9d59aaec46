//! Lays a new pool out on its devices.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashSet;
use zerocopy::FromZeros;

use crate::change::MIN_EXTENTS;
use crate::error::{Error, Result};
use crate::format::label::Geometry;
use crate::format::member::{GroupEntry, MemberEntry, Role};
use crate::format::root::{LogMark, Root, Session, TablePlace};
use crate::format::table::{MAX_EXTENT_SECTORS, MAX_EXTENTS, MAX_MEMBERS, Table};
use crate::headers;
use crate::io::{Backend, DeviceInfo, DeviceSlot};
use crate::members::{Member, Members, Roster};
use crate::options::{Entropy, GroupSpec, PoolLimits, PoolSpec};
use crate::pool::Pool;
use crate::status::PoolState;
use crate::units::{SECTOR, SectorAddr, Txg};

/// About how many extents the smallest device is cut into.
const EXTENTS_PER_DEVICE: u64 = 256;
const MAX_LOG_BYTES: u64 = 128 << 20;

struct Plan {
    extent_sectors: u32,
    /// Each device with its group.
    devices: Vec<(DeviceSlot, usize, Geometry)>,
}

impl GroupSpec {
    pub(crate) fn require_enough_devices(&self) -> Result<()> {
        let (layout, width) = (self.layout, self.layout.width());
        if self.devices.len() < width {
            return Err(Error::BadSpec(format!("this {layout} needs at least {width} devices")));
        }
        Ok(())
    }
}

impl PoolSpec {
    /// Checks shapes and sizes without any I/O.
    pub fn validate(&self, devices: &[DeviceInfo], limits: &PoolLimits) -> Result<()> {
        self.plan(devices, limits).map(drop)
    }

    fn plan(&self, devices: &[DeviceInfo], limits: &PoolLimits) -> Result<Plan> {
        let (mut seen, mut members) = (FxHashSet::default(), Vec::new());
        for (index, group) in self.groups.iter().enumerate() {
            group.require_enough_devices()?;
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
        let log_sectors = (smallest / 128).min(MAX_LOG_BYTES).max(limits.min_log_bytes) / SECTOR;
        // The table's size is for good, and limits how far the pool can grow.
        let table_bytes = 2 * Table::max_encoded_bytes(members.len() as u64, extents);
        let table_slot_sectors = table_bytes.div_ceil(SECTOR).max(log_sectors / 8);

        let place = |&(slot, group, device): &(DeviceSlot, usize, &DeviceInfo)| {
            let geometry = Geometry {
                sectors: (device.size_bytes / SECTOR).into(),
                table_slot_sectors: (table_slot_sectors as u32).into(),
                log_sectors: (log_sectors as u32).into(),
            };
            let needed_bytes =
                (geometry.overhead_sectors() + MIN_EXTENTS * extent_sectors) * SECTOR;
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
        let entry = |&(slot, group, geometry): &(DeviceSlot, usize, Geometry)| {
            let (role, path) = (Role::Holder { group }, devices[slot.0].path.clone());
            MemberEntry::new(entropy.next_u64(), role, geometry, session.id.get(), path)
        };
        let table = Table {
            extent_sectors: plan.extent_sectors,
            next_address: SectorAddr(0),
            sessions: Vec::new(),
            groups: spec.groups.iter().map(|group| GroupEntry::new(group.layout)).collect(),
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
            forwards: None,
            name: spec.name.clone(),
            notes: Vec::new(),
            payload: Vec::new(),
        };

        let all = table.members.iter().zip(&plan.devices);
        let all = all.map(|(entry, device)| Member::new(entry.clone(), Some(device.0))).collect();
        let roster = Roster { members: all, groups: table.groups.clone(), changes: 0 };
        roster.working().try_for_each(|member| headers::label(&*backend, member, &root, false))?;
        let members = Members::new(backend, roster, root.txg);
        members.writable.store(true, SeqCst);

        let pool = Self::new(members, &table, root, session, spec.name.clone(), limits);
        pool.restart_log(entropy);
        Ok(pool)
    }
}

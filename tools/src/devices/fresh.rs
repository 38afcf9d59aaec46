//! Makes devices ready to join a pool, new or running. Every check comes before the first write.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cenote_pool::io::{Access, Backend, DeviceInfo, DeviceSlot, Devices, create_image};
use cenote_pool::{Change, PoolLimits, PoolSpec, PoolState};
use serde::{Deserialize, Serialize};

use super::topology::Topology;
use crate::paths::{self, Provisional};
use crate::text::size;

/// Other programs look for their signatures within this distance of a device's ends. The
/// farthest is LUKS2's second header, at up to 4 MiB.
const SIGNATURE_REACH_BYTES: u64 = 5 << 20;

/// What the user allows for the devices named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intake {
    /// Make missing image files, of this size.
    pub image_bytes: Option<u64>,
    /// Overwrite whatever the devices hold.
    pub force: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub topology: Topology,
    pub intake: Intake,
}

impl Plan {
    /// The groups' devices in order, and then the spares, log devices and cache devices.
    pub fn paths(&self) -> Vec<PathBuf> {
        let members = self.topology.groups.iter().flat_map(|group| &group.devices);
        let Topology { spares, logs, caches, .. } = &self.topology;
        members.chain(spares).chain(logs).chain(caches).cloned().collect()
    }

    /// Returns the devices, held and ready to format, with the new pool's groups and the changes
    /// that add the rest. New image files are added to `made`.
    pub fn prepare(
        &self,
        name: &str,
        made: &mut Provisional,
    ) -> Result<(Devices, PoolSpec, Vec<Change>)> {
        let paths = self.paths();
        let slots: Vec<_> = (0..paths.len()).map(DeviceSlot).collect();
        let (groups, additions) = self.topology.arrange(&slots);
        let spec = PoolSpec { name: name.to_owned(), groups };
        spec.validate(&self.intake.inspect(&paths, Access::ReadWrite)?, &PoolLimits::default())?;
        self.intake.make_images(&paths, made)?;
        // The devices were let go for a moment, so they are judged again under the lasting lock.
        let devices = Devices::open(&paths, Access::ReadWrite)?;
        self.intake.require_unused(&devices, slots.iter().copied())?;
        erase_signatures(&devices, &slots, made)?;
        Ok((devices, spec, additions))
    }
}

impl Intake {
    fn size_to_make(&self, path: &Path) -> Option<u64> {
        self.image_bytes.filter(|_| path.symlink_metadata().is_err())
    }

    /// Judges the devices as they will be once the missing ones are made. Writes nothing.
    pub fn inspect(&self, paths: &[PathBuf], access: Access) -> Result<Vec<DeviceInfo>> {
        let images: Vec<_> = paths.iter().map(|path| self.size_to_make(path)).collect();
        let existing = paths.iter().zip(&images).filter(|(_, image)| image.is_none());
        let existing: Vec<_> = existing.map(|(path, _)| path.clone()).collect();
        let devices = Devices::open(&existing, access)?;
        self.require_unused(&devices, (0..existing.len()).map(DeviceSlot))?;

        let (mut present, mut infos) = (devices.devices().into_iter(), Vec::new());
        for (index, (path, image)) in paths.iter().zip(images).enumerate() {
            let info = match image {
                Some(size_bytes) => new_image(path, size_bytes, &paths[..index])?,
                None => present.next().expect("every existing device was opened"),
            };
            require_room(&info)?;
            infos.push(info);
        }
        Ok(infos)
    }

    pub fn make_images(&self, paths: &[PathBuf], made: &mut Provisional) -> Result<()> {
        for path in paths {
            if let Some(size_bytes) = self.size_to_make(path) {
                create_image(path, size_bytes)?;
                made.add(path);
            }
        }
        Ok(())
    }

    pub fn require_unused(
        &self,
        devices: &Devices,
        slots: impl Iterator<Item = DeviceSlot>,
    ) -> Result<()> {
        for slot in slots.filter(|_| !self.force) {
            let unusable = || format!("cannot use '{}'", devices.devices()[slot.0].path);
            let holds = match claim(devices, slot) {
                None => devices
                    .foreign_signature(slot)
                    .with_context(unusable)?
                    .map(|content| format!("it contains {content}")),
                claim => claim,
            };
            if let Some(holds) = holds {
                bail!(
                    "{}: {holds}; choose another device, or use '-f' to overwrite it",
                    unusable()
                );
            }
        }
        Ok(())
    }
}

fn new_image(path: &Path, size_bytes: u64, earlier: &[PathBuf]) -> Result<DeviceInfo> {
    let (resolved, shown) = (paths::resolve(path), path.display());
    ensure!(
        !resolved.starts_with("/dev") || resolved.starts_with("/dev/shm"),
        "cannot use '{shown}': no such device, and --size makes no image files in /dev; check the path"
    );
    ensure!(
        earlier.iter().all(|other| paths::resolve(other) != resolved),
        "cannot use '{shown}': the same device is named twice; name each device once"
    );
    Ok(DeviceInfo { path: shown.to_string(), size_bytes })
}

fn require_room(device: &DeviceInfo) -> Result<()> {
    let needed_bytes = PoolLimits::default().min_device_bytes;
    let (has, needed) = (size::format(device.size_bytes), size::format(needed_bytes));
    ensure!(
        device.size_bytes >= needed_bytes,
        "cannot use '{}': it is too small, {has} where the minimum size is {needed}; use a larger \
         device or image file",
        device.path
    );
    Ok(())
}

/// Why a pool may still need the device.
pub fn claim(devices: &Devices, slot: DeviceSlot) -> Option<String> {
    match cenote_pool::identify(devices, slot) {
        Ok(Some(identity)) if identity.state != PoolState::Destroyed => {
            let state = match identity.state {
                PoolState::Exported => "exported",
                _ => "potentially active",
            };
            Some(format!("it is part of {state} pool '{}'", identity.pool_name))
        }
        Err(error) => Some(format!("it may be part of a pool ({error})")),
        Ok(_) => None,
    }
}

/// A surviving signature would invite another program to mount or "repair" the device. Images
/// that were just `made` have none.
pub fn erase_signatures(devices: &Devices, slots: &[DeviceSlot], made: &Provisional) -> Result<()> {
    let (infos, zeros) = (devices.devices(), vec![0; SIGNATURE_REACH_BYTES as usize]);
    let erase = |device: &DeviceInfo| {
        let file = File::options().write(true).open(&device.path)?;
        file.write_all_at(&zeros, 0)?;
        file.write_all_at(&zeros, device.size_bytes.saturating_sub(SIGNATURE_REACH_BYTES))?;
        file.sync_data()
    };
    let mut used =
        slots.iter().map(|slot| &infos[slot.0]).filter(|info| !made.holds(info.path.as_ref()));
    used.try_for_each(|info| {
        erase(info).with_context(|| format!("cannot write to '{}'", info.path))
    })
}

//! Makes devices ready for a new pool. Every check comes before the first write.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cenote_pool::io::{Access, Backend, DeviceInfo, DeviceSlot, Devices, create_image};
use cenote_pool::{GroupSpec, PoolLimits, PoolSpec, PoolState};
use serde::{Deserialize, Serialize};

use super::topology::Group;
use crate::paths::{self, Provisional};
use crate::text::size;

/// Other programs look for their signatures within this distance of a device's ends. The
/// farthest is LUKS2's second header, at up to 4 MiB.
const SIGNATURE_REACH_BYTES: u64 = 5 << 20;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub groups: Vec<Group>,
    /// Make missing image files, of this size.
    pub image_bytes: Option<u64>,
    /// Overwrite whatever the devices hold.
    pub force: bool,
}

impl Plan {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.groups.iter().flat_map(|group| group.devices.clone()).collect()
    }

    pub fn spec(&self, name: &str) -> PoolSpec {
        let mut slots = (0..).map(DeviceSlot);
        let group = |group: &Group| GroupSpec {
            layout: group.layout,
            devices: slots.by_ref().take(group.devices.len()).collect(),
        };
        PoolSpec { name: name.to_owned(), groups: self.groups.iter().map(group).collect() }
    }

    /// Returns the devices, held and ready to format. New image files are added to `made`.
    pub fn prepare(&self, name: &str, made: &mut Provisional) -> Result<Devices> {
        let paths = self.paths();
        let new_size = |path: &Path| self.image_bytes.filter(|_| path.symlink_metadata().is_err());
        let images: Vec<_> = paths.iter().map(|path| new_size(path)).collect();
        let existing = paths.iter().zip(&images).filter(|(_, image)| image.is_none());
        let existing: Vec<_> = existing.map(|(path, _)| path.clone()).collect();
        let mut present = self.open_unused(&existing)?.devices().into_iter();

        let mut infos = Vec::new();
        for (index, (path, image)) in paths.iter().zip(&images).enumerate() {
            let info = match *image {
                Some(size_bytes) => new_image(path, size_bytes, &paths[..index])?,
                None => present.next().expect("every existing device was opened"),
            };
            require_room(&info)?;
            infos.push(info);
        }
        self.spec(name).validate(&infos, &PoolLimits::default())?;

        for (path, size_bytes) in paths.iter().zip(&images) {
            if let Some(size_bytes) = *size_bytes {
                create_image(path, size_bytes)?;
                made.add(path);
            }
        }
        // The devices were let go for a moment, so they are judged again under the lasting lock.
        let devices = self.open_unused(&paths)?;
        for (info, _) in devices.devices().iter().zip(&images).filter(|(_, new)| new.is_none()) {
            erase_signatures(info).with_context(|| format!("cannot write to '{}'", info.path))?;
        }
        Ok(devices)
    }

    fn open_unused(&self, paths: &[PathBuf]) -> Result<Devices> {
        let devices = Devices::open(paths, Access::ReadWrite)?;
        for (slot, path) in paths.iter().enumerate().filter(|_| !self.force) {
            require_unused(&devices, DeviceSlot(slot))
                .with_context(|| format!("cannot use '{}'", path.display()))?;
        }
        Ok(devices)
    }
}

fn new_image(path: &Path, size_bytes: u64, earlier: &[PathBuf]) -> Result<DeviceInfo> {
    let (resolved, shown) = (paths::resolve(path), path.display());
    ensure!(
        !resolved.starts_with("/dev") || resolved.starts_with("/dev/shm"),
        "cannot use '{shown}': no such device, and -s makes no image files in /dev; check the path"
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

fn require_unused(devices: &Devices, slot: DeviceSlot) -> Result<()> {
    let holds = match cenote_pool::identify(devices, slot) {
        Ok(Some(identity)) if identity.state != PoolState::Destroyed => {
            let state = match identity.state {
                PoolState::Exported => "exported",
                _ => "potentially active",
            };
            format!("it is part of {state} pool '{}'", identity.pool_name)
        }
        Err(error) => format!("it may be part of a pool ({error})"),
        Ok(_) => match devices.foreign_signature(slot)? {
            Some(content) => format!("it contains {content}"),
            None => return Ok(()),
        },
    };
    bail!("{holds}; choose another device, or use '-f' to overwrite it")
}

/// A surviving signature would invite another program to mount or "repair" the device.
fn erase_signatures(device: &DeviceInfo) -> std::io::Result<()> {
    let file = File::options().write(true).open(&device.path)?;
    let zeros = vec![0; SIGNATURE_REACH_BYTES as usize];
    file.write_all_at(&zeros, 0)?;
    file.write_all_at(&zeros, device.size_bytes - SIGNATURE_REACH_BYTES)?;
    file.sync_data()
}

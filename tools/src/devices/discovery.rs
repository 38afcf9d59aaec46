//! Finds pools by the labels on their devices. It only reads, and takes no locks.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cenote_pool::io::{Access, DeviceSlot, Devices, OpenProblem};
use cenote_pool::{Error, Identity, PoolState};

use crate::paths;

pub struct Found {
    /// What its most recently written member says.
    pub identity: Identity,
    pub devices: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Survey {
    pools: BTreeMap<u64, Found>,
    /// Devices that may belong to a pool, and why that could not be told.
    unreadable: Vec<String>,
    /// Pools with a member that a later release has labelled. The others would open without it.
    newer: BTreeMap<u64, String>,
}

impl Survey {
    /// Each place is a folder to look in, or a device.
    pub fn of(places: &[PathBuf]) -> Result<Self> {
        let mut survey = Self::default();
        for path in candidates(places)? {
            match identify(&path) {
                Ok(Some(identity)) => survey.add(identity, path),
                Ok(None) => {}
                Err(error) => {
                    if let Some(pool_id) = newer_pool(&error) {
                        survey.newer.insert(pool_id, format!("{error:#}"));
                    }
                    survey.unreadable.push(format!("{error:#}"));
                }
            }
        }
        Ok(survey)
    }

    fn add(&mut self, identity: Identity, path: PathBuf) {
        let first = Found { identity: identity.clone(), devices: Vec::new() };
        let found = self.pools.entry(identity.pool_id).or_insert(first);
        found.devices.push(path);
        if identity.txg > found.identity.txg {
            found.identity = identity;
        }
    }

    pub fn pools(&self) -> impl Iterator<Item = &Found> {
        self.pools.values().filter(|found| found.identity.state != PoolState::Destroyed)
    }

    /// The one pool with this name or numeric id.
    pub fn find(&self, wanted: &str) -> Result<&Found> {
        let id = |found: &Found| found.identity.pool_id.to_string();
        let is_wanted = |found: &&Found| found.identity.pool_name == wanted || id(found) == wanted;
        match self.pools().filter(is_wanted).collect::<Vec<_>>()[..] {
            [found] if let Some(reason) = self.newer.get(&found.identity.pool_id) => {
                bail!("{reason}")
            }
            [found] => Ok(found),
            [] if let Some(reason) = self.newer.values().next() => {
                bail!("no such pool available, unless it is on {reason}")
            }
            [] if self.pools.values().any(|found| is_wanted(&found)) => {
                bail!("no such pool available; it was destroyed")
            }
            [] => bail!("no such pool available; {}", self.advice()),
            ref several => {
                let ids: Vec<_> = several.iter().copied().map(id).collect();
                bail!("more than one matching pool; use a numeric id instead: {}", ids.join(", "))
            }
        }
    }

    /// What to try when a pool was not found.
    pub fn advice(&self) -> String {
        let advice = "name the folder that holds its devices or image files with -d DIR";
        match self.unreadable.first() {
            Some(reason) => format!("{advice} ({} unreadable: {reason})", self.unreadable.len()),
            None => advice.to_owned(),
        }
    }
}

pub fn identify(path: &Path) -> Result<Option<Identity>> {
    match Devices::open(&[path.to_owned()], Access::Peek) {
        Ok(device) => cenote_pool::identify(&device, DeviceSlot(0))
            .with_context(|| format!("'{}'", path.display())),
        Err(error) if matches!(error.problem, OpenProblem::Missing) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The pool's id, if [`identify`] failed on a label of a later release.
pub fn newer_pool(error: &anyhow::Error) -> Option<u64> {
    match error.downcast_ref() {
        Some(&Error::Unsupported { pool_id, .. }) => Some(pool_id),
        _ => None,
    }
}

/// Regular files and block devices, each once however many names it has.
pub fn candidates(places: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for place in places {
        let unusable = || format!("cannot look in '{}'", place.display());
        let place = paths::absolute(place)?;
        if fs::metadata(&place).with_context(unusable)?.is_dir() {
            let entries = fs::read_dir(place).with_context(unusable)?;
            names.extend(entries.flatten().map(|entry| entry.path()));
        } else {
            names.push(place);
        }
    }
    names.sort();
    let mut seen = HashSet::new();
    names.retain(|path| match fs::metadata(path) {
        Ok(file) if file.is_file() => seen.insert((file.dev(), Some(file.ino()))),
        Ok(node) if node.file_type().is_block_device() => seen.insert((node.rdev(), None)),
        _ => false,
    });
    Ok(names)
}

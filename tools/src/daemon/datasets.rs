//! Changes to datasets, with their mounts kept in step.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::{DatasetInfo, Engine, Error, Listing, PropertySource};

use super::mounts::{Mounts, Placement};
use crate::properties::{self, Setting};
use crate::{host, names};

pub(super) const NO_PARENT: &str = "parent does not exist; create it first, or use -p";

/// `root`, and every filesystem and volume below it.
pub(super) fn tree(engine: &Engine, root: &str) -> Result<Vec<DatasetInfo>> {
    Ok(engine.list(root, Listing { depth: usize::MAX, snapshots: false, bookmarks: false })?)
}

/// `None` if a valid name is not in use.
pub(super) fn find(engine: &Engine, name: &str) -> Result<Option<DatasetInfo>> {
    match engine.dataset(name) {
        Err(Error::NoDataset) => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub(super) fn create(
    engine: &Engine,
    mounts: &mut Mounts,
    name: &str,
    parents: bool,
    settings: &[Setting],
) -> Result<Vec<String>> {
    let make = || engine.create_dataset(name, host::owner(), settings);
    add(engine, mounts, name, parents, settings, make)
}

/// Has `make` bring `name` into being, and mounts it. Returns all that was made, parents included.
pub(super) fn add(
    engine: &Engine,
    mounts: &mut Mounts,
    name: &str,
    parents: bool,
    settings: &[Setting],
    make: impl Fn() -> Result<(), Error>,
) -> Result<Vec<String>> {
    let ancestors = name.match_indices('/').map(|(end, _)| &name[..end]).filter(|_| parents);
    let mut created = Vec::new();
    let mut placements = Vec::new();
    let outcome = ancestors.chain([name]).try_for_each(|step| {
        if engine.dataset(step).is_ok() {
            ensure!(parents, Error::DatasetExists);
            return Ok(());
        }
        let settings = if step == name { settings } else { &[] };
        if let Some(path) = future_mountpoint(engine, step, settings) {
            mounts.require_vacant(&path)?;
        }
        match if step == name { make() } else { engine.create_dataset(step, host::owner(), &[]) } {
            Err(Error::NoParent) => bail!(NO_PARENT),
            outcome => outcome?,
        }
        created.push(step.to_owned());
        placements.extend(Placement::usual(&engine.dataset(step)?));
        Ok(())
    });
    if outcome.is_err() && !created.is_empty() {
        engine.destroy_datasets(&created)?;
    }
    outcome?;
    let problems = mounts.mount_each(placements).join("; ");
    ensure!(problems.is_empty(), "filesystem successfully created, but not mounted: {problems}");
    Ok(created)
}

/// `None` also for a name that the engine is about to refuse.
pub(super) fn future_mountpoint(
    engine: &Engine,
    name: &str,
    settings: &[Setting],
) -> Option<PathBuf> {
    let (parent, leaf) =
        name.rsplit_once('/').filter(|(_, leaf)| !["", ".", ".."].contains(leaf))?;
    match properties::value_of(settings, "mountpoint").map(Path::new) {
        Some(chosen) => chosen.is_absolute().then(|| chosen.to_owned()),
        None => Some(properties::mountpoint(&engine.dataset(parent).ok()?)?.join(leaf)),
    }
}

pub(super) fn set(
    engine: &Engine,
    mounts: &mut Mounts,
    name: &str,
    changes: &[(String, Option<String>)],
) -> Result<()> {
    let moving = affected(engine, name, "mountpoint", changes)?;
    // The kernel must know that a mount is read-only, so that too takes a new mount.
    let switching = affected(engine, name, "readonly", changes)?;
    let among = |datasets: &[DatasetInfo], name: &str| datasets.iter().any(|one| one.name == name);
    let in_the_way = mounts.paths(|name| among(&moving, name) || among(&switching, name));
    let mut placements = mounts.step_aside(&in_the_way, false)?;

    let outcome = engine.set_properties(name, changes);
    mounts.follow(&mut placements, &moving, str::to_owned);
    mounts.restore(placements, outcome.map_err(Into::into))
}

/// The filesystems whose value of `property` the changes may alter, as they are now.
fn affected(
    engine: &Engine,
    name: &str,
    property: &str,
    changes: &[(String, Option<String>)],
) -> Result<Vec<DatasetInfo>> {
    let dataset = engine.dataset(name)?;
    let change = changes.iter().find(|change| change.0 == property).map(|change| &change.1);
    let alters = match (change, dataset.properties.get(property)) {
        (Some(Some(value)), Some(current)) => *value != current.value,
        (Some(None), Some(current)) => {
            matches!(current.source, PropertySource::Local | PropertySource::Received)
        }
        _ => false,
    };
    if !alters || names::is_snapshot(name) {
        return Ok(Vec::new());
    }
    let mut followers = tree(engine, name)?;
    followers.retain(|follower| match follower.properties.get(property).map(|it| &it.source) {
        None => false,
        Some(PropertySource::Default) => true,
        Some(PropertySource::Local | PropertySource::Received) => follower.name == name,
        Some(PropertySource::Inherited { from }) => names::depth_below(from, name).is_some(),
    });
    Ok(followers)
}

pub(super) fn mount(
    engine: &Engine,
    mounts: &mut Mounts,
    name: &str,
    at: Option<PathBuf>,
) -> Result<()> {
    let dataset = engine.dataset(name)?;
    ensure!(dataset.volume.is_none(), "a volume has no files; `cenote serve` makes it a device");
    // Two mounts of a filesystem would each cache it, and miss the other's changes.
    ensure!(
        names::is_snapshot(name) || !mounts.holds(name),
        "filesystem already mounted, or still in use after `umount -l`; `cenote unmount` frees it"
    );
    let placement = match at {
        Some(path) => {
            mounts.require_vacant(&path).map(|()| Placement { dataset: dataset.name, path })?
        }
        None => Placement::usual(&dataset)
            .with_context(|| format!("no mountpoint set; use `cenote mount {name} DIR`"))?,
    };
    mounts.mount(placement)
}

pub(super) fn unmount(
    engine: &Engine,
    mounts: &mut Mounts,
    at: PathBuf,
    force: bool,
) -> Result<()> {
    mounts.vacate(&[at], force)?;
    if let Err(error) = engine.finish_deferred_destroys() {
        tracing::warn!(%error, "a snapshot marked for destruction stays for now");
    }
    Ok(())
}

//! Changes to datasets, with their mounts kept in step.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::{DatasetInfo, Engine, Error, PropertySource};

use super::mountpoints::remove_implied_folder;
use super::mounts::{Mounts, Placement};
use crate::properties::{self, Setting};
use crate::{host, names};

pub(super) fn list(
    engine: &Engine,
    root: &str,
    depth: usize,
    snapshots: bool,
) -> Result<Vec<DatasetInfo>> {
    let mut listed = vec![engine.dataset(root)?];
    if depth > 0 {
        listed.extend(engine.datasets().into_iter().filter(|dataset| {
            names::depth_below(root, &dataset.name)
                .is_some_and(|level| (1..=depth).contains(&level))
                && (snapshots || !names::is_snapshot(&dataset.name))
        }));
    }
    Ok(listed)
}

pub(super) fn create(
    engine: &Engine,
    mounts: &mut Mounts,
    name: &str,
    parents: bool,
    settings: &[Setting],
) -> Result<()> {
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
        match engine.create_dataset(step, host::owner(), settings) {
            Err(Error::NoParent) => bail!("{}; create it first, or use -p", Error::NoParent),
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
    Ok(())
}

/// `None` also for a name that the engine is about to refuse.
fn future_mountpoint(engine: &Engine, name: &str, settings: &[Setting]) -> Option<PathBuf> {
    let (parent, leaf) =
        name.rsplit_once('/').filter(|(_, leaf)| !["", ".", ".."].contains(leaf))?;
    match properties::value_of(settings, "mountpoint").map(Path::new) {
        Some(chosen) => chosen.is_absolute().then(|| chosen.to_owned()),
        None => Some(properties::mountpoint(&engine.dataset(parent).ok()?)?.join(leaf)),
    }
}

pub(super) fn destroy(
    engine: &Engine,
    mounts: &mut Mounts,
    names: &[String],
    force: bool,
) -> Result<()> {
    let doomed: HashSet<_> = names.iter().map(String::as_str).collect();
    let filesystems = names.iter().filter(|name| !names::is_snapshot(name));
    let before = filesystems.map(|name| engine.dataset(name)).collect::<Result<Vec<_>, _>>()?;
    let mut removed = mounts.vacate(&mounts.paths(|dataset| doomed.contains(dataset)), force)?;
    let outcome = engine.destroy_datasets(names);
    if outcome.is_ok() {
        removed.retain(|placement| !doomed.contains(placement.dataset.as_str()));
        before.iter().rev().for_each(remove_implied_folder);
    }
    mounts.restore(removed, outcome.map_err(Into::into))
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
    let mut placements = mounts.vacate(&in_the_way, false)?;

    let outcome = engine.set_properties(name, changes);
    for before in moving.iter().rev().filter(|_| outcome.is_ok()) {
        let was_mounted = placements.extract_if(.., |old| old.dataset == before.name).count() > 0;
        remove_implied_folder(before);
        if (was_mounted || properties::mountpoint(before).is_none())
            && let Ok(after) = engine.dataset(&before.name)
        {
            placements.extend(Placement::usual(&after));
        }
    }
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
        (Some(None), Some(current)) => current.source == PropertySource::Local,
        _ => false,
    };
    if !alters || names::is_snapshot(name) {
        return Ok(Vec::new());
    }
    let mut followers = list(engine, name, usize::MAX, false)?;
    followers.retain(|follower| match &follower.properties[property].source {
        PropertySource::Default => true,
        PropertySource::Local | PropertySource::Received => follower.name == name,
        PropertySource::Inherited { from } => names::depth_below(from, name).is_some(),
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

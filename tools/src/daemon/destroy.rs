//! What a `destroy` or a `rollback` takes along, and the mounts that must give way to it.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};
use cenote_engine::{DatasetInfo, DatasetType, Engine, Error, Listing};

use super::datasets;
use super::mounts::Mounts;
use crate::control::versions::{DestroyPlan, Reach};
use crate::names;

/// How many names a message lists before it counts the rest.
const NAMES_SHOWN: usize = 8;

pub(super) fn plan(
    engine: &Engine,
    target: &str,
    reach: Reach,
    defer: bool,
    estimate: bool,
) -> Result<DestroyPlan> {
    let mut doomed = match target.split_once('@') {
        Some((filesystem, list)) => listed_snapshots(engine, filesystem, list, reach)?,
        None => whole_tree(engine, target, reach)?,
    };
    let clones = dependent_clones(engine, &doomed)?;
    if reach == Reach::Clones {
        doomed.splice(..0, clones);
    } else if !defer && !clones.is_empty() {
        let kind = if names::is_snapshot(target) { "snapshot" } else { "filesystem" };
        bail!(
            "{kind} has dependent clones; promote one, or use '-R' to destroy the following \
             datasets: {}",
            summarize(&names_of(&clones))
        );
    }
    let names = names_of(&doomed);
    doomed.retain(|dataset| !defer || (dataset.holds.is_empty() && dataset.clones.is_empty()));
    let freed_bytes = estimate.then(|| engine.would_free(&names_of(&doomed))).transpose()?;
    Ok(DestroyPlan { names, freed_bytes })
}

/// Each comes before what it lies in.
fn whole_tree(engine: &Engine, name: &str, reach: Reach) -> Result<Vec<DatasetInfo>> {
    let mut found = with_snapshots(engine, name, usize::MAX)?;
    if name == names::pool(name) {
        ensure!(
            reach != Reach::Nothing,
            "operation does not apply to pools; use `cenote destroy -r {name}` for all datasets \
             in it, or `cenote pool destroy {name}` for the pool itself"
        );
        found.remove(0);
    }
    ensure!(
        reach != Reach::Nothing || found.len() == 1,
        "filesystem has children; use '-r' to destroy the following datasets: {}",
        summarize(&names_of(&found[1..]))
    );
    found.reverse();
    Ok(found)
}

fn with_snapshots(engine: &Engine, name: &str, depth: usize) -> Result<Vec<DatasetInfo>> {
    Ok(engine.list(name, Listing { depth, snapshots: true, bookmarks: false })?)
}

/// `list` is such as `a,b%d,f%`. As in OpenZFS, a name that a filesystem lacks selects nothing.
fn listed_snapshots(
    engine: &Engine,
    root: &str,
    list: &str,
    reach: Reach,
) -> Result<Vec<DatasetInfo>> {
    let filesystems = match reach {
        Reach::Nothing => vec![engine.dataset(root)?],
        _ => datasets::tree(engine, root)?,
    };
    let mut found = Vec::new();
    for DatasetInfo { name: filesystem, .. } in &filesystems {
        for item in list.split(',') {
            match item.split_once('%') {
                Some((first, last)) => found.extend(range(engine, filesystem, first, last)?),
                None => found.extend(datasets::find(engine, &format!("{filesystem}@{item}"))?),
            }
        }
    }
    let mut seen = HashSet::new();
    found.retain(|snapshot| seen.insert(snapshot.name.clone()));
    ensure!(!found.is_empty(), "{}: could not find any snapshots to destroy", Error::NoDataset);
    Ok(found)
}

/// An end that is left blank is open.
fn range(engine: &Engine, filesystem: &str, first: &str, last: &str) -> Result<Vec<DatasetInfo>> {
    let mut all = with_snapshots(engine, filesystem, 1)?;
    all.retain(|dataset| dataset.kind == DatasetType::Snapshot);
    let position = |end: &str, open| match end {
        "" => open,
        _ => all.iter().position(|one| one.name.split_once('@').is_some_and(|name| name.1 == end)),
    };
    Ok(match (position(first, Some(0)), position(last, all.len().checked_sub(1))) {
        (Some(first), Some(last)) if first <= last => all.drain(first..=last).collect(),
        _ => Vec::new(),
    })
}

/// What else must go with `doomed`: its clones with all below them, their clones, and so on.
fn dependent_clones(engine: &Engine, doomed: &[DatasetInfo]) -> Result<Vec<DatasetInfo>> {
    let mut seen: HashSet<_> = names_of(doomed).into_iter().collect();
    let mut pending: Vec<_> = doomed.iter().flat_map(|dataset| dataset.clones.clone()).collect();
    let mut found = Vec::new();
    while let Some(clone) = pending.pop() {
        if seen.contains(&clone) {
            continue;
        }
        // A promote can leave a filesystem as the clone of its own descendant.
        ensure!(
            doomed.iter().all(|dataset| names::depth_below(&clone, &dataset.name).is_none()),
            "recursive dependency: '{clone}' both contains it and is its clone; promote '{clone}'"
        );
        for dataset in with_snapshots(engine, &clone, usize::MAX)? {
            if seen.insert(dataset.name.clone()) {
                pending.extend(dataset.clones.iter().cloned());
                found.push(dataset);
            }
        }
    }
    found.reverse();
    Ok(found)
}

pub(super) fn destroy(
    engine: &Engine,
    mounts: &mut Mounts,
    names: &[String],
    force: bool,
) -> Result<()> {
    making_way(engine, mounts, names, None, force, || engine.destroy_datasets(names))
}

pub(super) fn rollback(
    engine: &Engine,
    mounts: &mut Mounts,
    snapshot: &str,
    reach: Reach,
    force: bool,
) -> Result<()> {
    // The engine's refusal names what came later, without a listing of all that came before.
    let mut doomed = match engine.rollback(snapshot, &[]) {
        Err(Error::HasLater(later)) => later,
        Err(Error::Busy) => Vec::new(),
        outcome => return Ok(outcome?),
    };
    ensure!(
        doomed.is_empty() || reach != Reach::Nothing,
        "more recent snapshots or bookmarks exist; use '-r' to force deletion of the following \
         snapshots and bookmarks: {}",
        summarize(&doomed)
    );
    let later = doomed.iter().map(|name| engine.dataset(name)).collect::<Result<Vec<_>, _>>()?;
    let clones = names_of(&dependent_clones(engine, &later)?);
    ensure!(
        clones.is_empty() || reach == Reach::Clones,
        "clones of previous snapshots exist; use '-R' to force deletion of the following clones \
         and dependents: {}",
        summarize(&clones)
    );
    doomed.splice(..0, clones);
    let renewed = Some(names::filesystem(snapshot));
    making_way(engine, mounts, &doomed, renewed, force, || engine.rollback(snapshot, &doomed))
}

/// Makes a change that destroys `doomed`, and gives `renewed` other contents. It is tried with
/// everything mounted first, so that a change that would be refused anyway disturbs no job.
fn making_way(
    engine: &Engine,
    mounts: &mut Mounts,
    doomed: &[String],
    renewed: Option<&str>,
    force: bool,
    change: impl Fn() -> cenote_engine::Result<()>,
) -> Result<()> {
    let filesystems = doomed.iter().filter(|name| names::filesystem(name) == *name);
    let mut before = filesystems.map(|name| engine.dataset(name)).collect::<Result<Vec<_>, _>>()?;
    before.sort_by(|left, right| right.name.cmp(&left.name));
    let doomed: HashSet<_> = doomed.iter().map(String::as_str).collect();
    let (mut outcome, mut placements) = (change(), Vec::new());
    if outcome == Err(Error::Busy) {
        let in_the_way = mounts.paths(|name| doomed.contains(name) || Some(name) == renewed);
        placements = mounts.step_aside(&in_the_way, force)?;
        outcome = change();
    }
    if outcome.is_ok() {
        placements.retain(|placement| !doomed.contains(placement.dataset.as_str()));
        before.iter().for_each(|dataset| mounts.abandon(dataset));
    }
    let outcome = outcome.map_err(|error| match error {
        Error::Busy => {
            anyhow!("{error}; end what is sending or receiving it, or `cenote unserve` it")
        }
        _ => error.into(),
    });
    mounts.restore(placements, outcome)
}

fn names_of(datasets: &[DatasetInfo]) -> Vec<String> {
    datasets.iter().map(|dataset| dataset.name.clone()).collect()
}

fn summarize(names: &[String]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

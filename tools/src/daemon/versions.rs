//! Carries out the requests about versions. Those that change names keep the mounts in step.

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::{DatasetInfo, Engine, Error, ObjectId, PropertySource};

use super::caller::{Caller, reply};
use super::mounts::Mounts;
use super::service::Service;
use super::{datasets, destroy, streams};
use crate::control::versions::{Rename, VersionRequest as Request};
use crate::names;

pub(super) fn answer(caller: &Caller<'_>, service: &Service, request: Request) {
    let engine = &service.engine;
    let with_mounts =
        |change: &dyn Fn(&mut Mounts) -> Result<()>| reply(caller, service.with_mounts(change));
    let acknowledge = |outcome: Result<(), Error>| reply(caller, outcome.map_err(Into::into));
    match request {
        Request::Clone { snapshot, name, parents, settings } => with_mounts(&|mounts| {
            engine.dataset(&snapshot).with_context(|| format!("cannot open '{snapshot}'"))?;
            let make = || engine.clone_snapshot(&snapshot, &name, &settings);
            datasets::add(engine, mounts, &name, parents, &settings, make).map(drop)
        }),
        Request::Promote { name } => with_mounts(&|mounts| promote(engine, mounts, &name)),
        Request::Rename(request) => with_mounts(&|mounts| rename(engine, mounts, &request)),
        Request::Rollback { snapshot, reach, force } => {
            with_mounts(&|mounts| destroy::rollback(engine, mounts, &snapshot, reach, force));
        }
        Request::Hold { tag, snapshots } => acknowledge(engine.hold(&tag, &snapshots)),
        Request::Release { tag, snapshots } => acknowledge(engine.release(&tag, &snapshots)),
        Request::Bookmark { source, name } => acknowledge(engine.bookmark(&source, &name)),
        Request::Namesakes { snapshot } => reply(caller, namesakes(engine, &snapshot)),
        Request::PlanDestroy { target, reach, defer, estimate } => {
            reply(caller, destroy::plan(engine, &target, reach, defer, estimate));
        }
        Request::DestroyDeferred { snapshots } => acknowledge(engine.destroy_deferred(&snapshots)),
        Request::Diff { from, to } => reply(caller, engine.diff(&from, &to).map_err(Into::into)),
        Request::Fingerprint { name } => {
            let hash = engine.open(&name).and_then(|files| files.fingerprint(ObjectId::ROOT));
            reply(caller, hash.map_err(Into::into));
        }
        Request::Send { source, estimate, dry_run } => {
            reply(caller, streams::send(engine, caller, &source, estimate, dry_run));
        }
        Request::Receive(request) => reply(caller, streams::receive(service, caller, request)),
        Request::AbortReceive { target } => acknowledge(engine.abort_receive(&target)),
    }
}

fn namesakes(engine: &Engine, snapshot: &str) -> Result<Vec<DatasetInfo>> {
    let (root, label) = names::split_snapshot(snapshot)?;
    let mut found = Vec::new();
    for filesystem in datasets::tree(engine, root)? {
        found.extend(datasets::find(engine, &format!("{}@{label}", filesystem.name))?);
    }
    ensure!(!found.is_empty(), Error::NoDataset);
    Ok(found)
}

/// The snapshots up to the origin pass to the clone, so their mounts need the new names.
fn promote(engine: &Engine, mounts: &mut Mounts, clone: &str) -> Result<()> {
    let origin = engine.dataset(clone)?.origin.map(|origin| engine.dataset(&origin)).transpose()?;
    let new_name = |name: &str| {
        let (origin, (filesystem, label)) = (origin.as_ref()?, name.split_once('@')?);
        let moves = filesystem == names::filesystem(&origin.name)
            && engine.dataset(name).ok()?.created_txg <= origin.created_txg;
        moves.then(|| format!("{clone}@{label}"))
    };
    let mounted = mounts.report().into_iter().map(|mount| mount.dataset);
    let pairs: Vec<_> = mounted.filter_map(|old| new_name(&old).map(|new| (old, new))).collect();
    renaming(mounts, &pairs, &[], false, || engine.promote(clone))
}

fn rename(engine: &Engine, mounts: &mut Mounts, request: &Rename) -> Result<()> {
    let Rename { from, to, recursive, parents, force } = request;
    let source = engine.dataset(from)?;
    ensure!(datasets::find(engine, to)?.is_none(), Error::DatasetExists);
    if names::filesystem(from) != from {
        let mut pairs = vec![(from.clone(), to.clone())];
        if *recursive {
            let (_, label) = names::split_snapshot(to)?;
            let below = namesakes(engine, from)?.into_iter().skip(1).map(|found| found.name);
            pairs.extend(below.map(|old| {
                let new = format!("{}@{label}", names::filesystem(&old));
                (old, new)
            }));
        }
        return renaming(mounts, &pairs, &[], *force, || engine.rename(&pairs));
    }
    // These are refused here because the engine would be asked only after the unmounts.
    let Some((parent, _)) = to.rsplit_once('/').filter(|_| from.contains('/')) else {
        bail!("operation does not apply to pools; export it, and import it under a new name");
    };
    ensure!(names::filesystem(to) == to, "a filesystem's new name cannot hold '@' or '#'");
    ensure!(
        names::depth_below(from, to).is_none(),
        "new dataset name cannot be a descendant of current dataset name"
    );
    let made = if *parents { datasets::create(engine, mounts, parent, true, &[])? } else { vec![] };
    let outcome = move_filesystem(engine, mounts, &source, to, *force);
    if !made.is_empty() && datasets::find(engine, from)?.is_some() {
        destroy::destroy(engine, mounts, &made, false)?;
    }
    outcome
}

fn move_filesystem(
    engine: &Engine,
    mounts: &mut Mounts,
    source: &DatasetInfo,
    to: &str,
    force: bool,
) -> Result<()> {
    let parent = to.rsplit_once('/').map_or(to, |(parent, _)| parent);
    ensure!(datasets::find(engine, parent)?.is_some(), datasets::NO_PARENT);
    let inherits =
        |mountpoint: &cenote_engine::Property| mountpoint.source != PropertySource::Local;
    if source.properties.get("mountpoint").is_some_and(inherits)
        && let Some(path) = datasets::future_mountpoint(engine, to, &[])
    {
        mounts.require_vacant(&path)?;
    }
    let pairs = [(source.name.clone(), to.to_owned())];
    let moving = datasets::tree(engine, &source.name)?;
    renaming(mounts, &pairs, &moving, force, || engine.rename(&pairs))
}

/// Makes a change that renames each pair's first, and so all inside it. The mount table shows
/// names, so even a mount that stays where it is must be made anew.
fn renaming(
    mounts: &mut Mounts,
    pairs: &[(String, String)],
    moving: &[DatasetInfo],
    force: bool,
    change: impl FnOnce() -> Result<(), Error>,
) -> Result<()> {
    let renamed = |name: &str| {
        let pair = pairs.iter().find(|(from, _)| names::depth_below(from, name).is_some());
        pair.map_or(name.to_owned(), |(from, to)| format!("{to}{}", &name[from.len()..]))
    };
    let mut placements = mounts.step_aside(&mounts.paths(|name| renamed(name) != name), force)?;
    let outcome = change();
    if outcome.is_ok() {
        mounts.follow(&mut placements, moving, renamed);
    }
    mounts.restore(placements, outcome.map_err(Into::into))
}

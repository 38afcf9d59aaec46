//! `cenote VERB`: the commands that change datasets.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::PropertySource;

use super::{columns, listing, mount};
use crate::cli::dataset::{Command, Destroy};
use crate::cli::versions::reach;
use crate::cli::volume::NewVolume;
use crate::control::Client;
use crate::control::protocol::Request;
use crate::control::versions::{DestroyPlan, VersionRequest};
use crate::control::volumes::VolumeRequest;
use crate::names;
use crate::properties::{self, Setting};
use crate::text::{self, Exit, escape, size};

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create { parents, settings, volume, filesystem } => {
            create(client, &filesystem, parents, settings, volume)
                .with_context(|| format!("cannot create '{filesystem}'"))
        }
        Command::Destroy(arguments) => destroy(client, &arguments)
            .with_context(|| format!("cannot destroy '{}'", arguments.dataset)),
        Command::List(arguments) => listing::list(client, arguments),
        Command::Get { query, sources, selection } => {
            listing::get(client, &query, &sources, &selection)
        }
        Command::Set { words } => set(client, &words),
        Command::Inherit { recursive, property, datasets } => text::try_each(&datasets, |name| {
            inherit(client, name, properties::full_name(&property), recursive)
        }),
        Command::Snapshot { recursive, settings, snapshots } => {
            snapshot(client, &snapshots, recursive, &settings)
                .with_context(|| format!("cannot create snapshot '{}'", snapshots.join("', '")))
        }
        Command::Mount { all: true, .. } => mount::mount_all(client),
        Command::Mount { dataset: None, .. } => mount::show(client),
        Command::Mount { dataset: Some(name), dir, .. } => {
            mount::mount(client, &name, dir.as_deref())
        }
        Command::Unmount { force, target, .. } => mount::unmount(client, target.as_deref(), force),
    }
}

pub fn require_settable(property: &str) -> Result<()> {
    ensure!(!columns::is_measured(property), "'{property}' is readonly: it is measured, not set");
    Ok(())
}

pub fn checked(settings: &[Setting]) -> Result<Vec<Setting>> {
    settings.iter().try_for_each(|(property, _)| require_settable(property))?;
    properties::for_dataset(settings)
}

fn changes(settings: &[Setting]) -> Result<Vec<(String, Option<String>)>> {
    Ok(checked(settings)?.into_iter().map(|(property, value)| (property, Some(value))).collect())
}

fn create(
    client: &Client,
    name: &str,
    parents: bool,
    mut settings: Vec<Setting>,
    volume: NewVolume,
) -> Result<()> {
    ensure!(!names::is_snapshot(name), "'@' marks a snapshot; take one with `cenote snapshot`");
    ensure!(!name.starts_with('/'), "leading slash in name; write POOL/NAME");
    ensure!(
        name.contains('/') || client.status(name).is_ok(),
        "missing dataset name; write POOL/NAME, or make a pool with `cenote pool create`"
    );
    let new = super::volume::take_shape(volume, &mut settings)?;
    let (pool, name, settings) = (names::pool(name), name.to_owned(), checked(&settings)?);
    let request = match new {
        Some(new) => Request::Volume(VolumeRequest::Create { name, new, parents, settings }),
        None => Request::Create { name, parents, settings },
    };
    client.ask(pool, &request)
}

/// The snapshot `name` and, if `recursive`, one of its name in every descendant.
fn spread(client: &Client, name: &str, recursive: bool) -> Result<Vec<String>> {
    let (root, label) = names::split_snapshot(name)?;
    if !recursive {
        return Ok(vec![name.to_owned()]);
    }
    let mut datasets = client.datasets(root, usize::MAX, false)?;
    datasets.retain(|dataset| !dataset.is_incomplete || dataset.name == root);
    Ok(datasets.iter().map(|dataset| format!("{}@{label}", dataset.name)).collect())
}

fn snapshot(
    client: &Client,
    named: &[String],
    recursive: bool,
    settings: &[Setting],
) -> Result<()> {
    let (pool, changes) = (names::pool(&named[0]), changes(settings)?);
    if let Some((property, _)) = changes.iter().find(|(property, _)| !property.contains(':')) {
        bail!("'{property}' can not be set for snapshots; they take only names with a colon");
    }
    let mut all = Vec::new();
    for name in named {
        ensure!(names::pool(name) == pool, "snapshots taken together must be in the same pool");
        all.extend(spread(client, name, recursive)?);
    }
    all.sort();
    all.dedup();
    let filesystems: HashSet<_> = all.iter().map(|name| names::filesystem(name)).collect();
    mount::collect_mapped_pages(client, pool, |dataset| filesystems.contains(dataset))?;
    client.ask::<()>(pool, &Request::Snapshot { names: all.clone() })?;
    all.into_iter().filter(|_| !changes.is_empty()).try_for_each(|name| {
        client
            .ask(pool, &Request::Set { name, changes: changes.clone() })
            .context("the snapshot was taken, but lacks its properties")
    })
}

fn destroy(client: &Client, arguments: &Destroy) -> Result<()> {
    let Destroy { force, dry_run, parsable, dataset: ref target, .. } = *arguments;
    let (reach, is_snapshot) =
        (reach(arguments.recursive, arguments.clones), names::is_snapshot(target));
    ensure!(is_snapshot || !arguments.defer, "'-d' applies only to snapshots");
    let (defer, verbose) = (arguments.defer && !arguments.clones, arguments.verbose || parsable);
    // A dry run takes the estimate for its refusals.
    let estimate = dry_run || (verbose && is_snapshot);
    let request = VersionRequest::PlanDestroy { target: target.clone(), reach, defer, estimate };
    let DestroyPlan { names, freed_bytes } = client.ask_version(target, request)?;
    if verbose {
        let tense = if dry_run { "would" } else { "will" };
        let line = |verb, what| match parsable {
            true => format!("{verb}\t{what}\n"),
            false => format!("{tense} {verb} {what}\n"),
        };
        let amount = |bytes: u64| if parsable { bytes.to_string() } else { size::format(bytes) };
        let freed = freed_bytes.filter(|_| is_snapshot).map(|bytes| line("reclaim", amount(bytes)));
        let lines = names.iter().map(|name| line("destroy", escape(name))).chain(freed);
        text::print(&lines.collect::<String>())?;
    }
    if dry_run || names.is_empty() {
        Ok(())
    } else if defer {
        client.ask_version(target, VersionRequest::DestroyDeferred { snapshots: names })
    } else {
        client.ask_about(target, &Request::Destroy { names, force })
    }
}

fn set(client: &Client, words: &[String]) -> Result<()> {
    let (settings, datasets) = words.split_at(words.iter().take_while(|w| w.contains('=')).count());
    if settings.is_empty() || datasets.is_empty() {
        bail!(Exit::Usage("usage: cenote set PROPERTY=VALUE... DATASET...".to_owned()));
    }
    let settings =
        settings.iter().map(|word| properties::split(word)).collect::<Result<Vec<_>>>()?;
    text::try_each(datasets, |name| {
        changes(&settings)
            .and_then(|changes| {
                client.ask_about(name, &Request::Set { name: name.clone(), changes })
            })
            .with_context(|| format!("cannot set property for '{name}'"))
    })
}

fn inherit(client: &Client, root: &str, property: &str, recursive: bool) -> Result<()> {
    require_settable(property)?;
    ensure!(
        !properties::LIMITS.contains(&property),
        "'{property}' property cannot be inherited; use `cenote set {property}=none` to clear it"
    );
    // Of a snapshot's properties, only a user's own can be set.
    let snapshots = property.contains(':');
    let mut datasets = client.datasets(root, if recursive { usize::MAX } else { 0 }, snapshots)?;
    datasets.retain(|dataset| {
        let source = dataset.properties.get(property).map(|setting| &setting.source);
        dataset.name == root
            || matches!(source, Some(PropertySource::Local | PropertySource::Received))
    });
    datasets.into_iter().try_for_each(|dataset| {
        let refusal = format!("cannot inherit {property} for '{}'", dataset.name);
        let changes = vec![(property.to_owned(), None)];
        client.ask_about(root, &Request::Set { name: dataset.name, changes }).context(refusal)
    })
}

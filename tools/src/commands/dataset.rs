//! `cenote VERB`: the commands that change datasets.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::{listing, mount};
use crate::cli::dataset::{Command, Destroy};
use crate::control::Client;
use crate::control::protocol::Request;
use crate::names;
use crate::properties::{self, Setting};
use crate::text::{self, Exit, escape};

/// How many names a message lists before it counts the rest.
const NAMES_SHOWN: usize = 8;

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create { parents, settings, filesystem } => {
            create(client, &filesystem, parents, &settings)
                .with_context(|| format!("cannot create '{filesystem}'"))
        }
        Command::Destroy(arguments) => destroy(client, &arguments),
        Command::List(arguments) => listing::list(client, arguments),
        Command::Get { query, sources, selection } => {
            listing::get(client, &query, &sources, &selection)
        }
        Command::Set { words } => set(client, &words),
        Command::Inherit { recursive, property, datasets } => text::try_each(&datasets, |name| {
            inherit(client, name, properties::full_name(&property), recursive)
        }),
        Command::Snapshot { recursive, snapshots } => snapshot(client, &snapshots, recursive)
            .with_context(|| format!("cannot create snapshot '{}'", snapshots.join("', '"))),
        Command::Mount { all: true, .. } => mount::mount_all(client),
        Command::Mount { dataset: None, .. } => mount::show(client),
        Command::Mount { dataset: Some(name), dir, .. } => {
            mount::mount(client, &name, dir.as_deref())
        }
        Command::Unmount { force, target, .. } => mount::unmount(client, target.as_deref(), force),
    }
}

fn require_settable(property: &str) -> Result<()> {
    ensure!(!listing::is_measured(property), "'{property}' is readonly: it is measured, not set");
    Ok(())
}

fn checked(settings: &[Setting]) -> Result<Vec<Setting>> {
    settings.iter().try_for_each(|(property, _)| require_settable(property))?;
    properties::for_dataset(settings)
}

fn create(client: &Client, name: &str, parents: bool, settings: &[Setting]) -> Result<()> {
    ensure!(!names::is_snapshot(name), "'@' marks a snapshot; take one with `cenote snapshot`");
    ensure!(!name.starts_with('/'), "leading slash in name; write POOL/NAME");
    ensure!(
        name.contains('/') || client.status(name).is_ok(),
        "missing dataset name; write POOL/NAME, or make a pool with `cenote pool create`"
    );
    let request = Request::Create { name: name.to_owned(), parents, settings: checked(settings)? };
    client.ask(names::pool(name), &request)
}

/// The snapshot `name` and, if `recursive`, those of its name in every descendant filesystem.
fn spread(client: &Client, name: &str, recursive: bool) -> Result<Vec<String>> {
    let (filesystem, label) =
        name.split_once('@').context("missing '@' delimiter; write FILESYSTEM@NAME")?;
    let filesystems = client.datasets(filesystem, if recursive { usize::MAX } else { 0 }, false)?;
    Ok(filesystems.iter().map(|filesystem| format!("{}@{label}", filesystem.name)).collect())
}

fn snapshot(client: &Client, named: &[String], recursive: bool) -> Result<()> {
    let pool = names::pool(&named[0]);
    let mut all = Vec::new();
    for name in named {
        ensure!(names::pool(name) == pool, "snapshots taken together must be in the same pool");
        all.extend(spread(client, name, recursive)?);
    }
    all.sort();
    all.dedup();
    let filesystems: HashSet<_> = all.iter().filter_map(|name| name.split('@').next()).collect();
    mount::collect_mapped_pages(client, pool, |dataset| filesystems.contains(dataset))?;
    client.ask(pool, &Request::Snapshot { names: all })
}

fn destroy(client: &Client, arguments: &Destroy) -> Result<()> {
    let Destroy { recursive, force, dry_run, verbose, dataset: ref name } = *arguments;
    let refusal = format!("cannot destroy '{name}'");
    let names_below = |root: &str| -> Result<Vec<String>> {
        Ok(client.datasets(root, usize::MAX, true)?.into_iter().map(|found| found.name).collect())
    };
    let doomed = match name.split_once('@') {
        Some((filesystem, _)) if recursive => {
            let wanted: HashSet<_> = spread(client, name, true)?.into_iter().collect();
            let found: Vec<_> =
                names_below(filesystem)?.into_iter().filter(|name| wanted.contains(name)).collect();
            ensure!(!found.is_empty(), "{refusal}: dataset does not exist");
            found
        }
        Some(_) => vec![client.datasets(name, 0, false)?.remove(0).name],
        None => {
            let mut found = names_below(name)?;
            if !name.contains('/') {
                ensure!(
                    recursive,
                    "{refusal}: operation does not apply to pools; use `cenote destroy -r {name}` \
                     for all datasets in it, or `cenote pool destroy {name}` for the pool itself"
                );
                found.remove(0);
            }
            ensure!(
                recursive || found.len() == 1,
                "{refusal}: filesystem has children; use '-r' to destroy the following datasets: {}",
                summarize(&found[1..])
            );
            found
        }
    };
    if verbose {
        let verb = if dry_run { "would" } else { "will" };
        let line = |name| format!("{verb} destroy {}\n", escape(name));
        text::print(&doomed.iter().rev().map(line).collect::<String>())?;
    }
    if dry_run || doomed.is_empty() {
        return Ok(());
    }
    client.ask_about(name, &Request::Destroy { names: doomed, force }).context(refusal)
}

fn summarize(names: &[String]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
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
        let change = |(property, value)| (property, Some(value));
        checked(&settings)
            .map(|stored| stored.into_iter().map(change).collect())
            .and_then(|changes| {
                client.ask_about(name, &Request::Set { name: name.clone(), changes })
            })
            .with_context(|| format!("cannot set property for '{name}'"))
    })
}

fn inherit(client: &Client, root: &str, property: &str, recursive: bool) -> Result<()> {
    require_settable(property)?;
    // Of a snapshot's properties, only a user's own can be set.
    let snapshots = property.contains(':');
    let datasets = client.datasets(root, if recursive { usize::MAX } else { 0 }, snapshots)?;
    datasets.into_iter().try_for_each(|dataset| {
        let refusal = format!("cannot inherit {property} for '{}'", dataset.name);
        let changes = vec![(property.to_owned(), None)];
        client.ask_about(root, &Request::Set { name: dataset.name, changes }).context(refusal)
    })
}

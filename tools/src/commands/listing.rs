//! `list` and `get`: which datasets are shown, and in what order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use cenote_engine::{DatasetType, Listing, PropertySource};

use super::columns::{describe, is_property};
use super::mount;
use super::view::{Cell, Family, Subject, Value};
use crate::cli::Query;
use crate::cli::dataset::{Kind, List, Selection, SourceKind};
use crate::control::Client;
use crate::text;

const DATASETS: Family = Family { program: "zfs", plural: "datasets", is_property };

/// Returns what it could find, and whether that was everything asked for.
fn select(
    client: &Client,
    selection: &Selection,
    usual: &[Kind],
    wanted: &dyn Fn(&str) -> bool,
    json: bool,
) -> (Vec<Subject>, Result<()>) {
    let Selection { recursive, depth, kinds, datasets } = selection;
    let chosen = if kinds.is_empty() { usual } else { kinds };
    let wants = |kind| chosen.contains(&kind) || chosen.contains(&Kind::All);
    let depth = match depth {
        Some(depth) => *depth,
        None if *recursive || datasets.is_empty() => usize::MAX,
        // `-t snapshot FILESYSTEM` means that filesystem's snapshots.
        None => usize::from(!wants(Kind::Filesystem) && !wants(Kind::Volume)),
    };
    let listing =
        Listing { depth, snapshots: wants(Kind::Snapshot), bookmarks: wants(Kind::Bookmark) };
    let (mut subjects, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |operand: String| {
        let root =
            if operand.starts_with(['/', '.']) { containing(client, &operand)? } else { operand };
        let found = client.list(&root, listing)?;
        let mounts = client.mounts(&root)?;
        let mounted: HashSet<_> = mounts.iter().map(|mount| &mount.dataset).collect();
        for dataset in found {
            let kind = match dataset.kind {
                DatasetType::Filesystem => Kind::Filesystem,
                DatasetType::Volume => Kind::Volume,
                DatasetType::Snapshot => Kind::Snapshot,
                DatasetType::Bookmark => Kind::Bookmark,
            };
            let shown = wants(kind) || (kinds.is_empty() && dataset.name == root);
            if shown && seen.insert(dataset.name.clone()) {
                let mounted = mounted.contains(&dataset.name);
                subjects.push(describe(dataset, mounted, wanted, json));
            }
        }
        Ok(())
    };
    let outcome = client.pools_or_all(datasets).and_then(|roots| text::try_each(roots, &mut add));
    (subjects, outcome)
}

fn containing(client: &Client, path: &str) -> Result<String> {
    let full = Path::new(path).canonicalize().with_context(|| format!("cannot open '{path}'"))?;
    let around = mount::all(client)?.into_iter().filter(|mount| full.starts_with(&mount.real_path));
    let innermost = around.max_by_key(|mount| mount.real_path.as_os_str().len());
    Ok(innermost.with_context(|| format!("'{path}' is not in a Cenote filesystem"))?.dataset)
}

pub fn list(client: &Client, List { format, columns, order, selection }: List) -> Result<()> {
    let columns = DATASETS.resolve(columns.iter().map(String::as_str))?;
    let keys = DATASETS.resolve(order.0.iter().map(|key| key.property.as_str()))?;
    let wanted = |property: &str| columns.iter().chain(&keys).any(|name| name == property);
    let usual = [Kind::Filesystem, Kind::Volume];
    let (mut subjects, outcome) = select(client, &selection, &usual, &wanted, format.json);
    subjects.sort_by(|left, right| {
        keys.iter().zip(&order.0).fold(Ordering::Equal, |so_far, (property, key)| {
            let (left, right) = (left.cell(property).value, right.cell(property).value);
            let reversed = key.descending && left != Value::Absent && right != Value::Absent;
            so_far.then(if reversed { right.cmp(&left) } else { left.cmp(&right) })
        })
    });
    if subjects.is_empty() && outcome.is_ok() && !format.scripted && !format.json {
        text::warn("no datasets available");
    }
    DATASETS.list(&subjects, &columns, format).and(outcome)
}

pub fn get(
    client: &Client,
    query: &Query,
    sources: &[SourceKind],
    selection: &Selection,
) -> Result<()> {
    let wanted = DATASETS.queried(query)?;
    let is_wanted =
        |property: &str| wanted.as_ref().is_none_or(|all| all.iter().any(|name| name == property));
    let (subjects, outcome) =
        select(client, selection, &[Kind::All], &is_wanted, query.format.json);
    let shown = |cell: &Cell| {
        let source = match cell.source {
            None => SourceKind::None,
            Some(PropertySource::Default) => SourceKind::Default,
            Some(PropertySource::Local) => SourceKind::Local,
            Some(PropertySource::Received) => SourceKind::Received,
            Some(PropertySource::Inherited { .. }) => SourceKind::Inherited,
        };
        sources.is_empty() || sources.contains(&source)
    };
    DATASETS.get(&subjects, wanted, query, shown).and(outcome)
}

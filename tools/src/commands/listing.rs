//! `list` and `get`: which datasets are shown, and what is known about each.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use cenote_engine::{DatasetInfo, PropertySource};
use serde_json::json;

use super::mount;
use super::view::{Cell, Family, Subject, Value};
use crate::cli::Query;
use crate::cli::dataset::{Kind, List, Selection, SourceKind};
use crate::control::Client;
use crate::{names, text};

const DATASETS: Family = Family { program: "zfs", plural: "datasets", is_property };
const SETTABLE: [&str; 4] = ["compression", "mountpoint", "readonly", "recordsize"];

/// Each takes a dataset and whether it is mounted.
type Measure = fn(&DatasetInfo, bool) -> Value;
const MEASURED: [(&str, Measure); 11] = [
    ("type", |dataset, _| Value::text(kind_name(dataset))),
    ("creation", |dataset, _| Value::Date { unix_seconds: dataset.created.seconds }),
    ("used", |dataset, _| Value::Bytes(dataset.used_bytes)),
    ("available", |dataset, _| of_filesystem(dataset, dataset.available_bytes)),
    ("referenced", |dataset, _| Value::Bytes(dataset.referenced_bytes)),
    ("compressratio", |dataset, _| compression_ratio(dataset)),
    ("mounted", |_, mounted| Value::text(if mounted { "yes" } else { "no" })),
    ("createtxg", |dataset, _| Value::Number(dataset.created_txg.0)),
    ("guid", |dataset, _| Value::Number(dataset.guid)),
    ("usedbysnapshots", |dataset, _| of_filesystem(dataset, dataset.used_by_snapshots_bytes)),
    ("logicalreferenced", |dataset, _| Value::Bytes(dataset.logical_referenced_bytes)),
];

pub fn is_measured(name: &str) -> bool {
    MEASURED.iter().any(|(known, _)| *known == name)
}

fn is_property(name: &str) -> bool {
    is_measured(name) || SETTABLE.contains(&name) || name.contains(':')
}

fn kind_name(dataset: &DatasetInfo) -> &'static str {
    if names::is_snapshot(&dataset.name) { "snapshot" } else { "filesystem" }
}

fn of_filesystem(dataset: &DatasetInfo, bytes: u64) -> Value {
    if names::is_snapshot(&dataset.name) { Value::Absent } else { Value::Bytes(bytes) }
}

fn compression_ratio(dataset: &DatasetInfo) -> Value {
    let logical = dataset.logical_referenced_bytes.saturating_mul(100);
    Value::Ratio { hundredths: logical.checked_div(dataset.referenced_bytes).unwrap_or(0).max(100) }
}

fn describe(dataset: DatasetInfo, mounted: bool) -> Subject {
    let heading = json!({
        "name": dataset.name,
        "type": kind_name(&dataset).to_uppercase(),
        "pool": names::pool(&dataset.name),
        "createtxg": dataset.created_txg.0.to_string(),
    });
    let measured = MEASURED.map(|(name, measure)| Cell::measured(name, measure(&dataset, mounted)));
    let is_snapshot = names::is_snapshot(&dataset.name);
    let mut settings: Vec<_> = dataset.properties.into_iter().collect();
    settings.retain(|(name, _)| !is_snapshot || name.contains(':'));
    settings.sort_by_key(|(name, _)| name.contains(':'));
    let settings = settings.into_iter().map(|(property, setting)| {
        let bytes = setting.value.parse().ok().filter(|_| property == "recordsize");
        let value = bytes.map_or(Value::Text(setting.value), Value::Bytes);
        Cell { property, value, source: Some(setting.source) }
    });
    Subject { name: dataset.name, heading, cells: measured.into_iter().chain(settings).collect() }
}

/// Returns what it could find, and whether that was everything asked for.
fn select(client: &Client, selection: &Selection, usual: Kind) -> (Vec<Subject>, Result<()>) {
    let Selection { recursive, depth, kinds, datasets } = selection;
    let wants = |kind| match kinds[..] {
        [] => [kind, Kind::All].contains(&usual),
        _ => kinds.contains(&kind) || kinds.contains(&Kind::All),
    };
    let depth = match depth {
        Some(depth) => *depth,
        None if *recursive || datasets.is_empty() => usize::MAX,
        // `-t snapshot FILESYSTEM` means that filesystem's snapshots.
        None => usize::from(kinds[..] == [Kind::Snapshot]),
    };
    let (mut subjects, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |operand: String| {
        let root =
            if operand.starts_with(['/', '.']) { containing(client, &operand)? } else { operand };
        let found = client.datasets(&root, depth, wants(Kind::Snapshot))?;
        let mounts = client.mounts(&root)?;
        let mounted: HashSet<_> = mounts.iter().map(|mount| &mount.dataset).collect();
        for dataset in found {
            let kind =
                if names::is_snapshot(&dataset.name) { Kind::Snapshot } else { Kind::Filesystem };
            let shown = wants(kind) || (kinds.is_empty() && dataset.name == root);
            if shown && seen.insert(dataset.name.clone()) {
                let mounted = mounted.contains(&dataset.name);
                subjects.push(describe(dataset, mounted));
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
    let (mut subjects, outcome) = select(client, &selection, Kind::Filesystem);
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
    let (subjects, outcome) = select(client, selection, Kind::All);
    let shown = |cell: &Cell| {
        let source = match cell.source {
            None => SourceKind::None,
            Some(PropertySource::Default) => SourceKind::Default,
            Some(PropertySource::Local | PropertySource::Received) => SourceKind::Local,
            Some(PropertySource::Inherited { .. }) => SourceKind::Inherited,
        };
        sources.is_empty() || sources.contains(&source)
    };
    DATASETS.get(&subjects, wanted, query, shown).and(outcome)
}

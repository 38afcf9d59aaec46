//! `pool list` and `pool get`.

use anyhow::Result;
use cenote_engine::PropertySource;
use cenote_pool::PoolStatus;
use serde_json::json;

use super::tree::{Node, health_name};
use crate::cli::{Format, Query};
use crate::commands::view::{Cell, Family, Subject, Value};
use crate::control::Client;
use crate::control::protocol::PoolReport;
use crate::properties::{AUTOTRIM, CACHE_SIZE, CacheSize};
use crate::text;

pub const POOLS: Family = Family { program: "zpool", plural: "pools", is_property };
pub const NO_POOLS: &str = "no pools available\n";

type Measure = fn(&PoolReport, &PoolStatus) -> Value;
const PROPERTIES: [(&str, Measure); 17] = [
    ("size", |_, pool| Value::Bytes(pool.raw_size_bytes)),
    ("allocated", |_, pool| Value::Bytes(pool.raw_allocated_bytes)),
    ("free", |_, pool| Value::Bytes(pool.raw_size_bytes.saturating_sub(pool.raw_allocated_bytes))),
    ("freeing", |report, _| Value::Bytes(report.status.freeing_bytes)),
    ("expandsize", |_, pool| expandable(&Node::of_pool(pool))),
    ("stranded", |_, pool| Value::Bytes(pool.stranded_bytes)),
    ("capacity", |_, pool| share(pool.raw_allocated_bytes, pool.raw_size_bytes)),
    ("health", |_, pool| Value::text(health_name(pool.health))),
    ("guid", |_, pool| Value::Number(pool.id)),
    ("readonly", |_, pool| Value::text(if pool.read_only { "on" } else { "off" })),
    (AUTOTRIM, |report, _| Value::text(if report.autotrim { "on" } else { "off" })),
    (CACHE_SIZE, |_, pool| Value::Bytes(pool.cache_budget_bytes)),
    ("cacheused", |_, pool| Value::Bytes(pool.cache_used_bytes)),
    ("backend", |report, _| Value::text(&report.backend)),
    ("pid", |report, _| Value::Number(report.pid.into())),
    ("log", |report, _| report.log.as_ref().map_or(Value::Absent, Value::text)),
    // syncoid resumes interrupted transfers only on pools that report this.
    ("feature@extensible_dataset", |_, _| Value::text("active")),
];
/// These never have a value. They keep `pool list`'s columns where OpenZFS scripts expect them.
const PLACEHOLDERS: [&str; 4] = ["altroot", "checkpoint", "dedupratio", "fragmentation"];

fn is_property(name: &str) -> bool {
    PLACEHOLDERS.contains(&name) || PROPERTIES.iter().any(|(known, _)| *known == name)
}

fn expandable(node: &Node<'_>) -> Value {
    match node.members().map(|member| member.expandable_bytes).sum() {
        0 => Value::Absent,
        bytes => Value::Bytes(bytes),
    }
}

fn share(part: u64, whole: u64) -> Value {
    Value::Percent(part * 100 / whole.max(1))
}

/// The fields that identify a pool in JSON.
pub fn heading(pool: &PoolStatus) -> serde_json::Value {
    json!({
        "name": pool.name,
        "type": "POOL",
        "state": health_name(pool.health),
        "pool_guid": pool.id.to_string(),
        "txg": pool.txg.0.to_string(),
    })
}

fn describe(report: &PoolReport) -> Subject {
    let pool = &report.status.pool;
    let source = |name| {
        let is_default = match name {
            CACHE_SIZE => report.cache_size == CacheSize::Auto,
            AUTOTRIM => report.autotrim,
            _ => return None,
        };
        Some(if is_default { PropertySource::Default } else { PropertySource::Local })
    };
    let cells = PROPERTIES.map(|(name, measure)| Cell {
        source: source(name),
        ..Cell::measured(name, measure(report, pool))
    });
    Subject { name: pool.name.clone(), heading: heading(pool), cells: cells.into() }
}

/// A row for each group, device and spare.
fn describe_devices(pool: &PoolStatus, format: Format) -> Vec<Subject> {
    let (root, spares): (_, Vec<_>) = (Node::of_pool(pool), Node::spares(pool).collect());
    let row = |(depth, node): (usize, &Node<'_>)| {
        let (size, allocated) = node.space();
        let cells = [
            ("size", Value::Bytes(size)),
            ("allocated", Value::Bytes(allocated)),
            ("free", Value::Bytes(size.saturating_sub(allocated))),
            ("capacity", share(allocated, size)),
            ("expandsize", expandable(node)),
            ("health", Value::text(node.state)),
        ];
        let cells = cells.map(|(name, value)| Cell::measured(name, value)).into();
        let name = "  ".repeat(if format.scripted { 0 } else { depth }) + &node.name;
        Subject { name, heading: json!({}), cells }
    };
    let auxiliaries = Node::auxiliaries(pool);
    root.descend()
        .into_iter()
        .skip(1)
        .chain(auxiliaries.iter().flat_map(Node::descend))
        .chain(spares.iter().map(|spare| (1, spare)))
        .map(row)
        .collect()
}

/// Returns what it could find, and whether that was everything asked for.
fn select(
    client: &Client,
    named: &[String],
    rows: impl Fn(&PoolReport) -> Vec<Subject>,
) -> (Vec<Subject>, Result<()>) {
    let mut subjects = Vec::new();
    let outcome = client.each_pool(named, "open", |pool| {
        client.status(pool).map(|report| subjects.extend(rows(&report)))
    });
    (subjects, outcome)
}

pub fn list(
    client: &Client,
    named: &[String],
    columns: &[String],
    format: Format,
    verbose: bool,
) -> Result<()> {
    let columns = POOLS.resolve(columns.iter().map(String::as_str))?;
    let (subjects, outcome) = select(client, named, |report| {
        let (pool, mut rows) = (&report.status.pool, vec![describe(report)]);
        if verbose && format.json {
            rows[0].heading["vdevs"] = [Node::of_pool(pool).json()].into_iter().collect();
        } else if verbose {
            rows.extend(describe_devices(pool, format));
        }
        rows
    });
    if subjects.is_empty() && outcome.is_ok() && !format.scripted && !format.json {
        return text::print(NO_POOLS);
    }
    POOLS.list(&subjects, &columns, format).and(outcome)
}

pub fn get(client: &Client, named: &[String], query: &Query) -> Result<()> {
    let wanted = POOLS.queried(query)?;
    let (subjects, outcome) = select(client, named, |report| vec![describe(report)]);
    POOLS.get(&subjects, wanted, query, |_| true).and(outcome)
}

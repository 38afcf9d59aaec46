//! The properties of a dataset, as `list` and `get` show them.

use cenote_engine::{DatasetInfo, DatasetType};
use serde_json::json;

use super::view::{Cell, Subject, Value};
use crate::{names, properties};

const SETTABLE: [&str; 9] = [
    "volsize",
    "quota",
    "refquota",
    "reservation",
    "refreservation",
    "recordsize",
    "mountpoint",
    "compression",
    "readonly",
];

/// Each takes a dataset and whether it is mounted, and gives `None` where it does not apply.
type Measure = fn(&DatasetInfo, bool) -> Option<Value>;
const MEASURED: [(&str, Measure); 23] = [
    ("type", |it, _| Some(Value::text(kind_name(it.kind)))),
    ("creation", |it, _| Some(Value::Date { unix_seconds: it.created.seconds })),
    ("used", |it, _| of_stored(it, Value::Bytes(it.used_bytes))),
    ("available", |it, _| of_live(it, it.available_bytes)),
    ("referenced", |it, _| of_stored(it, Value::Bytes(it.referenced_bytes))),
    ("compressratio", |it, _| match it.kind {
        DatasetType::Snapshot => ratio(it, it.logical_referenced_bytes, it.referenced_bytes),
        _ => ratio(it, it.logical_used_bytes, it.stored_used_bytes),
    }),
    ("mounted", |it, mounted| {
        of_stored(it, Value::text(if mounted { "yes" } else { "no" }))
            .filter(|_| it.volume.is_none())
    }),
    ("origin", |it, _| it.origin.as_ref().map(Value::text)),
    ("volblocksize", |it, _| {
        it.volume.as_ref().map(|shape| Value::Bytes(shape.block_bytes.into()))
    }),
    ("createtxg", |it, _| Some(Value::Number(it.created_txg.0))),
    ("guid", |it, _| Some(Value::Number(it.guid))),
    ("usedbysnapshots", |it, _| of_live(it, it.used_by_snapshots_bytes)),
    ("usedbydataset", |it, _| of_live(it, it.used_by_dataset_bytes)),
    ("usedbychildren", |it, _| of_live(it, it.used_by_children_bytes)),
    ("usedbyrefreservation", |it, _| of_live(it, it.used_by_refreservation_bytes)),
    ("defer_destroy", |it, _| {
        of_snapshot(it, Value::text(if it.is_destroy_deferred { "on" } else { "off" }))
    }),
    ("userrefs", |it, _| of_snapshot(it, Value::Number(it.holds.len() as u64))),
    ("refcompressratio", |it, _| ratio(it, it.logical_referenced_bytes, it.referenced_bytes)),
    ("written", |it, _| of_stored(it, Value::Bytes(it.written_bytes))),
    ("clones", |it, _| of_snapshot(it, Value::Text(it.clones.join(",")))),
    ("logicalused", |it, _| of_live(it, it.logical_used_bytes)),
    ("logicalreferenced", |it, _| of_stored(it, Value::Bytes(it.logical_referenced_bytes))),
    ("receive_resume_token", |it, _| it.resume_token.as_ref().map(Value::text)),
];

pub fn is_measured(name: &str) -> bool {
    MEASURED.iter().any(|(known, _)| *known == name)
}

pub fn is_property(name: &str) -> bool {
    is_measured(name) || SETTABLE.contains(&name) || name.contains(':')
}

fn kind_name(kind: DatasetType) -> &'static str {
    match kind {
        DatasetType::Filesystem => "filesystem",
        DatasetType::Volume => "volume",
        DatasetType::Snapshot => "snapshot",
        DatasetType::Bookmark => "bookmark",
    }
}

fn of_stored(dataset: &DatasetInfo, value: Value) -> Option<Value> {
    (dataset.kind != DatasetType::Bookmark).then_some(value)
}

fn of_snapshot(dataset: &DatasetInfo, value: Value) -> Option<Value> {
    (dataset.kind == DatasetType::Snapshot).then_some(value)
}

fn of_live(dataset: &DatasetInfo, bytes: u64) -> Option<Value> {
    let is_live = matches!(dataset.kind, DatasetType::Filesystem | DatasetType::Volume);
    is_live.then_some(Value::Bytes(bytes))
}

fn ratio(dataset: &DatasetInfo, logical_bytes: u64, stored_bytes: u64) -> Option<Value> {
    let hundredths = logical_bytes.saturating_mul(100).checked_div(stored_bytes).unwrap_or(0);
    of_stored(dataset, Value::Ratio { hundredths: hundredths.max(100) })
}

/// Works out only the properties that are `wanted`, since a listing can be very long.
pub fn describe(
    dataset: DatasetInfo,
    mounted: bool,
    wanted: &dyn Fn(&str) -> bool,
    json: bool,
) -> Subject {
    let heading = json.then(|| {
        json!({
            "name": dataset.name,
            "type": kind_name(dataset.kind).to_uppercase(),
            "pool": names::pool(&dataset.name),
            "createtxg": dataset.created_txg.0.to_string(),
        })
    });
    let measure = |(name, measure): &(&str, Measure)| {
        wanted(name).then(|| measure(&dataset, mounted).map(|value| Cell::measured(name, value)))?
    };
    let mut cells: Vec<_> = MEASURED.iter().filter_map(measure).collect();
    let size = dataset.volume.filter(|_| wanted("volsize")).map(|shape| shape.size_bytes);
    cells.extend(size.map(|bytes| Cell::measured("volsize", Value::Bytes(bytes))));

    let mut settings: Vec<_> = dataset.properties.into_iter().filter(|it| wanted(&it.0)).collect();
    settings.sort_by_key(|(name, _)| name.contains(':'));
    cells.extend(settings.into_iter().map(|(property, setting)| {
        let value = match setting.value.parse() {
            Ok(bytes) if property == "recordsize" => Value::Bytes(bytes),
            Ok(bytes) if properties::LIMITS.contains(&&*property) => Value::Limit(bytes),
            _ => Value::Text(setting.value),
        };
        Cell { property, value, source: Some(setting.source) }
    }));
    Subject { name: dataset.name, heading: heading.unwrap_or_default(), cells }
}

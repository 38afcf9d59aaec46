//! Settable properties: their values, defaults and inheritance.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use cenote_pool::{Compression, MAX_RECORD_BYTES, SECTOR_BYTES};

use super::Catalogue;
use crate::dataset::Settings;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Properties, encode_properties};
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::node::Tally;
use crate::report::{Property, PropertySource};

const DEFAULT_RECORD_BYTES: u32 = 128 << 10;
const MAX_VALUE_BYTES: usize = 8 << 10;
/// For all the properties set on one dataset.
const MAX_TOTAL_BYTES: usize = 64 << 10;
const INHERITED: [&str; 4] = ["compression", "mountpoint", "readonly", "recordsize"];
/// In the order of [`Limit`]. They are not inherited, and zero means none.
const LIMITS: [&str; 4] = ["quota", "refquota", "reservation", "refreservation"];
const DEFAULT_ZSTD_LEVEL: i32 = 3;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    Quota,
    Refquota,
    Reservation,
    Refreservation,
}

/// What is set on the dataset itself, or else came in a stream.
pub fn own_value<'a>(record: &'a DatasetRecord, name: &str) -> Option<&'a str> {
    record.properties.get(name).or_else(|| record.received.get(name)).map(String::as_str)
}

fn parse_limit(value: &str) -> Option<u64> {
    if value == "none" { Some(0) } else { value.parse().ok().filter(|&bytes| bytes < Tally::MAX) }
}

pub(super) fn limit(record: &DatasetRecord, which: Limit) -> Option<u64> {
    own_value(record, LIMITS[which as usize]).and_then(parse_limit).filter(|&bytes| bytes > 0)
}

pub(super) fn has_limits(record: &DatasetRecord) -> bool {
    let is_set = |name| own_value(record, name).is_some_and(|value| value != "0");
    record.kind.is_head() && LIMITS.into_iter().any(is_set)
}

/// `record`, but with the quotas and reservations of `old`.
pub fn without_limits(mut record: DatasetRecord, old: &DatasetRecord) -> DatasetRecord {
    let is_limit = |name: &String| LIMITS.contains(&name.as_str());
    for (new, old) in
        [(&mut record.properties, &old.properties), (&mut record.received, &old.received)]
    {
        new.retain(|name, _| !is_limit(name));
        new.extend(old.clone().into_iter().filter(|(name, _)| is_limit(name)));
    }
    record
}

fn parse_compression(value: &str) -> Option<Compression> {
    let level = |prefix, most| {
        let digits: &str = value.strip_prefix(prefix)?;
        digits
            .parse()
            .ok()
            .filter(|level: &i32| (1..=most).contains(level) && level.to_string() == digits)
    };
    Some(match value {
        "off" => Compression::Off,
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd(DEFAULT_ZSTD_LEVEL),
        "zstd-fast" => Compression::Zstd(-1),
        _ => Compression::Zstd(level("zstd-", 19).or_else(|| Some(-level("zstd-fast-", 1000)?))?),
    })
}

fn is_user_property(name: &str) -> bool {
    let is_allowed =
        |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b':' | b'+' | b'.' | b'_' | b'-');
    name.contains(':')
        && name.len() <= 255
        && !name.starts_with('-')
        && name.bytes().all(is_allowed)
}

fn check_name(name: &str) -> Result<()> {
    if INHERITED.contains(&name) || LIMITS.contains(&name) || is_user_property(name) {
        return Ok(());
    }
    Err(Error::Rejected(format!(
        "invalid property {name:?}; use {}, or a lower-case name with a colon for one of your own",
        [INHERITED, LIMITS].concat().join(", ")
    )))
}

pub fn parse_record_bytes(value: &str) -> Option<u32> {
    let bytes: usize = value.parse().ok()?;
    (bytes.is_power_of_two() && (SECTOR_BYTES..=MAX_RECORD_BYTES).contains(&bytes))
        .then_some(bytes as u32)
}

fn normalize_mountpoint(value: &str) -> Option<String> {
    let parts = Path::new(value).components();
    let is_plain = !value.contains('\0') && parts.clone().all(|part| part != Component::ParentDir);
    (value.starts_with('/') && is_plain)
        .then(|| parts.collect::<PathBuf>().to_string_lossy().into_owned())
}

/// Checks a property's value and returns its stored form.
pub fn normalize_property(name: &str, value: &str) -> Result<String> {
    check_name(name)?;
    if value.len() > MAX_VALUE_BYTES {
        return Err(Error::Rejected(format!(
            "the value of '{name}' is longer than {MAX_VALUE_BYTES} bytes"
        )));
    }
    let word = value.trim().to_ascii_lowercase();
    let (normal, expected) = match (name, word.as_str()) {
        ("compression", "on") => return Ok("lz4".to_owned()),
        ("readonly", "on" | "off") | ("mountpoint", "none") => {
            return Ok(word);
        }
        ("compression", _) => (
            parse_compression(&word).map(|_| word.clone()),
            "one of 'lz4 | on | off | zstd | zstd-[1-19] | zstd-fast | zstd-fast-[1-1000]'",
        ),
        _ if LIMITS.contains(&name) => {
            (parse_limit(&word).map(|bytes| bytes.to_string()), "a size below 64P, or 'none'")
        }
        ("readonly", _) => (None, "one of 'on | off'"),
        ("recordsize", _) => {
            (parse_record_bytes(&word).map(|bytes| bytes.to_string()), "a power of 2 from 4K to 1M")
        }
        ("mountpoint", _) => {
            (normalize_mountpoint(value), "an absolute path without '..', or 'none'")
        }
        _ => return Ok(value.to_owned()),
    };
    normal.ok_or_else(|| Error::Rejected(format!("'{name}' must be {expected}")))
}

/// Sets each property that has a value, and removes the others.
pub fn change_properties<'a>(
    mut properties: Properties,
    kind: DatasetKind,
    changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<Properties> {
    for (name, value) in changes {
        check_name(name)?;
        if kind == DatasetKind::Bookmark {
            return Err(Error::rejected("a bookmark's properties can not be modified"));
        } else if kind == DatasetKind::Snapshot && !is_user_property(name) {
            return Err(Error::rejected("this property can not be modified for snapshots"));
        }
        match value {
            Some(value) => properties.insert(name.to_owned(), normalize_property(name, value)?),
            None => properties.remove(name),
        };
    }
    if encode_properties(&properties).len() > MAX_TOTAL_BYTES {
        return Err(Error::Rejected(format!(
            "a dataset's properties may total {MAX_TOTAL_BYTES} bytes"
        )));
    }
    Ok(properties)
}

/// Checks those given for a new filesystem or volume.
pub fn initial_properties(properties: &[(String, String)]) -> Result<Properties> {
    let changes = properties.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    change_properties(Properties::new(), DatasetKind::Filesystem, changes)
}

impl Catalogue {
    /// Whether a property means nothing for a volume.
    pub fn is_for_files(name: &str) -> bool {
        ["mountpoint", "recordsize", "quota", "refquota"].contains(&name)
    }

    pub fn properties(&self, id: DatasetId) -> BTreeMap<String, Property> {
        let name = self.full_name(id);
        let mut all = BTreeMap::new();
        for (holder, record) in self.ancestry(id) {
            let local = record.properties.iter().map(|set| (set, PropertySource::Local));
            let received = record.received.iter().map(|set| (set, PropertySource::Received));
            for ((property, value), source) in local.chain(received) {
                if holder != id && LIMITS.contains(&property.as_str()) {
                    continue;
                }
                all.entry(property.clone()).or_insert_with(|| {
                    if holder == id {
                        return Property { value: value.clone(), source };
                    }
                    let from = self.full_name(holder);
                    let value = match property.as_str() {
                        "mountpoint" if value != "none" => {
                            value.trim_end_matches('/').to_owned() + &name[from.len()..]
                        }
                        _ => value.clone(),
                    };
                    Property { value, source: PropertySource::Inherited { from } }
                });
            }
        }
        let defaults = [
            "lz4".to_owned(),
            format!("/{name}"),
            "off".to_owned(),
            DEFAULT_RECORD_BYTES.to_string(),
        ];
        let limits = LIMITS.map(|limit| (limit, "0".to_owned()));
        for (property, value) in INHERITED.into_iter().zip(defaults).chain(limits) {
            all.entry(property.to_owned())
                .or_insert(Property { value, source: PropertySource::Default });
        }
        if self.record(id).kind == DatasetKind::Snapshot {
            all.retain(|property, _| is_user_property(property));
        } else if self.record(id).contents.volume.is_some() {
            all.retain(|property, _| !Self::is_for_files(property));
        }
        all
    }

    /// Whether `contents` references more than the `refquota` set on `filesystem`. One that came in
    /// a stream does not count: the sender has kept to it, as closely as it could.
    pub fn exceeds_own_refquota(&self, filesystem: DatasetId, contents: DatasetId) -> bool {
        let record = self.record(filesystem);
        let is_own = record.properties.contains_key(LIMITS[Limit::Refquota as usize]);
        let referenced = self.record(contents).contents.referenced_bytes();
        is_own && limit(record, Limit::Refquota).is_some_and(|most| referenced > most)
    }

    pub fn settings(&self, id: DatasetId) -> Settings {
        let value = |name| self.ancestry(id).find_map(|(_, record)| own_value(record, name));
        Settings {
            compression: value("compression")
                .and_then(parse_compression)
                .unwrap_or(Compression::Lz4),
            record_bytes: value("recordsize")
                .and_then(parse_record_bytes)
                .unwrap_or(DEFAULT_RECORD_BYTES),
            read_only: value("readonly") == Some("on")
                || self.record(id).kind == DatasetKind::Snapshot,
            volume: self.record(id).contents.volume,
        }
    }
}

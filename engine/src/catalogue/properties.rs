//! Settable properties: their values, defaults and inheritance.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use cenote_pool::{Codec, MAX_RECORD_BYTES, SECTOR_BYTES};

use super::Catalogue;
use crate::dataset::Settings;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, DatasetKind, Properties, encode_properties};
use crate::report::{Property, PropertySource};

const DEFAULT_RECORD_BYTES: u32 = 128 << 10;
const MAX_VALUE_BYTES: usize = 8 << 10;
/// For all the properties set on one dataset.
const MAX_TOTAL_BYTES: usize = 64 << 10;
const NATIVE: [&str; 4] = ["compression", "mountpoint", "readonly", "recordsize"];

fn is_user_property(name: &str) -> bool {
    let is_allowed =
        |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b':' | b'+' | b'.' | b'_' | b'-');
    name.contains(':')
        && name.len() <= 255
        && !name.starts_with('-')
        && name.bytes().all(is_allowed)
}

fn check_name(name: &str) -> Result<()> {
    if NATIVE.contains(&name) || is_user_property(name) {
        return Ok(());
    }
    Err(Error::Rejected(format!(
        "invalid property {name:?}; use {}, or a lower-case name with a colon for one of your own",
        NATIVE.join(", ")
    )))
}

fn parse_record_bytes(value: &str) -> Option<u32> {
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
        ("compression", "on" | "lz4") => return Ok("lz4".to_owned()),
        ("compression", "off") | ("readonly", "on" | "off") | ("mountpoint", "none") => {
            return Ok(word);
        }
        ("compression", _) => (None, "one of 'lz4 | on | off'"),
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
        if kind == DatasetKind::Snapshot && !is_user_property(name) {
            return Err(Error::Rejected(
                "this property can not be modified for snapshots".to_owned(),
            ));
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

impl Catalogue {
    pub fn properties(&self, id: DatasetId) -> BTreeMap<String, Property> {
        let name = self.full_name(id);
        let mut all = BTreeMap::new();
        for (holder, record) in self.ancestry(id) {
            for (property, value) in &record.properties {
                all.entry(property.clone()).or_insert_with(|| {
                    if holder == id {
                        return Property { value: value.clone(), source: PropertySource::Local };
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
        for (property, value) in NATIVE.into_iter().zip(defaults) {
            all.entry(property.to_owned())
                .or_insert(Property { value, source: PropertySource::Default });
        }
        if self.record(id).kind == DatasetKind::Snapshot {
            all.retain(|property, _| is_user_property(property));
        }
        all
    }

    pub fn settings(&self, id: DatasetId) -> Settings {
        let value = |name| {
            self.ancestry(id)
                .find_map(|(_, record)| record.properties.get(name))
                .map(String::as_str)
        };
        Settings {
            codec: if value("compression") == Some("off") { Codec::Plain } else { Codec::Lz4 },
            record_bytes: value("recordsize")
                .and_then(parse_record_bytes)
                .unwrap_or(DEFAULT_RECORD_BYTES),
            read_only: value("readonly") == Some("on")
                || self.record(id).kind == DatasetKind::Snapshot,
        }
    }
}

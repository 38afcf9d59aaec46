//! Reads the `property=value` settings that people type.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use cenote_engine::DatasetInfo;
use serde::{Deserialize, Serialize};

use crate::{host, text::size};

pub type Setting = (String, String);

pub const CACHE_SIZE: &str = "cachesize";
/// The properties of a dataset that are a size or `none`, and are not inherited.
pub const LIMITS: [&str; 4] = ["quota", "refquota", "reservation", "refreservation"];
pub const AUTOTRIM: &str = "autotrim";
const MIN_CACHE_BYTES: u64 = 1 << 20;

/// Short names, which are also the column titles.
const ABBREVIATIONS: [(&str, &str); 21] = [
    ("allocated", "alloc"),
    ("available", "avail"),
    ("capacity", "cap"),
    ("checkpoint", "ckpoint"),
    ("compression", "compress"),
    ("compressratio", "ratio"),
    ("dedupratio", "dedup"),
    ("expandsize", "expandsz"),
    ("fragmentation", "frag"),
    ("logicalreferenced", "lrefer"),
    ("logicalused", "lused"),
    ("readonly", "rdonly"),
    ("recordsize", "recsize"),
    ("referenced", "refer"),
    ("refcompressratio", "refratio"),
    ("refreservation", "refreserv"),
    ("reservation", "reserv"),
    ("usedbychildren", "usedchild"),
    ("usedbydataset", "usedds"),
    ("usedbyrefreservation", "usedrefreserv"),
    ("usedbysnapshots", "usedsnap"),
];

pub fn full_name(name: &str) -> &str {
    ABBREVIATIONS.iter().find(|(_, short)| *short == name).map_or(name, |(full, _)| full)
}

pub fn short_name(name: &str) -> &str {
    ABBREVIATIONS.iter().find(|(full, _)| *full == name).map_or(name, |(_, short)| short)
}

pub fn split(text: &str) -> Result<Setting> {
    match text.split_once('=') {
        Some((name, value)) => Ok((full_name(name).to_owned(), value.to_owned())),
        None => bail!("missing '=' in '{text}'; write property=value"),
    }
}

/// Checks dataset settings and returns their stored forms.
pub fn for_dataset(settings: &[Setting]) -> Result<Vec<Setting>> {
    let mut stored: Vec<Setting> = Vec::new();
    for (name, value) in settings {
        let repeated = stored.iter().any(|(earlier, _)| earlier == name);
        ensure!(!repeated, "property '{name}' specified multiple times");
        let value = match name.as_str() {
            // What these may be depends on the volume, so the engine checks them as it sets them.
            "volsize" => {
                stored.push((name.clone(), size::parse(value)?.to_string()));
                continue;
            }
            "refreservation" if value == "auto" => {
                stored.push((name.clone(), value.clone()));
                continue;
            }
            "recordsize" => size::parse(value)?.to_string(),
            limit if LIMITS.contains(&limit) && value != "none" => size::parse(value)?.to_string(),
            _ => value.clone(),
        };
        stored.push((name.clone(), cenote_engine::normalize_property(name, &value)?));
    }
    Ok(stored)
}

pub fn value_of<'a>(settings: &'a [Setting], name: &str) -> Option<&'a str> {
    settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1.as_str())
}

/// Where a filesystem belongs, unless its mount point is `none`.
pub fn mountpoint(dataset: &DatasetInfo) -> Option<&Path> {
    let path = Path::new(&dataset.properties.get("mountpoint")?.value);
    path.is_absolute().then_some(path)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheSize {
    #[default]
    Auto,
    Bytes(u64),
}

impl CacheSize {
    pub fn parse(text: &str) -> Result<Self> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        let bytes = size::parse(text)?;
        ensure!(bytes >= MIN_CACHE_BYTES, "'{CACHE_SIZE}' must be 'auto' or at least 1M");
        Ok(Self::Bytes(bytes))
    }

    pub fn stored(self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Bytes(bytes) => bytes.to_string(),
        }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Auto => host::default_cache_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PoolSettings {
    pub cache_size: Option<CacheSize>,
    pub autotrim: Option<bool>,
    pub read_only: bool,
}

impl PoolSettings {
    pub fn parse(settings: &[Setting], importing: bool) -> Result<Self> {
        let mut parsed = Self::default();
        for (name, value) in settings {
            match (name.as_str(), value.as_str()) {
                (CACHE_SIZE, _) => parsed.cache_size = Some(CacheSize::parse(value)?),
                ("readonly", _) if !importing => {
                    bail!("property 'readonly' can only be set at import time")
                }
                ("readonly", "on" | "off") => parsed.read_only = value == "on",
                (AUTOTRIM, "on" | "off") => parsed.autotrim = Some(value == "on"),
                ("readonly" | AUTOTRIM, _) => bail!("'{name}' must be one of 'on | off'"),
                _ => bail!(
                    "invalid property '{name}'; a pool's settings are '{CACHE_SIZE}', \
                     '{AUTOTRIM}' and, at import, 'readonly'"
                ),
            }
        }
        Ok(parsed)
    }
}

//! The syntax of pool, dataset and snapshot names.

use crate::error::{Error, Result};

const MAX_NAME_BYTES: usize = 255;
/// Words that the command line reads as the start of a group of devices.
const RESERVED_PREFIXES: [&str; 3] = ["mirror", "raidz", "spare"];
const RESERVED_NAMES: [&str; 2] = ["log", "cache"];

pub struct Name<'a> {
    /// Starts with the pool.
    pub path: Vec<&'a str>,
    pub snapshot: Option<&'a str>,
}

pub(super) fn check_part(part: &str) -> Result<()> {
    let is_allowed = |letter: &char| letter.is_ascii_alphanumeric() || "_-.: ".contains(*letter);
    let reason = match part.chars().find(|letter| !is_allowed(letter)) {
        Some(letter) => {
            format!("invalid character {letter:?} in name; use letters, digits, spaces and _-.:")
        }
        None if part.is_empty() => "empty component or misplaced '/' or '@' in name".to_owned(),
        None if matches!(part, "." | "..") => "'.' and '..' cannot be part of a name".to_owned(),
        None => return Ok(()),
    };
    Err(Error::Rejected(reason))
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::Rejected(format!(
                "name is too long; the limit is {MAX_NAME_BYTES} bytes"
            )));
        }
        let (path, snapshot) =
            name.split_once('@').map_or((name, None), |(path, at)| (path, Some(at)));
        let path: Vec<_> = path.split('/').collect();
        path.iter().chain(&snapshot).try_for_each(|part| check_part(part))?;
        Ok(Self { path, snapshot })
    }
}

pub fn validate_pool_name(name: &str) -> Result<()> {
    check_part(name)?;
    Name::parse(name)?;
    if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        Err(Error::Rejected("name must begin with a letter".to_owned()))
    } else if RESERVED_NAMES.contains(&name)
        || RESERVED_PREFIXES.iter().any(|word| name.starts_with(word))
    {
        Err(Error::Rejected("name is reserved; the pool's name goes before its devices".to_owned()))
    } else {
        Ok(())
    }
}

//! Byte counts as people type and read them. Every unit is a power of 1,024, as in OpenZFS.

use anyhow::{Context, Result};

const UNITS: [&str; 7] = ["B", "K", "M", "G", "T", "P", "E"];

/// Reads `4096`, `4G`, `4g`, `4GB`, `4GiB` or `1.5T`.
pub fn parse(text: &str) -> Result<u64> {
    bytes(text.trim()).with_context(|| {
        format!("'{text}' is not a size; write one such as 512M, 4G or 1.5T, below 16E")
    })
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let power = match unit.as_str() {
        "" | "B" => 0,
        _ => {
            let letter = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
            1 + UNITS[1..].iter().position(|known| *known == letter)?
        }
    };
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(1 << (10 * power))? / scale).try_into().ok()
}

/// At most five characters, with no decimals when the count is a whole number of units.
pub fn format(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() as usize / 10;
    let (unit_bytes, unit) = (1u64 << (10 * power), UNITS[power]);
    let value = bytes as f64 / unit_bytes as f64;
    let precise = [2, 1].into_iter().map(|decimals| format!("{value:.decimals$}{unit}"));
    precise
        .filter(|_| !bytes.is_multiple_of(unit_bytes))
        .find(|text| text.len() <= 5)
        .unwrap_or_else(|| format!("{value:.0}{unit}"))
}

/// The same, for what may not be bytes.
pub fn count(number: u64) -> String {
    format(number).replace('B', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling() {
        for text in ["4G", "4g", "4GB", "4GiB", "4 gib", "4096M", "4294967296", "4294967296B"] {
            assert_eq!(parse(text).unwrap(), 4 << 30, "{text}");
        }
        assert_eq!(parse("1.5T").unwrap(), 3 << 39);
        assert_eq!(parse(".5k").unwrap(), 512);
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "G", ".", "-1", "4X", "4BB", "4iB", "1.2.3", "1e9", "16E", "4 4", "４G"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn prints_as_openzfs_does() {
        let cases = [(0, "0B"), (1023, "1023B"), (128 << 10, "128K"), (1536, "1.50K")];
        for (bytes, text) in cases.into_iter().chain([(10_239, "10.0K"), (u64::MAX, "16.0E")]) {
            assert_eq!(format(bytes), text);
        }
    }
}

//! Dates in the local time zone, and lengths of time, in OpenZFS's forms.

use clap::ValueEnum;
use jiff::{Timestamp, tz::TimeZone};

pub const TO_THE_MINUTE: &str = "%a %b %e %k:%M %Y";
pub const TO_THE_SECOND: &str = "%a %b %e %H:%M:%S %Y";
pub const SORTABLE: &str = "%Y-%m-%d.%H:%M:%S";

#[derive(Clone, Copy, ValueEnum)]
pub enum Stamp {
    /// Seconds since 1970
    #[value(name = "u")]
    Unix,
    /// A date
    #[value(name = "d")]
    Date,
}

/// A line with the present time, if one is wanted.
pub fn stamp(form: Option<Stamp>) -> String {
    let now = Timestamp::now().as_second();
    match form {
        None => String::new(),
        Some(Stamp::Unix) => format!("{now}\n"),
        Some(Stamp::Date) => date(now, TO_THE_SECOND) + "\n",
    }
}

pub fn latency(nanoseconds: u64) -> String {
    let power = (nanoseconds.max(1).ilog10() / 3).min(3);
    format!("{}{}", nanoseconds / 1000u64.pow(power), ["ns", "us", "ms", "s"][power as usize])
}

pub fn date(unix_seconds: i64, form: &str) -> String {
    match Timestamp::from_second(unix_seconds) {
        Ok(moment) => moment.to_zoned_datetime(TimeZone::system()).strftime(form).to_string(),
        Err(_) => unix_seconds.to_string(),
    }
}

pub fn clock() -> String {
    date(Timestamp::now().as_second(), "%H:%M:%S")
}

pub fn duration(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

//! Dates in the local time zone, and lengths of time, in OpenZFS's forms.

use jiff::{Timestamp, tz::TimeZone};

pub const TO_THE_MINUTE: &str = "%a %b %e %k:%M %Y";
pub const TO_THE_SECOND: &str = "%a %b %e %H:%M:%S %Y";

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

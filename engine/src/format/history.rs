//! One entry of the pool's history.

use cenote_pool::Result;
use cenote_pool::format::{Cursor, put_sized};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;

use super::time::StoredTime;
use crate::types::Timestamp;

/// No user has this id.
const NO_USER: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub time: Timestamp,
    /// Who gave the command; `None` for something that happened to the pool.
    pub uid: Option<u32>,
    pub host: String,
    pub text: String,
}

impl HistoryEntry {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = StoredTime::from(self.time).as_bytes().to_vec();
        out.extend_from_slice(U32::new(self.uid.unwrap_or(NO_USER)).as_bytes());
        put_sized(&mut out, self.host.as_bytes());
        put_sized(&mut out, self.text.as_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "history entry");
        Ok(Self {
            time: (*cursor.take::<StoredTime>()?).into(),
            uid: Some(cursor.take::<U32>()?.get()).filter(|&uid| uid != NO_USER),
            host: cursor.take_text()?,
            text: cursor.take_text()?,
        })
    }
}

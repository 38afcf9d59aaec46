//! How a row of sectors is spread over devices.

use std::fmt;

use serde::{Deserialize, Serialize};

/// `data` columns of content and `parity` columns that protect them.
/// A mirror has one data column; a plain device also has no parity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    data: u8,
    parity: u8,
}

impl Layout {
    pub const MAX_PARITY: usize = 3;
    pub const MAX_WIDTH: usize = 32;

    /// `None` when the shape is outside the limits above.
    pub fn new(data: usize, parity: usize) -> Option<Self> {
        let valid = parity <= Self::MAX_PARITY && (1..=Self::MAX_WIDTH - parity).contains(&data);
        valid.then_some(Self { data: data as u8, parity: parity as u8 })
    }

    pub fn data(self) -> usize {
        self.data.into()
    }

    pub fn parity(self) -> usize {
        self.parity.into()
    }

    pub fn width(self) -> usize {
        self.data() + self.parity()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.data, self.parity) {
            (1, 0) => write!(f, "plain"),
            (1, _) => write!(f, "mirror"),
            (_, parity) => write!(f, "raidz{parity}"),
        }
    }
}

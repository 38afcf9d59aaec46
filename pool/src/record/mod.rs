//! Records: byte strings that are compressed, summed, packed into rows, read back and repaired.

mod codec;
mod compress;
mod moving;
mod read;
mod rebuild;
mod regions;
mod row;
mod rows;
mod series;
mod span;
mod suspects;
mod verify;
mod write;

pub use codec::Encoded;
pub use compress::Compression;
pub(crate) use moving::Victim;
pub use moving::{Move, MoveStep};
pub(crate) use read::{read_ranges, read_whole};
pub use regions::Regions;
pub use series::Series;
pub use suspects::Suspects;
pub use verify::Verification;
pub use write::Provisional;
pub(crate) use write::{Writer, write_data};

//! Records: byte strings that are compressed, summed, packed into rows, read back and repaired.

mod codec;
mod compress;
mod read;
mod row;
mod rows;
mod verify;
mod write;

pub use codec::Encoded;
pub use compress::Compression;
pub use read::Fetch;
pub(crate) use read::{read_ranges, read_whole};
pub use verify::Suspects;
pub(crate) use verify::verify;
pub use write::Provisional;
pub(crate) use write::{Writer, write_data};

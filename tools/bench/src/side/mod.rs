//! The filesystems being compared, each driven through its own commands.

mod btrfs;
mod cenote;
mod interface;

pub use btrfs::Btrfs;
pub use cenote::Cenote;
pub use interface::{Mirror, Side};

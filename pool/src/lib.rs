//! Devices, redundancy, space and atomic commit. Knows nothing of trees, files or snapshots.

mod bitmap;
mod buffer;
mod cache;
mod cache_devices;
mod chain;
mod change;
mod commit;
mod create;
mod discard;
mod error;
mod fetch;
pub mod format;
mod headers;
mod import;
mod intent_log;
pub mod io;
mod layout;
mod log_devices;
mod members;
mod meter;
mod moving;
mod options;
mod parity;
mod pool;
mod prefetch;
mod read_cached;
mod read_many;
mod record;
mod report;
mod segments;
mod space;
mod status;
mod store;
mod tier;
mod units;
mod walking;

pub use buffer::Buffer;
pub use cache::{Cache, CacheStats, Class, Label, Pages, Proof, SHELF_RECORDS, Version};
pub use change::{Change, Departed, Margins, Measures, Order, Transition};
pub use commit::Commit;
pub use discard::Discarded;
pub use error::{Error, Result};
pub use fetch::Fetch;
pub use format::label::VERSION as FORMAT_VERSION;
pub use format::pointer::{Codec, HashForm, MAX_RECORD_BYTES, Pointer};
pub use format::root::LogMark;
pub use headers::{clear_labels, identify};
pub use intent_log::LogEntry;
pub use layout::Layout;
pub use meter::{Charge, Meter};
pub use options::{Entropy, GroupSpec, ImportOptions, PoolLimits, PoolSpec};
pub use pool::{Pool, Space};
pub use record::{
    Compression, Encoded, Move, MoveStep, Provisional, Regions, Series, Suspects, Verification,
};
pub use space::{Discards, Goal, Obstacle, Pin};
pub use status::{
    Evacuation, GroupStatus, Health, Identity, MemberState, MemberStatus, PoolState, PoolStatus,
    Traffic,
};
pub use tier::TierStats;
pub use units::{DeviceOffset, Run, SECTOR_BYTES, SectorAddr, Txg, coalesce, gather};
pub use walking::Scope;

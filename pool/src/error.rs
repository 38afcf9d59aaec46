//! What can go wrong in a pool.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("stored data is damaged beyond what the pool's redundancy can repair")]
    Damaged,
    /// The bytes passed their checksum, yet are not what the format allows.
    #[error("a stored {0} is malformed")]
    Malformed(&'static str),
    #[error("out of space")]
    NoSpace,
    #[error(
        "pool I/O is suspended after a failure; export the pool, check its devices and import it"
    )]
    Suspended,
    #[error("the pool is imported read-only")]
    ReadOnly,
    #[error("{path} holds {size_bytes} bytes, but a device needs at least {needed_bytes}")]
    DeviceTooSmall { path: String, size_bytes: u64, needed_bytes: u64 },
    #[error(
        "out of space: this needs {needed_bytes} bytes, and {available_bytes} would be available; \
         delete data or add a device first"
    )]
    WouldNotFit { needed_bytes: u64, available_bytes: u64 },
    #[error("{0}")]
    BadSpec(String),
    #[error("no device holds a pool label")]
    NoPool,
    #[error("the pool was destroyed")]
    Destroyed,
    #[error("the pool uses {what}, which this release cannot read; upgrade Cenote")]
    Unsupported { pool_id: u64, what: String },
    #[error(
        "too many devices are missing or out of date ({}); bring them back, or import with \
         `-o readonly=on` to rescue what remains", .0.join(", ")
    )]
    TooFewDevices(Vec<String>),
    #[error("{0} and {1} were written apart from each other; import with only the one to keep")]
    Diverged(String, String),
    #[error("{0} and {1} are copies of one member; import with only one of them")]
    DuplicateMember(String, String),
    #[error("the newest commit is damaged; import with -F to discard it and use the one before")]
    NeedsRewind,
    #[error(
        "the record of free space is damaged; import with `-o readonly=on` and copy the files out"
    )]
    SpaceDamaged,
    #[error(
        "the latest synced changes cannot be recovered; check the devices, or import with -F to discard them"
    )]
    LogDamaged,
    #[error(
        "the log device ({}) is missing or out of date, and may hold synced writes; bring it back, \
         or import with -m to discard them", .0.join(", ")
    )]
    LogMissing(Vec<String>),
}

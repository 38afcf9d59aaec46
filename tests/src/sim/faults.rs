//! The ways in which a request fails, and in which a sector decays.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ShortTransfer,
    /// `EAGAIN`.
    TryAgain,
    ReadError,
    /// `EIO`, with any part of the write stored.
    WriteError,
    /// `EIO`, and the cache is lost as in a power cut. The next flush succeeds.
    FailedFlush,
    /// Reported as done, and stored nowhere.
    LostWrite,
    /// Reported as done, and stored elsewhere on the device.
    MisdirectedWrite,
}

#[derive(Clone, Copy, Debug)]
pub enum Rot {
    FlipBit,
    Garbage,
    /// Reads fail with `EIO` until the sector is written again.
    Unreadable,
}

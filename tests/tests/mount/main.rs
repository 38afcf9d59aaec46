//! The suites that run the `cenote` binary on real mounts. They need root and `/dev/fuse`.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

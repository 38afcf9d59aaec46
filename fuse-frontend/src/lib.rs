//! Serves a dataset as a FUSE mount.

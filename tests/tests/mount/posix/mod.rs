//! What Linux programs expect of a filesystem.

mod handles;
mod holes;
mod mappings;
mod names;
mod permissions;
mod suites;
mod xattrs;

pub use suites::run_fsx;

//! From the paths that people name to the open devices of one pool.

pub mod discovery;
pub mod fresh;
pub mod members;
pub mod topology;

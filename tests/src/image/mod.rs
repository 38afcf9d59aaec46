//! Small pools that hold one of everything, and an editor that changes any stored structure in
//! them and then recomputes every checksum above it. What it makes passes for the engine's own
//! writing, so it reaches the parsers and the rules of `check`, which rot never does.

mod contents;
mod editor;
mod headers;
mod history;
mod records;
mod specimen;

pub use editor::{Items, Part, Structure};
pub use history::History;
pub use specimen::Specimen;

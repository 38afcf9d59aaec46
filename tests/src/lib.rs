//! The simulator, the model and the rigs that the suites share.

pub mod image;
pub mod model;
pub mod nbd;
pub mod rig;
pub mod sim;
pub mod simulation;

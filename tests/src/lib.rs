//! The simulator, the model and the rigs that the suites share.

pub mod rig;

pub mod model;
pub mod sim;

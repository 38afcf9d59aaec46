//! Serves volumes as block devices.

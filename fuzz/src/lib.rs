//! The fuzz targets. Each has `run`, which takes any bytes and panics only on a fault in Cenote,
//! and `seeds`, valid inputs to start from.
//!
//! `cargo test` runs each briefly, and `scripts/fuzz` runs one under libFuzzer.

pub mod control;
pub mod formats;
pub mod import;
pub mod nbd;
pub mod operations;
pub mod ring;
pub mod stream;
mod workout;

use std::alloc::System;
use std::path::Path;

use cap::Cap;

/// Asking for more aborts. A limit on resident memory would miss a huge buffer that is never
/// touched.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 512 << 20);

/// Writes seeds into the directory that `CENOTE_FUZZ_CORPUS` names, if it is set.
pub fn write_corpus(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(directory) = std::env::var_os("CENOTE_FUZZ_CORPUS") else { return };
    for (index, seed) in seeds().iter().enumerate() {
        let path = Path::new(&directory).join(format!("seed-{index}"));
        std::fs::write(path, seed).expect("writing the corpus");
    }
}

//! Sequences of operations, faults and crashes, against the simulator's model.
//!
//! The first two bytes choose the pool and its limits. The rest is a script for [`Run::play`].
//! Setting `CENOTE_FUZZ_TRACE` prints every step.

use cenote_tests::simulation::Run;
use fastrand::Rng;

const MAX_SCRIPT_BYTES: usize = 1200;

pub fn run(input: &[u8]) {
    if let Some((seed, script)) = input.split_first_chunk() {
        let script = &script[..script.len().min(MAX_SCRIPT_BYTES)];
        let mut run = Run::new(u16::from_le_bytes(*seed).into());
        run.verbose = std::env::var_os("CENOTE_FUZZ_TRACE").is_some();
        run.play(script);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(0);
    (1..=16).map(|size| (0..size * 30).map(|_| random.u8(..)).collect()).collect()
}

#![no_main]

use cenote_fuzz::stream::{run, seeds};

libfuzzer_sys::fuzz_target!(init: cenote_fuzz::write_corpus(seeds), |input| run(input));

//! Runs many seeds, on several threads, and adds up what happened.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, thread};

use parking_lot::Mutex;

use super::devices::DeviceRun;
use super::run::Run;
use crate::sim::{Count, Counters};

/// A sweep gives up after this many.
const MAX_FAILURES: usize = 10;

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub message: String,
}

#[derive(Default)]
pub struct Summary {
    pub passed: u64,
    pub counters: Counters,
    pub failures: Vec<Failure>,
}

/// Runs one seed, after `prepare` has had its way with the run.
pub fn simulate(seed: u64, prepare: impl FnOnce(&mut Run)) -> Result<Counters, Failure> {
    catch(seed, || {
        let mut run = Run::new(seed);
        prepare(&mut run);
        run.finish()
    })
}

/// The same for a run in which the devices change.
pub fn simulate_devices(
    seed: u64,
    prepare: impl FnOnce(&mut DeviceRun),
) -> Result<Counters, Failure> {
    catch(seed, || {
        let mut run = DeviceRun::new(seed);
        prepare(&mut run);
        run.finish()
    })
}

fn catch(seed: u64, play: impl FnOnce() -> Counters) -> Result<Counters, Failure> {
    catch_unwind(AssertUnwindSafe(play)).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        let message = text.or_else(|| panic.downcast_ref::<String>().cloned());
        Failure { seed, message: message.unwrap_or_default() }
    })
}

/// Runs `seeds` in order, until they run out or `power_cuts` have been recovered from.
pub fn sweep(
    seeds: Range<u64>,
    power_cuts: u64,
    threads: usize,
    play: impl Fn(u64) -> Result<Counters, Failure> + Sync,
) -> Summary {
    let (seeds, summary) = (Mutex::new(seeds), Mutex::new(Summary::default()));
    let next_seed = || {
        let Summary { counters, failures, .. } = &*summary.lock();
        let go_on = counters[Count::PowerCuts] < power_cuts && failures.len() < MAX_FAILURES;
        seeds.lock().next().filter(|_| go_on)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = play(seed);
            let mut summary = summary.lock();
            match outcome {
                Ok(counters) => {
                    summary.passed += 1;
                    summary.counters.merge(&counters);
                }
                Err(failure) => summary.failures.push(failure),
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    summary.into_inner()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.counters)?;
        for Failure { seed, message } in &self.failures {
            writeln!(f, "seed {seed} failed: {message:.300}")?;
        }
        write!(f, "{} runs passed, {} failed", self.passed, self.failures.len())
    }
}

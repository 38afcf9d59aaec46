//! Runs seeded simulations, or replays one.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::thread::available_parallelism;
use std::time::Instant;

use cenote_tests::simulation::{simulate, simulate_devices, sweep};
use clap::Parser;

/// Runs the engine against its model on simulated disks that lose power and misbehave.
#[derive(Parser)]
#[command(after_help = "Examples:\n  simulate --cuts 100000\n  simulate --replay 1234")]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 2000)]
    runs: u64,
    /// Run seeds until this many power cuts have been recovered from
    #[arg(long, conflicts_with = "runs")]
    cuts: Option<u64>,
    /// How many seeds run at once [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Run one seed and print every step
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "runs", "cuts", "threads"])]
    replay: Option<u64>,
    /// Also add, replace, remove and reshape devices
    #[arg(long)]
    devices: bool,
}

fn main() -> ExitCode {
    let Arguments { from, runs, cuts, threads, replay, devices } = Arguments::parse();
    let play = |seed| match devices {
        true => simulate_devices(seed, |devices| devices.run.verbose = replay.is_some()),
        false => simulate(seed, |run| run.verbose = replay.is_some()),
    };
    let passed = if let Some(seed) = replay {
        play(seed).map(|counters| print!("{counters}")).is_ok()
    } else {
        let end = from.saturating_add(if cuts.is_some() { u64::MAX } else { runs });
        let threads = threads.or(available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let started = Instant::now();
        let summary = sweep(from..end, cuts.unwrap_or(u64::MAX), threads, play);
        println!("{summary}, in {:.1?}", started.elapsed());
        summary.failures.is_empty()
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

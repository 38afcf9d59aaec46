//! Measures a Cenote mirror beside btrfs RAID1.
//!
//! The two sides take turns on the same pair of pre-written images, freshly formatted for each
//! scenario. Whatever is set up is released by a `Drop`, and a signal only makes the next step
//! fail, so an error and Ctrl-C leave by the same path as success.

mod bulk;
mod cgroup;
mod chart;
mod cluster;
mod content;
mod direct;
mod figures;
mod files;
mod growth;
mod mlperf;
mod options;
mod process;
mod raw;
mod report;
mod run;
mod scale;
mod scenario;
mod scratch;
mod side;
mod upkeep;
mod versions;
mod volumes;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use cgroup::MemoryLimit;
use content::Content;
use options::{MIB, Options, SideName, Workload};
use report::Report;
use run::Run;
use scenario::Scenario;
use scratch::Scratch;
use side::{Btrfs, Cenote, Side};

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(rustix::process::geteuid().is_root(), "loop devices and mounts need root; use sudo");
    process::catch_signals()?;
    let content = Content::new();
    let scenarios = scenario::plan(&options);
    if !scenarios.is_empty() {
        let report = compare(&options, &scenarios, &content)?;
        print!("{}", report.table(&options));
        if let Some(path) = &options.chart {
            std::fs::write(path, chart::draw(&report.bars(&options)))
                .with_context(|| format!("cannot write the chart to {path:?}"))?;
        }
    }
    print!("{}", upkeep::measure(&options, &content)?);
    if options.wants(Workload::Scale) {
        print!("\n{}", scale::measure(&options, &content)?);
    }
    print!("{}", versions::measure_alone(&options, &content)?);
    if options.wants(Workload::Growth) {
        print!("\n{}", growth::measure(&options, &content)?);
    }
    if options.wants(Workload::Volumes) {
        print!("\n{}", volumes::measure(&options, &content)?);
    }
    if options.wants(Workload::Cluster) {
        print!("\n{}", cluster::measure(&options, &content)?);
    }
    Ok(())
}

fn compare(options: &Options, scenarios: &[Scenario], content: &Content) -> Result<Report> {
    let largest = scenarios.iter().map(|scenario| scenario.data_bytes).max().unwrap_or(0);
    let scratch = Scratch::new(&options.dir, largest, content)?;
    let mut report = Report::default();
    let mut order = options.side.map_or(vec![SideName::Btrfs, SideName::Cenote], |name| vec![name]);
    for round in 1..=options.rounds {
        for scenario in scenarios {
            // Entered first, so that the daemon starts inside it.
            let _limit = (scenario.is_confined)
                .then(|| MemoryLimit::enter(options.memory_mib * MIB))
                .transpose()?;
            for &name in &order {
                let mut side: Box<dyn Side> = match name {
                    SideName::Btrfs => Box::new(Btrfs::create(&scratch)?),
                    SideName::Cenote => Box::new(Cenote::create(&scratch, options, &[])?),
                };
                let record = &mut |workload: Workload, figure: f64| {
                    let label = report::label(workload, options);
                    eprintln!("round {round}, {name}: {label}: {}", figures::figure(figure));
                    report.record(workload, name, figure);
                };
                (scenario.steps)(&mut Run {
                    side: &mut *side,
                    images: &scratch.images,
                    options,
                    content,
                    record,
                })
                .and_then(|()| side.unmount())
                .with_context(|| format!("on {name}"))?;
            }
        }
        order.reverse();
    }
    Ok(report)
}

//! Turns the figures of every round into a Markdown table.

use std::collections::BTreeMap;

use crate::bulk::MAPPING_THREADS;
use crate::chart::Bar;
use crate::figures::{figure, median};
use crate::mlperf::{IMAGE_KIB, RANKS};
use crate::options::{Options, SideName, Workload};

/// For each workload and side, one figure a round.
#[derive(Default)]
pub struct Report(BTreeMap<Workload, [Vec<f64>; 2]>);

impl Report {
    pub fn record(&mut self, workload: Workload, side: SideName, figure: f64) {
        self.0.entry(workload).or_default()[side as usize].push(figure);
    }

    pub fn table(&self, options: &Options) -> String {
        let mut table = String::from("| Workload | btrfs | Cenote | Ratio | Range of ratio |\n");
        table += "|---|--:|--:|--:|--:|\n";
        for (&workload, sides) in &self.0 {
            let label = label(workload, options);
            table += &format!("| {label} | {} |\n", compare(&label, sides));
        }
        table + &format!("\nMedians; rounds: {}. A ratio above 1 favours Cenote.\n", options.rounds)
    }

    /// The workloads that both sides ran.
    pub fn bars(&self, options: &Options) -> Vec<Bar> {
        let bars = self.0.iter().filter_map(|(&workload, sides)| {
            let ratios = ratios(&label(workload, options), sides);
            let range = (*ratios.first()?, *ratios.last()?);
            Some(Bar { label: label(workload, options), ratio: median(&ratios)?, range })
        });
        bars.collect()
    }
}

/// Lowest first. Neighbours in time share the machine's mood, so they are taken round by round.
fn ratios(label: &str, [btrfs, cenote]: &[Vec<f64>; 2]) -> Vec<f64> {
    let is_duration = label.ends_with("(ms)");
    let (above, below) = if is_duration { (btrfs, cenote) } else { (cenote, btrfs) };
    let mut ratios: Vec<f64> = above.iter().zip(below).map(|(a, b)| a / b).collect();
    ratios.sort_by(f64::total_cmp);
    ratios
}

/// Four cells: the other's median, Cenote's, their ratio and its range.
pub fn compare(label: &str, sides: &[Vec<f64>; 2]) -> String {
    let ([other, cenote], ratios) = (sides, ratios(label, sides));
    let ratio = match (median(&ratios), ratios.first(), ratios.last()) {
        (Some(middle), Some(low), Some(high)) => format!("{middle:.2} | {low:.2}-{high:.2}"),
        _ => "- | -".into(),
    };
    let [other, cenote] = [other, cenote].map(|side| median(side).map_or("-".into(), figure));
    format!("{other} | {cenote} | {ratio}")
}

pub fn label(workload: Workload, options: &Options) -> String {
    let Options { files, few_files, file_kib, readers, writers, checkpoint_mib, .. } = options;
    let sample_mb = options.sample_mb;
    let first = if options.unlisted { "First epoch, unlisted" } else { "First epoch" };
    let epoch = |kind: &str, count: &u64, kib: &u64, readers: &u64| {
        let plural = if *readers == 1 { "" } else { "s" };
        format!("{kind}, {count} files of {kib} KiB, {readers} reader{plural} (files/s)")
    };
    match workload {
        Workload::List => format!("List and stat {files} files, cold (entries/s)"),
        Workload::Epoch => epoch(first, files, file_kib, readers),
        Workload::EpochSingle => epoch(first, few_files, file_kib, &1),
        Workload::EpochSnapshot => {
            epoch(&format!("{first} from a snapshot"), few_files, file_kib, &1)
        }
        Workload::EpochCached => epoch("Later epochs", few_files, file_kib, readers),
        Workload::EpochLarge => {
            epoch(first, &options.large_files, &options.large_file_kib, readers)
        }
        Workload::Create => {
            format!(
                "Create {files} files of {file_kib} KiB and sync, {writers} at a time (files/s)"
            )
        }
        Workload::Delete => format!("Delete a tree of {few_files} files and sync (files/s)"),
        Workload::Write => format!("Write {checkpoint_mib} MiB and fsync (MiB/s)"),
        Workload::Read => format!("Read {checkpoint_mib} MiB, cold (MiB/s)"),
        Workload::ReadDirect => format!("Read {checkpoint_mib} MiB, cold, O_DIRECT (MiB/s)"),
        Workload::ReadMapped => format!(
            "Read {checkpoint_mib} MiB, cold, {MAPPING_THREADS} threads on one mapping (MiB/s)"
        ),
        Workload::WriteText => {
            format!("Write {checkpoint_mib} MiB of text and fsync, compressed (MiB/s)")
        }
        Workload::ReadText => {
            format!("Read {checkpoint_mib} MiB of text, cold, compressed (MiB/s)")
        }
        Workload::MlperfSamples => {
            format!("MLPerf-shaped: epoch of {sample_mb} MB samples (MiB/s)")
        }
        Workload::MlperfImages => {
            format!("MLPerf-shaped: epoch of {IMAGE_KIB} KiB images (files/s)")
        }
        Workload::MlperfShards => {
            format!("MLPerf-shaped: epoch of {sample_mb} MB tar shards (samples/s)")
        }
        Workload::MlperfSave => format!("MLPerf-shaped: {RANKS} ranks save a checkpoint (MiB/s)"),
        Workload::MlperfRestore => format!("MLPerf-shaped: {RANKS} ranks load it, cold (MiB/s)"),
        Workload::Growth => format!("Cenote with {few_files} files of {file_kib} KiB"),
        Workload::Fsync => "4 KiB append + fdatasync (per s)".into(),
        Workload::Snapshot => format!("Snapshot command, {files} files (ms)"),
        Workload::Clone => format!("Clone command, {files} files (ms)"),
        Workload::SnapshotLate => format!("Snapshot command after {} more (ms)", options.snapshots),
        Workload::CloneLate => format!("Clone command after {} snapshots (ms)", options.snapshots),
        Workload::Replicate => {
            format!("Full send and receive, {files} files of {file_kib} KiB, cold (files/s)")
        }
        Workload::Changes => format!("10 files changed among {}", options.scale_files),
        Workload::Hash => format!("A cold file of {} MiB", options.hash_mib),
        Workload::ListSnapshots => format!("A pool with {} snapshots", options.listed_snapshots),
        Workload::Scrub => format!("Scrub both copies of {checkpoint_mib} MiB (GiB/s)"),
        Workload::MendLarge | Workload::MendSmall | Workload::Degraded | Workload::Contended => {
            unreachable!("these have several rows, and name them")
        }
        Workload::Ingest
        | Workload::PySmall
        | Workload::PyLoader
        | Workload::PyLarge
        | Workload::PyLargeAlike
        | Workload::PyLargeDisk
        | Workload::PyFile
        | Workload::PyFileDisk
        | Workload::PyModel => crate::direct::label(workload, options),
        Workload::Scale => {
            format!("Cenote with {} files of {} KiB", options.scale_files, options.scale_file_kib)
        }
        Workload::Volumes => format!("Volume of {} MiB", options.volume.volume_mib),
        Workload::Cluster => "GlusterFS, three copies".into(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn ratios_are_paired_by_round_and_favour_the_faster_side() {
        let mut report = Report::default();
        for (btrfs, cenote) in [(1.0, 4.0), (2.0, 1.0), (3.0, 9.0)] {
            for workload in [Workload::List, Workload::Snapshot] {
                report.record(workload, SideName::Btrfs, btrfs);
                report.record(workload, SideName::Cenote, cenote);
            }
            report.record(Workload::Read, SideName::Cenote, cenote);
        }
        let table = report.table(&Options::parse_from(["bench"]));
        assert!(table.contains("(entries/s) | 2.00 | 4.00 | 3.00 | 0.50-4.00 |"), "{table}");
        assert!(table.contains("(ms) | 2.00 | 4.00 | 0.33 | 0.25-2.00 |"), "{table}");
        assert!(table.contains("(MiB/s) | - | 4.00 | - | - |"), "{table}");
        assert_eq!(median(&[4.0, 1.0, 2.0, 9.0]), Some(3.0));
    }
}

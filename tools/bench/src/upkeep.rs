//! The care of a pool: scrubs, resilvers, and reading beside a scrub or without two devices.
//! Each figure is set beside the one that bounds it, which is taken in the same round.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use anyhow::Result;

use crate::cgroup::MemoryLimit;
use crate::content::Content;
use crate::figures::figure;
use crate::files::{Stream, Tree};
use crate::options::{KIB, MIB, Options, Workload};
use crate::raw;
use crate::report::compare;
use crate::run::{seconds, stored_bytes, tree};
use crate::scratch::Scratch;
use crate::side::{Btrfs, Cenote, Mirror, Side};

const WORKLOADS: [Workload; 4] =
    [Workload::MendLarge, Workload::MendSmall, Workload::Degraded, Workload::Contended];

struct Row {
    label: String,
    beside: &'static str,
    /// The other's figure and Cenote's, for each round.
    figures: [Vec<f64>; 2],
}

struct Upkeep<'a> {
    options: &'a Options,
    content: &'a Content,
    rows: Vec<Row>,
}

/// Returns the seconds that it took.
type Reading<'a> = &'a dyn Fn() -> Result<f64>;
type Steps<'a> = fn(&mut Upkeep<'a>, &Scratch) -> Result<()>;

/// Returns a Markdown table, or nothing if none of these workloads is wanted.
pub fn measure(options: &Options, content: &Content) -> Result<String> {
    let (large, small) =
        (options.checkpoint_mib * MIB, stored_bytes(options.files, options.file_kib));
    let both = large + stored_bytes(options.few_files, options.file_kib);
    let plans: [(usize, u64, Steps<'_>); 4] = [
        (2, large, Upkeep::mend_large),
        (2, small, Upkeep::mend_small),
        (6, both, Upkeep::degraded),
        (2, both, Upkeep::contended),
    ];
    let mut upkeep = Upkeep { options, content, rows: Vec::new() };
    for (workload, (images, data_bytes, steps)) in WORKLOADS.into_iter().zip(plans) {
        if options.wants(workload) {
            let scratch = Scratch::holding(&options.dir, images, data_bytes, content)?;
            let limit =
                options.confines(data_bytes).then(|| MemoryLimit::enter(options.memory_mib * MIB));
            let _limit = limit.transpose()?;
            steps(&mut upkeep, &scratch)?;
        }
    }
    let mut table = String::new();
    for Row { label, beside, figures } in &upkeep.rows {
        table += &format!("| {label} | {beside} | {} |\n", compare(label, figures));
    }
    let header = "\n| Workload | Beside | That | Cenote | Ratio | Range of ratio |\n|---|---|--:|--:|--:|--:|\n";
    Ok(if table.is_empty() { table } else { header.to_owned() + &table })
}

impl<'a> Upkeep<'a> {
    fn record(&mut self, label: String, beside: &'static str, amount: u64, seconds: [f64; 2]) {
        let [other, cenote] = seconds.map(|seconds| amount as f64 / seconds);
        eprintln!("{label}: {beside} {}, Cenote {}", figure(other), figure(cenote));
        let index = self.rows.iter().position(|row| row.label == label).unwrap_or_else(|| {
            self.rows.push(Row { label, beside, figures: Default::default() });
            self.rows.len() - 1
        });
        self.rows[index].figures[0].push(other);
        self.rows[index].figures[1].push(cenote);
    }

    fn large_file(&self, side: &dyn Side) -> Result<Stream<'a>> {
        let Options { checkpoint_mib, transfer_kib, .. } = self.options;
        let (size_bytes, transfer_bytes) = (checkpoint_mib * MIB, (transfer_kib * KIB) as usize);
        let stream = Stream {
            first_piece: 0,
            path: side.root().join("stream"),
            size_bytes,
            transfer_bytes,
            content: self.content,
        };
        stream.write(|_| Ok(())).map(|()| stream)
    }

    fn small_files(&self, side: &dyn Side, files: u64) -> Result<Tree<'a>> {
        let tree = tree(side, self.options, self.content, files, self.options.file_kib);
        tree.create(self.options.writers)?;
        side.sync().map(|()| tree)
    }

    fn mend_large(&mut self, scratch: &Scratch) -> Result<()> {
        let (mebibytes, first, second) =
            (self.options.checkpoint_mib, &scratch.images[0], &scratch.images[1]);
        for _ in 0..self.options.rounds {
            let reading = seconds(|| raw::read_both(first, second, mebibytes))?;
            let copying = seconds(|| raw::copy(first, second, mebibytes))?;
            let mut pool = Cenote::create(scratch, self.options, &[])?;
            self.large_file(&pool)?;
            let [scrub, resilver] = mend(&mut pool)?;
            let label = |verb| format!("{verb} a mirror with {mebibytes} MiB in one file (MiB/s)");
            self.record(label("Scrub"), "Raw reads", 2 * mebibytes, [reading, scrub]);
            self.record(label("Resilver"), "Raw copy", mebibytes, [copying, resilver]);
        }
        Ok(())
    }

    fn mend_small(&mut self, scratch: &Scratch) -> Result<()> {
        let Options { files, file_kib, .. } = *self.options;
        for _ in 0..self.options.rounds {
            let time =
                |side: &mut dyn Mirror| self.small_files(side, files).and_then(|_| mend(side));
            let btrfs = time(&mut Btrfs::create(scratch)?)?;
            let cenote = time(&mut Cenote::create(scratch, self.options, &[])?)?;
            for (index, verb) in ["Scrub", "Resilver"].into_iter().enumerate() {
                let label =
                    format!("{verb} a mirror with {files} files of {file_kib} KiB (files/s)");
                self.record(label, "btrfs", files, [btrfs[index], cenote[index]]);
            }
        }
        Ok(())
    }

    fn degraded(&mut self, scratch: &Scratch) -> Result<()> {
        self.read_both_ways(scratch, "with two of 4+2 missing", "Healthy", |pool, read| {
            // The first columns hold data, so every row must be rebuilt.
            pool.each_device(&["offline"], 2)?;
            let elapsed = read();
            pool.each_device(&["online", "-w"], 2).and(elapsed)
        })
    }

    fn contended(&mut self, scratch: &Scratch) -> Result<()> {
        self.read_both_ways(scratch, "during a scrub", "Undisturbed", |pool, read| {
            let is_over = AtomicBool::new(false);
            pool.start_scrub()?;
            thread::scope(|scope| {
                let scrubber = scope.spawn(|| {
                    while pool.await_scrub().map(|()| !is_over.load(SeqCst))? {
                        pool.start_scrub()?;
                    }
                    anyhow::Ok(())
                });
                let elapsed = read();
                is_over.store(true, SeqCst);
                scrubber.join().expect("the scrubber does not panic").and(elapsed)
            })
        })
    }

    /// Times cold reads of a large file and of small ones, left alone and under `hardship`.
    fn read_both_ways(
        &mut self,
        scratch: &Scratch,
        condition: &str,
        beside: &'static str,
        hardship: fn(&Cenote<'_>, Reading<'_>) -> Result<f64>,
    ) -> Result<()> {
        let Options { checkpoint_mib, few_files, file_kib, readers, rounds, .. } = *self.options;
        let mut pool = Cenote::create(scratch, self.options, &[])?;
        let (stream, tree) = (self.large_file(&pool)?, self.small_files(&pool, few_files)?);
        let order = tree.shuffled(0);
        let read_large = || seconds(|| stream.read());
        let read_small =
            || tree.list_and_stat().and_then(|()| seconds(|| tree.read(&order, readers)));
        let readings: [(String, u64, Reading<'_>); 2] = [
            (format!("Read {checkpoint_mib} MiB {condition} (MiB/s)"), checkpoint_mib, &read_large),
            (
                format!("First epoch, {few_files} files of {file_kib} KiB, {condition} (files/s)"),
                few_files,
                &read_small,
            ),
        ];
        for (label, amount, read) in (0..rounds).flat_map(|_| &readings) {
            pool.make_cold()?;
            let alone = read()?;
            pool.make_cold()?;
            self.record(label.clone(), beside, *amount, [alone, hardship(&pool, read)?]);
        }
        pool.unmount()
    }
}

/// The seconds that a cold scrub takes, and then rebuilding one half from the other.
fn mend(side: &mut dyn Mirror) -> Result<[f64; 2]> {
    side.make_cold()?;
    let scrub = seconds(|| side.scrub())?;
    side.lose_second()?;
    let resilver = seconds(|| side.rebuild_second())?;
    side.unmount().map(|()| [scrub, resilver])
}

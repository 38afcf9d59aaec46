//! Whether a file costs the same among ten times as many, and in an old, nearly full pool.
//! Cenote only.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use crate::content::Content;
use crate::figures::{figure, median};
use crate::files::Tree;
use crate::options::{KIB, MIB, Options, Workload};
use crate::process::check_interrupt;
use crate::report::label;
use crate::run::{seconds, stored_bytes, tree};
use crate::scratch::Scratch;
use crate::side::{Cenote, Side};

const AGED_SHARE: f64 = 0.8;
/// The sizes of the files that age the pool are spread evenly over the powers of two up to this.
const MAX_AGEING_FILE_BYTES: usize = 4 << 20;

/// Microseconds for each file to create, list, read and delete, then the daemon's peak MiB.
type Costs = [f64; 5];

/// Returns a Markdown table. No cgroup is used: it would cap the memory being measured.
pub fn measure(options: &Options, content: &Content) -> Result<String> {
    let files = options.few_files;
    let properties: String = options.pool_property.iter().map(|it| format!(", {it}")).collect();
    let mut table = format!(
        "| {}{properties} (µs a file) | Create | List and stat | First epoch | Delete | \
         Daemon's peak memory (MiB) |\n|---|--:|--:|--:|--:|--:|\n",
        label(Workload::Growth, options)
    );
    let (few, many) = {
        let data_bytes = stored_bytes(10 * files, options.file_kib);
        let scratch = Scratch::new(&options.dir, data_bytes, content)?;
        let mut pool = Cenote::create(&scratch, options, &[])?;
        (
            costs(&mut pool, options, content, files)?,
            costs(&mut pool, options, content, 10 * files)?,
        )
    };
    table += &row("A new pool", few, None);
    table += &row("Ten times the files", many, Some(few));

    let scratch = Scratch::with_images_of(&options.dir, 2, options.aged_mib * MIB, content)?;
    let mut pool = Cenote::create(&scratch, options, &[])?;
    let percent = 100.0 * age(&pool, content)?;
    let aged = costs(&mut pool, options, content, files)
        .context("in the aged pool; if it is full, give a larger --aged-mib")?;
    Ok(table + &row(&format!("Aged to {percent:.0}% full"), aged, Some(few)))
}

fn row(name: &str, costs: Costs, baseline: Option<Costs>) -> String {
    let mut cells = costs.map(figure);
    for (column, base) in baseline.iter().flat_map(|costs| &costs[..4]).enumerate() {
        cells[column] += &format!(" ({:.2}x)", costs[column] / base);
    }
    eprintln!("growth: {name}: {}", cells.join(", "));
    format!("| {name} | {} |\n", cells.join(" | "))
}

fn costs(pool: &mut Cenote<'_>, options: &Options, content: &Content, files: u64) -> Result<Costs> {
    let tree = tree(pool, options, content, files, options.file_kib);
    let rounds = (0..options.rounds).map(|_| one_round(pool, options, &tree));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        let figures: Vec<_> = rounds.iter().map(|round| round[column]).collect();
        median(&figures).expect("there is at least one round")
    }))
}

fn one_round(pool: &mut Cenote<'_>, options: &Options, tree: &Tree<'_>) -> Result<Costs> {
    let order = tree.shuffled(0);
    let mut peak_bytes = 0;
    let mut time = |pool: &Cenote<'_>, work: &dyn Fn() -> Result<()>| {
        let microseconds = 1e6 * seconds(work)? / tree.files as f64;
        peak_bytes = peak_bytes.max(pool.peak_resident_bytes()?);
        anyhow::Ok(microseconds)
    };
    let create = time(pool, &|| tree.create(options.writers).and_then(|()| pool.sync()))?;
    pool.make_cold()?;
    let list = time(pool, &|| tree.list_and_stat())?;
    let epoch = time(pool, &|| tree.read(&order, options.readers))?;
    pool.make_cold()?;
    let delete = time(pool, &|| {
        fs::remove_dir_all(&tree.root)?;
        pool.sync()
    })?;
    Ok([create, list, epoch, delete, peak_bytes as f64 / MIB as f64])
}

fn used_share(pool: &Cenote<'_>) -> Result<f64> {
    pool.sync()?;
    let space = rustix::fs::statvfs(pool.root())?;
    Ok(1.0 - space.f_bavail as f64 / space.f_blocks as f64)
}

/// Fills the pool with files of many sizes, then rewrites as many bytes as they hold, in parts
/// chosen at random. Returns how full it is.
fn age(pool: &Cenote<'_>, content: &Content) -> Result<f64> {
    let folder = pool.root().join("old");
    fs::create_dir(&folder)?;
    let path = |file: usize| folder.join(file.to_string());
    let (mut random, mut sizes) = (fastrand::Rng::with_seed(0), Vec::new());
    while let missing @ 0.0.. = AGED_SHARE - used_share(pool)? {
        let space = rustix::fs::statvfs(&folder)?;
        let mut left = (missing * (space.f_blocks * space.f_frsize) as f64 / 2.0) as u64 + MIB;
        while left > 0 {
            check_interrupt()?;
            let size = (MAX_AGEING_FILE_BYTES >> random.u32(..=10)).min(left as usize);
            fs::write(path(sizes.len()), content.piece(random.u64(..), size))?;
            sizes.push(size);
            left -= size as u64;
        }
    }
    let mut left: usize = sizes.iter().sum();
    while left > 0 {
        check_interrupt()?;
        let file = random.usize(..sizes.len());
        let len = ((4 * KIB as usize) << random.u32(..=8)).min(sizes[file]);
        let offset = random.usize(..sizes[file] / len) * len;
        let piece = content.piece(random.u64(..), len);
        File::options().write(true).open(path(file))?.write_all_at(piece, offset as u64)?;
        left = left.saturating_sub(len);
    }
    used_share(pool)
}

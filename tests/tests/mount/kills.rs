//! `kill -9` of the daemon under load. `CENOTE_KILLS` sets how many.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cenote_tests::rig::{Rig, Shape, noise, wait_until};

/// One kind of work, in numbered steps, in a folder of its own.
struct Job {
    name: &'static str,
    step: fn(&Path, u64) -> io::Result<()>,
    /// Takes the number of steps that returned.
    verify: fn(&Path, u64),
}

const JOBS: [Job; 5] = [
    Job { name: "journal", step: append, verify: verify_journal },
    Job { name: "pages", step: overwrite_page, verify: verify_pages },
    Job { name: "files", step: add_file, verify: verify_files },
    Job {
        name: "data/synced",
        step: |dir, step| checkpoint(dir, step, true),
        verify: verify_checkpoint,
    },
    Job {
        name: "data/unsynced",
        step: |dir, step| checkpoint(dir, step, false),
        verify: |dir, _| verify_checkpoint(dir, 0),
    },
];

const ENTRY_BYTES: usize = 1500;

fn append(dir: &Path, step: u64) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(dir.join("journal"))?;
    file.write_all(&noise(step, ENTRY_BYTES))?;
    file.sync_data()
}

fn verify_journal(dir: &Path, steps: u64) {
    let journal = fs::read(dir.join("journal")).unwrap();
    assert!(journal.len() >= steps as usize * ENTRY_BYTES, "synced entries are lost");
    for (step, entry) in (0..).zip(journal.chunks(ENTRY_BYTES)) {
        assert!(noise(step, ENTRY_BYTES).starts_with(entry), "entry {step} is wrong");
    }
}

const PAGES: u64 = 61;

fn overwrite_page(dir: &Path, step: u64) -> io::Result<()> {
    let mut options = File::options();
    let file =
        options.create(true).write(true).custom_flags(libc::O_DSYNC).open(dir.join("pages"))?;
    file.write_all_at(&noise(step, 4096), step % PAGES * 4096)
}

fn verify_pages(dir: &Path, steps: u64) {
    let pages = fs::read(dir.join("pages")).unwrap();
    for step in steps.saturating_sub(PAGES)..steps {
        let page = &pages[(step % PAGES * 4096) as usize..][..4096];
        let interrupted = step + PAGES == steps && page == noise(steps, 4096);
        assert!(page == noise(step, 4096) || interrupted, "the write of step {step} is lost");
    }
}

fn sample(step: u64) -> Vec<u8> {
    noise(step, (step * 7919 % 150_000) as usize)
}

fn add_file(dir: &Path, step: u64) -> io::Result<()> {
    let mut file = File::create(dir.join(step.to_string()))?;
    file.write_all(&sample(step))?;
    file.sync_all()
}

fn verify_files(dir: &Path, steps: u64) {
    for step in 0..steps {
        assert!(fs::read(dir.join(step.to_string())).unwrap() == sample(step), "file {step}");
    }
}

/// It starts with its own step number.
fn weights(step: u64) -> Vec<u8> {
    [&step.to_le_bytes()[..], &noise(step, (step * 611_953 % 3_000_000) as usize)].concat()
}

fn checkpoint(dir: &Path, step: u64, sync: bool) -> io::Result<()> {
    let mut file = File::create(dir.join("partial"))?;
    weights(step).chunks(200_000).try_for_each(|chunk| file.write_all(chunk))?;
    fs::rename(dir.join("partial"), dir.join("latest"))?;
    if sync { File::open(dir)?.sync_all() } else { Ok(()) }
}

fn verify_checkpoint(dir: &Path, durable_steps: u64) {
    match fs::read(dir.join("latest")) {
        Err(error) => assert_eq!((error.kind(), durable_steps), (ErrorKind::NotFound, 0)),
        Ok(found) => {
            let step = u64::from_le_bytes(*found.first_chunk().expect("the renamed file is empty"));
            assert!(found == weights(step), "the renamed file is torn");
            assert!(step + 1 >= durable_steps, "a synced rename is lost");
        }
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_no_renamed_file_is_torn() {
    let kills = std::env::var("CENOTE_KILLS").map_or(6, |count| count.parse().unwrap());
    let rigs = [Shape::MIRROR, Shape::RAIDZ2].map(|shape| Rig::with_pool(shape, "512M"));
    for rig in &rigs {
        rig.run("create tank/data");
    }
    for (round, rig) in (0..kills).zip(rigs.iter().cycle()) {
        kill_once(rig, round);
    }
    rigs.iter().for_each(Rig::finish);
}

fn kill_once(rig: &Rig, round: u64) {
    let mut random = fastrand::Rng::with_seed(round);
    let dir = |job: &Job| rig.path("tank").join(job.name);
    JOBS.iter().for_each(|job| fs::create_dir(dir(job)).unwrap());
    rig.run("pool sync tank");
    let done = JOBS.map(|_| AtomicU64::new(0));
    let is_killing = &AtomicBool::new(false);
    let snapshot = format!("tank/data@{round}");
    let errors = thread::scope(|scope| {
        let workers = JOBS.iter().zip(&done).map(|(job, done)| {
            scope.spawn(move || {
                let step = |_| {
                    (job.step)(&dir(job), done.load(SeqCst)).map(|()| done.fetch_add(1, SeqCst))
                };
                ((0..).map(step).find_map(Result::err).unwrap(), is_killing.load(SeqCst))
            })
        });
        let workers: Vec<_> = workers.collect();
        let started = || done.iter().all(|done| done.load(SeqCst) > 1);
        wait_until("every job runs", || started() || workers.iter().any(|job| job.is_finished()));
        let taken = rig.output(&format!("snapshot {snapshot}"));
        thread::sleep(Duration::from_millis(random.u64(..700)));
        is_killing.store(true, SeqCst);
        rig.kill_daemon();
        assert!(taken.status.success(), "{taken:?}");
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Vec<_>>()
    });
    for (error, was_killing) in errors {
        // The kernel fails a request with `EIO` if it was copying it to the daemon just then.
        let killed = [libc::ENOTCONN, libc::ECONNABORTED, libc::EIO].map(Some);
        let is_expected = was_killing && killed.contains(&error.raw_os_error());
        assert!(is_expected, "round {round}: a job stopped early: {error}");
    }

    rig.check();
    rig.import();
    rig.run(&format!("mount {snapshot} snapshot"));
    verify_checkpoint(&rig.path("snapshot/unsynced"), 2);
    rig.run(&format!("destroy {snapshot}"));
    for (job, done) in JOBS.iter().zip(done) {
        println!("round {round}: {} did {done:?} steps", job.name);
        (job.verify)(&dir(job), done.into_inner());
        fs::remove_dir_all(dir(job)).unwrap();
    }
}

//! Puts the neighbours of small files that are being read straight into the kernel's page cache,
//! so that reading them takes no request at all.
//!
//! This is only for read-only mounts: elsewhere it could overwrite a page that a program has just
//! changed. It has threads of its own, because storing a page waits for any read of that page.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread;

use cenote_engine::ObjectId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::served::Served;

/// Files with consecutive ids, one bit each.
const NEIGHBOURS: u64 = 64;
/// Only a file that the kernel has looked up can be stored. With fewer, it is not worth a wake-up.
const FEWEST_FILES: u32 = 8;
const MAX_NEIGHBOURHOODS: usize = 1 << 20;
const MAX_WAITING: usize = 4096;
/// One stores while the other reads.
const THREADS: usize = 2;
/// A request for a file that was pushed shows that the kernel had no room to keep it. Each costs
/// this many requests' worth of regret, so that a dataset far larger than memory is read at most
/// a quarter more than it would be without pushing.
const REGRET: u32 = 4 * NEIGHBOURS as u32;
/// Some requests merely cross with their push.
const TOLERATED_REGRET: u32 = 4 * REGRET;

#[derive(Clone, Copy, Default)]
struct Neighbourhood {
    missed: u64,
    /// Those given to a thread, of which some may not be small.
    tried: u64,
    pushed: u64,
    is_waiting: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// Pushing is of no use here, so the engine may prefetch for itself.
    Abstain,
    Wait,
    Push(u64),
}

#[derive(Default)]
struct Policy {
    all: FxHashMap<u64, Neighbourhood>,
    regret: u32,
}

impl Policy {
    /// `known` are the neighbours that the kernel has looked up.
    fn note_miss(&mut self, file: ObjectId, known: u64) -> Verdict {
        if self.all.len() >= MAX_NEIGHBOURHOODS {
            self.all.clear();
        }
        let (near, bit) =
            (self.all.entry(file.0 / NEIGHBOURS).or_default(), 1 << (file.0 % NEIGHBOURS));
        self.regret = self.regret.saturating_sub(1);
        if near.pushed & bit != 0 {
            self.regret = self.regret.saturating_add(REGRET);
        }
        // The kernel has let go of a file that it was given, so a new pass has begun.
        if (near.pushed | near.missed) & bit != 0 {
            *near = Neighbourhood::default();
        }
        let is_second = near.missed != 0;
        near.missed |= bit;
        let wanted = known & !near.missed & !near.tried;
        if near.is_waiting {
            Verdict::Wait
        } else if self.regret > TOLERATED_REGRET || wanted.count_ones() < FEWEST_FILES {
            Verdict::Abstain
        } else if is_second {
            (near.tried, near.is_waiting) = (near.tried | wanted, true);
            Verdict::Push(wanted)
        } else {
            Verdict::Wait
        }
    }

    fn note_pushed(&mut self, group: u64, files: u64) {
        let near = self.all.entry(group).or_default();
        (near.pushed, near.is_waiting) = (near.pushed | files & !near.missed, false);
    }
}

/// A neighbourhood, and the files in it to push.
type Job = (u64, u64);

pub struct Pusher {
    served: Arc<Served>,
    policy: Arc<Mutex<Policy>>,
    /// The threads start with the first job, and end with this.
    jobs: OnceLock<SyncSender<Job>>,
}

impl Pusher {
    pub fn new(served: Arc<Served>) -> Option<Self> {
        served.read_only.then(|| Self { served, policy: Arc::default(), jobs: OnceLock::new() })
    }

    /// Notes that the kernel lacked the start of a file. Says whether it sees to the neighbours.
    pub fn note_miss(&self, file: ObjectId) -> bool {
        let group = file.0 / NEIGHBOURS;
        let known = self.served.lookups.known_from(ObjectId(group * NEIGHBOURS));
        let verdict = self.policy.lock().note_miss(file, known);
        if let Verdict::Push(files) = verdict
            && self.jobs.get_or_init(|| self.start()).try_send((group, files)).is_err()
        {
            self.policy.lock().note_pushed(group, 0);
        }
        verdict != Verdict::Abstain
    }

    fn start(&self) -> SyncSender<Job> {
        let (sender, jobs) = sync_channel(MAX_WAITING);
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..THREADS {
            let (served, policy, jobs) = (self.served.clone(), self.policy.clone(), jobs.clone());
            let started = thread::Builder::new()
                .name("push".to_owned())
                .spawn(move || push(&served, &policy, &jobs));
            if let Err(error) = started {
                tracing::warn!(%error, "cannot start a thread to fill the page cache");
            }
        }
        sender
    }
}

fn push(served: &Served, policy: &Mutex<Policy>, jobs: &Mutex<Receiver<Job>>) {
    let (mut bytes, mut files) = (Vec::new(), Vec::new());
    while let Ok((group, wanted)) = { jobs.lock().recv() } {
        let bits = (0..NEIGHBOURS).filter(|bit| wanted >> bit & 1 == 1);
        let ids: Vec<_> = bits.map(|bit| ObjectId(group * NEIGHBOURS + bit)).collect();
        bytes.clear();
        // Nothing may be held while storing, so the content is copied out first.
        served.in_background(|fs| {
            fs.read_small_files(&ids, |id, content| {
                files.push((id, bytes.len()..bytes.len() + content.len()));
                bytes.extend_from_slice(content);
            })
        });
        let stored =
            files.drain(..).filter(|(id, content)| served.store(*id, &bytes[content.clone()]));
        let pushed = stored.fold(0, |all, (id, _)| all | 1 << (id.0 % NEIGHBOURS));
        policy.lock().note_pushed(group, pushed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashSet, VecDeque};

    use super::*;

    /// Requests and files read for each epoch, with a page cache that keeps its newest files.
    fn epochs(files: u64, room: usize) -> Vec<(u64, u64)> {
        let (mut policy, mut random) = (Policy::default(), fastrand::Rng::with_seed(7));
        let (mut cached, mut ages) = (HashSet::new(), VecDeque::new());
        let mut order: Vec<_> = (0..files).collect();
        let mut epoch = || {
            let (mut requests, mut read) = (0, 0);
            random.shuffle(&mut order);
            for &file in &order {
                if cached.contains(&file) {
                    continue;
                }
                let mut arriving = vec![file];
                if let Verdict::Push(wanted) = policy.note_miss(ObjectId(file), u64::MAX) {
                    let bits = (0..NEIGHBOURS).filter(|bit| wanted >> bit & 1 == 1);
                    arriving.extend(bits.map(|bit| file / NEIGHBOURS * NEIGHBOURS + bit));
                    policy.note_pushed(file / NEIGHBOURS, wanted);
                }
                (requests, read) = (requests + 1, read + arriving.len() as u64);
                ages.extend(arriving.into_iter().filter(|&file| cached.insert(file)));
                ages.drain(..ages.len().saturating_sub(room))
                    .for_each(|old| _ = cached.remove(&old));
            }
            (requests, read)
        };
        (0..4).map(|_| epoch()).collect()
    }

    #[test]
    fn a_dataset_that_fits_takes_two_requests_a_neighbourhood() {
        assert_eq!(epochs(64_000, 64_000), [(2000, 64_000), (0, 0), (0, 0), (0, 0)]);
    }

    #[test]
    fn it_backs_off_from_a_dataset_that_does_not() {
        for room in [2_000, 20_000, 100_000] {
            let read: u64 = epochs(256_000, room).iter().map(|epoch| epoch.1).sum();
            assert!(read < 4 * 256_000 * 14 / 10, "{read} with room for {room}");
        }
    }
}

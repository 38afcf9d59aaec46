//! A seeded scheduler over real threads.
//!
//! One thread holds the turn. Every allocation and free is a point where the seed may pass the
//! turn on, which puts such points inside and between nearly all of the engine's critical
//! sections with no change to the engine. Many races need one thread to stall while others do
//! much, so each schedule has a laggard, which sits out many turns whenever it is interrupted.
//!
//! When the holder goes to sleep on a lock, the watching thread passes the turn for it. A woken
//! thread runs beside the holder until its next point, so a seed replays a schedule closely, but
//! not always exactly.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use fastrand::Rng;

use crate::heap;

pub type Task = Box<dyn FnOnce() + Send>;

const HANG: Duration = Duration::from_secs(120);
const WATCH_INTERVAL: Duration = Duration::from_micros(100);

thread_local! {
    static SEAT: OnceCell<(Arc<Scheduler>, usize)> = const { OnceCell::new() };
}

/// Its locks are `std`'s, which unlike `parking_lot`'s can be taken from inside `parking_lot`.
struct Scheduler {
    state: Mutex<State>,
    turn_changed: Condvar,
}

struct State {
    random: Rng,
    /// The turn passes at one point in this many.
    stride: u32,
    turn: usize,
    threads: Vec<Thread>,
    preemptions: u64,
    laggard: usize,
    /// The count of preemptions until which the laggard runs only if no other thread can.
    benched_until: u64,
}

#[derive(Clone, PartialEq)]
enum Thread {
    Starting,
    AwaitingTurn,
    /// Running, or asleep in the code under test. Holds its `stat` file in `/proc`.
    Away(Arc<PathBuf>),
    Finished,
}

/// Runs `tasks` to their ends, and returns how often one was interrupted for another.
pub fn explore(seed: u64, tasks: Vec<Task>) -> u64 {
    let mut random = Rng::with_seed(seed);
    let state = State {
        stride: 8 << random.u8(..10),
        laggard: random.usize(..tasks.len()),
        random,
        turn: usize::MAX,
        threads: vec![Thread::Starting; tasks.len()],
        preemptions: 0,
        benched_until: 0,
    };
    let scheduler = Arc::new(Scheduler { state: Mutex::new(state), turn_changed: Condvar::new() });
    let start = |(seat, task)| {
        let scheduler = scheduler.clone();
        thread::spawn(move || scheduler.run(seat, task))
    };
    let threads: Vec<_> = tasks.into_iter().enumerate().map(start).collect();
    scheduler.watch(seed);
    for thread in threads {
        thread.join().unwrap_or_else(|_| panic!("a task failed in schedule {seed}"));
    }
    scheduler.lock().preemptions
}

fn point(stride: Option<u32>) {
    SEAT.with(|cell| cell.get().map(|(scheduler, seat)| scheduler.point(*seat, stride)));
}

/// A point where the turn passes far more often, for where a real thread would wait: at I/O.
pub fn likely_point() {
    heap::unhooked(|| point(Some(4)));
}

impl Scheduler {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(self: Arc<Self>, seat: usize, task: Task) {
        let own = fs::read_link("/proc/thread-self").expect("/proc is mounted");
        let away = Thread::Away(Arc::new(Path::new("/proc").join(own).join("stat")));
        SEAT.with(|cell| _ = cell.set((self.clone(), seat)));
        self.await_turn(self.lock(), seat, away);
        heap::set_hook(Some(|| point(None)));
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(task));
        heap::set_hook(None);
        let mut state = self.lock();
        state.threads[seat] = Thread::Finished;
        if state.turn == seat {
            self.pass_turn(&mut state);
        }
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
    }

    fn point(&self, seat: usize, stride: Option<u32>) {
        let mut state = self.lock();
        let stride = stride.unwrap_or(state.stride);
        if state.turn == seat && state.random.u32(..stride) == 0 {
            if seat == state.laggard {
                state.benched_until = state.preemptions + (4 << state.random.u8(..8));
            }
            state.preemptions += u64::from(self.pass_turn(&mut state));
        }
        if state.turn != seat {
            let away = state.threads[seat].clone();
            self.await_turn(state, seat, away);
        }
    }

    fn await_turn(&self, mut state: MutexGuard<'_, State>, seat: usize, away: Thread) {
        state.threads[seat] = Thread::AwaitingTurn;
        let waited = self.turn_changed.wait_while(state, |state| state.turn != seat);
        waited.unwrap_or_else(PoisonError::into_inner).threads[seat] = away;
    }

    /// Returns false if no thread wants the turn.
    fn pass_turn(&self, state: &mut State) -> bool {
        let seats = 0..state.threads.len();
        let mut ready: Vec<_> =
            seats.filter(|&it| state.threads[it] == Thread::AwaitingTurn).collect();
        if ready.len() > 1 && state.preemptions < state.benched_until {
            ready.retain(|&seat| seat != state.laggard);
        }
        let Some(next) = state.random.choice(ready) else { return false };
        state.turn = next;
        self.turn_changed.notify_all();
        true
    }

    fn watch(&self, seed: u64) {
        let started = Instant::now();
        while self.lock().threads.iter().any(|thread| *thread != Thread::Finished) {
            assert!(started.elapsed() < HANG, "schedule {seed} hangs");
            thread::sleep(WATCH_INTERVAL);
            let (turn, holder) = {
                let state = self.lock();
                (state.turn, state.threads.get(state.turn).cloned())
            };
            let stuck = match holder {
                Some(Thread::Away(stat)) => is_asleep(&stat),
                Some(Thread::Starting | Thread::AwaitingTurn) => false,
                Some(Thread::Finished) | None => true,
            };
            let mut state = self.lock();
            if stuck && state.turn == turn && !state.threads.contains(&Thread::Starting) {
                self.pass_turn(&mut state);
            }
        }
    }
}

fn is_asleep(stat: &Path) -> bool {
    let text = fs::read_to_string(stat).unwrap_or_default();
    text.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
}

#[test]
fn finds_an_update_lost_between_two_critical_sections() {
    let total = |seed, in_one_section: bool| {
        let counter = Arc::new(parking_lot::Mutex::new(0));
        let task = |_| -> Task {
            let counter = counter.clone();
            Box::new(move || {
                let mut guard = counter.lock();
                let seen = *guard;
                let work = || drop(std::hint::black_box(Box::new(seen)));
                match in_one_section {
                    true => work(),
                    false => parking_lot::MutexGuard::unlocked(&mut guard, work),
                }
                *guard = seen + 1;
            })
        };
        explore(seed, (0..3).map(task).collect());
        *counter.lock()
    };
    assert!((0..100).any(|seed| total(seed, false) < 3));
    assert!((0..100).all(|seed| total(seed, true) == 3));
}

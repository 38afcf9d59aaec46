//! Decides which of a mount's threads wait for the next request.
//!
//! For each request the kernel wakes the thread that has waited longest, usually on another core,
//! and that costs several times what a request served from memory does. So during a run of quick
//! requests at most one thread for each core stays awake, and looks for the next request for a
//! moment before it sleeps. The others rest here, where the kernel cannot see them, until slow
//! requests or a backlog call them back.
//!
//! One resting thread keeps watch. If a tick passes with no request begun, because the mount is
//! idle or its threads are stuck, it sends everyone back; so an idle mount has no timer running.

use std::mem::take;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A call that took longer has waited for a device or moved a lot of data.
pub const QUICK: Duration = Duration::from_micros(40);
/// Slowness rises while more than one request in this many is slow. Past its threshold, which a
/// few page faults do not reach, nobody rests.
const SLOW_WEIGHT: u32 = 4;
const SLOW_THRESHOLD: u32 = 32;
const MAX_SLOWNESS: u32 = 2 * SLOW_THRESHOLD;
const LOOK_OUT: Duration = Duration::from_micros(200);
/// More threads looking out would only burn cores.
const MAX_LISTENERS: usize = 2;
/// A request waits at most two of these for a resting thread. It outlasts a time slice, so that a
/// thread which has merely been preempted is not taken for stuck.
const TICK: Duration = Duration::from_millis(5);
/// Looks that found nothing in time add up, the more the longer they took; at this, looking pauses.
const PATIENCE: u32 = 32;
/// A thread's post on a core lapses after this many requests.
const POST_REQUESTS: u64 = 16;
/// The pause grows by a quarter for as long as looking loses more time than it saves.
const PAUSES: RangeInclusive<Duration> = Duration::from_millis(20)..=Duration::from_millis(640);
/// About what a look that finds a request saves.
const WAKE_UP: Duration = Duration::from_micros(35);
/// A yield that took longer has let another program run on this core.
const SWITCH: Duration = Duration::from_micros(2);
/// How long a request is left for the thread on its caller's core.
const COURTESY: Duration = Duration::from_micros(40);
const MAX_SHARING: u32 = 8;

pub struct Crew {
    /// Only ever polled.
    connection: OwnedFd,
    cores: usize,
    state: Mutex<State>,
    recalled: Condvar,
    /// A thread has seen a request, and is about to read it.
    is_claimed: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Threads that are neither serving nor resting.
    listeners: usize,
    /// Threads serving a request that began in this tick. The rest of them may be stuck.
    active: usize,
    resting: usize,
    /// Resting threads that are to go back, and are already counted as listeners.
    recalls: usize,
    has_watch: bool,
    ticks: u64,
    begun: u64,
    slowness: u32,
    /// Rises when a caller runs on a thread's core, and falls when nobody takes a request that was
    /// left for another. With cores to spare it is mostly zero.
    sharing: u32,
    vain_looks: u32,
    paused_until: Option<Instant>,
    pause: Duration,
    /// By the looks since the last pause.
    saved: Duration,
    lost: Duration,
    /// For each core, the thread that last looked out there, and at which request.
    posts: FxHashMap<usize, (ThreadId, u64)>,
}

/// One request. Dropping it, after the reply, is when the thread rests or looks out.
pub struct Shift<'a> {
    crew: &'a Crew,
    tick: u64,
}

impl Crew {
    pub fn new(connection: OwnedFd, threads: usize, cores: usize) -> Self {
        let state = Mutex::new(State { listeners: threads, ..State::default() });
        Self { connection, cores, state, recalled: Condvar::new(), is_claimed: false.into() }
    }

    pub fn begin(&self) -> Shift<'_> {
        self.is_claimed.store(false, Release);
        let mut state = self.state.lock();
        state.listeners -= 1;
        state.active += 1;
        state.begun += 1;
        state.slowness = state.slowness.saturating_sub(1);
        Shift { crew: self, tick: state.ticks }
    }

    pub fn note_slow(&self) {
        let mut state = self.state.lock();
        state.slowness = (state.slowness + SLOW_WEIGHT).min(MAX_SLOWNESS);
        if state.slowness > SLOW_THRESHOLD {
            self.recall(&mut state, 1);
        }
    }

    /// Keeps this thread's core at work while it waits.
    pub fn call_relief(&self) {
        self.recall(&mut self.state.lock(), 1);
    }

    pub fn is_connected(&self) -> bool {
        let mut polled = [PollFd::new(&self.connection, PollFlags::empty())];
        let answered = poll(&mut polled, Some(&Timespec::default())).is_ok();
        !(answered && polled[0].revents().contains(PollFlags::ERR))
    }

    fn has_request(&self) -> bool {
        let mut polled = [PollFd::new(&self.connection, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())) != Ok(0)
    }

    fn recall(&self, state: &mut State, most: usize) {
        for _ in 0..most.min(state.resting) {
            state.resting -= 1;
            state.recalls += 1;
            state.listeners += 1;
            self.recalled.notify_one();
        }
    }

    fn rest(&self, state: &mut MutexGuard<'_, State>) {
        state.resting += 1;
        while state.recalls == 0 {
            if state.has_watch {
                self.recalled.wait(state);
                continue;
            }
            let begun = state.begun;
            state.has_watch = true;
            if self.recalled.wait_for(state, TICK).timed_out() {
                (state.ticks, state.active) = (state.ticks + 1, 0);
                if state.begun == begun {
                    self.recall(state, usize::MAX);
                }
            }
            state.has_watch = false;
        }
        state.recalls -= 1;
        if !state.has_watch && state.resting > 0 {
            self.recalled.notify_one();
        }
    }

    /// Only one thread at a time goes for a request, or the other would fall asleep in `read`.
    /// `None` if it is another's turn.
    fn claim_request(&self) -> Option<bool> {
        self.is_claimed.compare_exchange(false, true, Acquire, Relaxed).ok()?;
        let has_request = self.has_request();
        self.is_claimed.store(has_request, Release);
        Some(has_request)
    }

    /// A reply to a caller on another core costs an interrupt. A request is likely to be from this
    /// core if some program has just run here. While callers `share_cores` with the crew, any other
    /// is taken only once it has waited. Returns the evidence for or against their doing so.
    fn await_own_request(&self, began: Instant, share_cores: bool) -> i32 {
        let (mut now, mut is_own, mut next_look, mut seen) = (began, true, began, None);
        let mut evidence = 0;
        while now - began < LOOK_OUT {
            thread::yield_now();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before > SWITCH {
                (is_own, evidence) = (true, 1);
            }
            if !is_own && now >= next_look {
                let waiting = self.has_request().then(|| self.state.lock().begun);
                if waiting.is_some() && waiting == seen {
                    (is_own, evidence) = (true, -1);
                }
                (seen, next_look) = (waiting, now + COURTESY);
            }
            match is_own.then(|| self.claim_request()) {
                Some(Some(true)) => break,
                Some(Some(false)) => is_own = !share_cores,
                _ => {}
            }
            now = Instant::now();
        }
        evidence
    }

    /// Yielding lets the caller run, if it waits for this core. It also lets a busy program run
    /// for a whole time slice, while a sleeping thread would be woken at once; hence the pause.
    fn look_out(&self, state: &mut MutexGuard<'_, State>) {
        let began = Instant::now();
        if state.paused_until.is_some_and(|until| began < until) {
            return;
        }
        let share_cores = state.sharing > 0;
        let evidence = MutexGuard::unlocked(state, || self.await_own_request(began, share_cores));
        state.sharing = state.sharing.saturating_add_signed(evidence).min(MAX_SHARING);
        let spent = began.elapsed();
        if spent < LOOK_OUT {
            state.saved += WAKE_UP;
        } else {
            state.lost += spent;
        }
        state.vain_looks = match spent {
            spent if spent < LOOK_OUT => state.vain_looks.saturating_sub(1),
            spent if spent < TICK => state.vain_looks + 2,
            _ => state.vain_looks + PATIENCE / 2,
        };
        if state.vain_looks >= PATIENCE {
            let has_paid = take(&mut state.saved) > take(&mut state.lost);
            let pause = if has_paid { Duration::ZERO } else { state.pause * 5 / 4 };
            state.pause = pause.clamp(*PAUSES.start(), *PAUSES.end());
            (state.vain_looks, state.paused_until) = (0, Some(began + spent + state.pause));
        }
    }
}

/// Leaves a core that another thread looks out on. A reply to a caller on the same core needs no
/// interrupt, and the scheduler does not part two threads that keep yielding to each other.
fn spread_out(state: &mut MutexGuard<'_, State>) {
    let (me, core, now) = (thread::current().id(), sched_getcpu(), state.begun);
    let (holder, since) = *state.posts.entry(core).or_insert((me, now));
    if holder == me || now - since > POST_REQUESTS {
        state.posts.insert(core, (me, now));
    } else if now.is_multiple_of(POST_REQUESTS / 2) {
        // Only a hint, so a refusal changes nothing.
        let _ = MutexGuard::unlocked(state, || {
            let allowed = sched_getaffinity(None)?;
            let mut elsewhere = allowed;
            elsewhere.unset(core);
            sched_setaffinity(None, &elsewhere)?;
            sched_setaffinity(None, &allowed)
        });
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        let (crew, mut state) = (self.crew, self.crew.state.lock());
        state.active -= usize::from(state.ticks == self.tick);
        let (others, is_quick) = (state.listeners + state.active, state.slowness <= SLOW_THRESHOLD);
        if is_quick && (others >= crew.cores || state.listeners >= MAX_LISTENERS) {
            return crew.rest(&mut state);
        }
        let has_spare_core = others + 1 < crew.cores && state.resting > 0;
        if has_spare_core && state.listeners == 0 && crew.has_request() {
            crew.recall(&mut state, 1);
        }
        state.listeners += 1;
        if is_quick && others + 1 == crew.cores {
            spread_out(&mut state);
        }
        if is_quick {
            crew.look_out(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Every thread that can rest does, while one stays in its request until they are all back.
    #[test]
    fn resting_threads_return_when_the_others_are_stuck() {
        const THREADS: usize = 6;
        let (connection, _writer) = std::io::pipe().unwrap();
        let (crew, all_back) = (Crew::new(connection.into(), THREADS, 1), Barrier::new(THREADS));
        let stuck = crew.begin();
        thread::scope(|scope| {
            for _ in 1..THREADS {
                scope.spawn(|| {
                    (0..20).for_each(|_| drop(crew.begin()));
                    all_back.wait();
                });
            }
            all_back.wait();
        });
        let state = crew.state.lock();
        assert!(state.ticks > 0, "nobody rested");
        assert_eq!((state.listeners, state.resting, state.recalls), (THREADS - 1, 0, 0));
        drop(state);
        drop(stuck);
    }
}

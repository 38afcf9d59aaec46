//! Caps the threads that one kind of slow request may occupy, so that others always find one.

use std::collections::VecDeque;

use parking_lot::Mutex;

pub struct Lane<Job> {
    state: Mutex<State<Job>>,
}

struct State<Job> {
    free_places: usize,
    /// Empty unless every place is taken. Each job has a caller waiting in the kernel.
    waiting: VecDeque<Job>,
}

impl<Job> Lane<Job> {
    pub fn new(places: usize) -> Self {
        Self { state: Mutex::new(State { free_places: places, waiting: VecDeque::new() }) }
    }

    /// Serves `job` on this thread, and then whatever queued up meanwhile. If the lane is full, it
    /// leaves the job to a thread that is in it, and returns at once.
    pub fn run(&self, mut job: Job, serve: impl Fn(Job)) {
        {
            let mut state = self.state.lock();
            if state.free_places == 0 {
                return state.waiting.push_back(job);
            }
            state.free_places -= 1;
        }
        loop {
            serve(job);
            let mut state = self.state.lock();
            let Some(next) = state.waiting.pop_front() else {
                state.free_places += 1;
                return;
            };
            job = next;
        }
    }

    /// For a thread in the lane that can serve the whole queue at once.
    pub fn take_waiting(&self) -> VecDeque<Job> {
        std::mem::take(&mut self.state.lock().waiting)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_full_lane_leaves_jobs_to_the_thread_inside() {
        let (lane, served) = (Lane::new(1), RefCell::new(Vec::new()));
        lane.run(1, |job| {
            if job == 1 {
                lane.run(2, |_| panic!("the lane is full"));
                lane.run(3, |_| panic!("the lane is full"));
            }
            served.borrow_mut().push(job);
        });
        lane.run(4, |job| served.borrow_mut().push(job));
        assert_eq!(*served.borrow(), [1, 2, 3, 4]);
    }
}

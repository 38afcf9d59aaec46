//! Lets the [`Worker::Verify`] threads share a scrub's reading and hashing. The thread that asks
//! works too, so none is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cenote_pool::{Suspects, Verification};

use crate::shared::Shared;
use crate::signals::Worker;

impl Shared {
    /// Returns what is lost.
    pub(super) fn verify_together(
        &self,
        verification: Verification,
        suspects: Arc<Suspects>,
        has_help: bool,
    ) -> Vec<usize> {
        let crew = &self.jobs.crew;
        let helpers = Worker::ALL.iter().filter(|&&worker| has_help && worker == Worker::Verify);
        let helpers = helpers.count().min(verification.parts().saturating_sub(1));
        *crew.task.write() = Some((verification, suspects));
        crew.openings.store(helpers, SeqCst);
        (0..helpers).for_each(|_| self.signals.wake(Worker::Verify));
        self.help_verify();
        crew.openings.store(0, SeqCst);
        crew.task.write().take().map_or_else(Vec::new, |(done, _)| done.into_lost())
    }

    pub fn take_opening(&self) -> bool {
        self.jobs.crew.openings.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
    }

    pub fn help_verify(&self) {
        if let Some((verification, suspects)) = &*self.jobs.crew.task.read() {
            self.pool.work_on(verification, suspects);
        }
    }
}

//! Changes to the pool's devices, and the jobs that follow from them.

use cenote_pool::io::DeviceSlot;
use cenote_pool::{Change, Error as PoolError, Evacuation, Goal, Margins, Measures, Order};

use crate::budget::{Budget, Claim};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::job_state::Mover;
use crate::report::{JobKind, JobState};
use crate::shared::Shared;
use crate::signals::Worker;

impl Shared {
    /// A job must leave room for what has been promised, and at its end for the whole reserve and
    /// the datasets' reservations too.
    fn margins(&self) -> impl Fn(Measures) -> Margins {
        let unspent = self.catalogue.read().usage().unspent_bytes();
        move |measures| {
            let (budget, promised) =
                (Budget::new(measures, &self.env.limits), self.meters.reserved.bytes());
            Margins {
                during_bytes: promised + budget.kept_bytes(Claim::Freeing),
                after_bytes: promised + budget.kept_bytes(Claim::Ordinary) + unspent,
            }
        }
    }

    fn rehearse(&self, order: Order<'_>) -> Result<Measures> {
        self.if_it_fits(|| self.pool.rehearse(order, &*self.env.entropy, self.margins()))
    }

    /// Makes a change and commits it, together with what `on_made` notes.
    pub fn reconfigure(
        &self,
        mover: &mut Mover,
        order: Order<'_>,
        on_made: impl FnOnce(&mut Mover),
    ) -> Result<()> {
        mover.abandon();
        let (old, new) = (self.pool.measures(), self.rehearse(order)?);
        let mut turn = self.take_turn()?;
        // Rows may get wider, and metadata a second copy. Promises that did not allow for that are
        // kept under the old layout, by this commit.
        self.set_budget(Measures {
            capacity_bytes: old.capacity_bytes,
            row_bytes: old.row_bytes.max(new.row_bytes),
            metadata_copies: old.metadata_copies.max(new.metadata_copies),
        });
        self.commit(&mut turn)?;
        let departed = self.pool.change(order, &*self.env.entropy, self.margins());
        self.set_budget(self.pool.measures());
        let departed = departed?;
        on_made(mover);
        (0..=u8::from(departed.has_left())).try_for_each(|_| self.commit(&mut turn))?;
        drop(turn);
        self.pool.dismiss(departed);
        Ok(())
    }

    fn change_devices(&self, change: &Change) -> Result<()> {
        let (mut scrub, mut mover) = (self.jobs.scrub.lock(), self.jobs.mover.lock());
        self.require_no_rebalance(change)?;
        let was_settled = self.pool.evacuation().is_none();
        self.reconfigure(&mut mover, Order::Change(change), |mover| {
            let is_blocked =
                self.open_job(JobKind::Scrub).is_some_and(|job| !job.state.is_under_way());
            if self.pool.needs_new_walk() {
                self.begin_walk(&mut scrub, JobKind::Resilver);
            } else if is_blocked && self.pool.stale_since().is_none() {
                self.set_job_state(JobKind::Resilver, JobState::Cancelled);
            }
            if was_settled {
                self.begin_evacuation();
            }
            self.unblock_move(mover);
        })?;
        self.pool.attach_tier();
        self.signals.wake(Worker::Cache);
        self.signals.want_maintenance();
        Ok(())
    }

    fn require_no_rebalance(&self, change: &Change) -> Result<()> {
        let may_move = matches!(
            change,
            Change::Attach { .. }
                | Change::Remove(_)
                | Change::RemoveGroup(_)
                | Change::Reshape { .. }
        );
        if may_move
            && self.open_job(JobKind::Rebalance).is_some_and(|job| job.kind == JobKind::Rebalance)
        {
            return Err(Error::rejected("a rebalance is in progress; wait for it, or cancel it"));
        }
        Ok(())
    }

    /// Starts the job that the members and layouts call for, if any.
    pub(super) fn begin_evacuation(&self) {
        let kind = match self.pool.evacuation() {
            Some(Evacuation::Removal) => JobKind::Remove,
            Some(Evacuation::Reshape) => JobKind::Reshape,
            None => return,
        };
        self.begin_job(kind, self.pool.bytes_to_move(Goal::Evacuate), |_| {});
    }

    pub(super) fn use_spare(&self) -> Result<()> {
        match self.pool.wanted_replacement().map(|change| self.change_devices(&change)) {
            // Someone has changed the devices in the meantime.
            Some(Err(Error::Pool(PoolError::BadSpec(_)))) | None => Ok(()),
            Some(outcome) => outcome,
        }
    }
}

impl Engine {
    /// Makes every check of a change, and writes nothing to its devices.
    pub fn rehearse(&self, change: &Change) -> Result<()> {
        self.shared.require_no_rebalance(change)?;
        self.shared.rehearse(Order::Change(change)).map(drop)
    }

    /// Returns once the change is committed. Resilvering and moving go on in the background.
    pub fn change_devices(&self, change: &Change) -> Result<()> {
        self.shared.change_devices(change)
    }

    /// Closes a slot, unless a member has it.
    pub fn release_device(&self, device: DeviceSlot) {
        self.shared.pool.release_device(device);
    }

    /// Zeroes the error counts of one member or all, takes back those that are faulted, and lets
    /// blocked jobs try again.
    pub fn clear(&self, member: Option<u64>) -> Result<()> {
        let shared = &self.shared;
        shared.pool.require_writable()?;
        let faulted = shared.pool.clear_errors(member).into_iter();
        let outcomes =
            faulted.map(|device| shared.change_devices(&Change::Online { device, expand: false }));
        let outcomes: Vec<_> = outcomes.collect();
        let (mut scrub, mut mover) = (shared.jobs.scrub.lock(), shared.jobs.mover.lock());
        if shared.open_job(JobKind::Scrub).is_some_and(|job| !job.state.is_under_way()) {
            shared.begin_walk(&mut scrub, JobKind::Resilver);
        }
        shared.unblock_move(&mut mover);
        outcomes.into_iter().collect()
    }
}

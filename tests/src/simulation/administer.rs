//! Commands and receives, each made on the engine and the model and then compared by listing.

use cenote_engine::{DatasetInfo, Error, ReceiveOptions, Result, Timestamp};

use super::observe::{self, read_rows};
use super::plan::Plan;
use super::twin::Twin;
use crate::model::{Command, Model, Parcel, filesystem_of};

/// An answer about the datasets, and not about the devices or the stream.
fn is_refusal<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| !matches!(error, Error::Pool(_) | Error::BadStream(_)))
}

impl Twin {
    /// The model does not know them. While there is one, it may stand in the way of anything.
    pub fn saved_receives(&self) -> Vec<DatasetInfo> {
        self.engine.datasets().into_iter().filter(|info| info.resume_token.is_some()).collect()
    }

    /// Closes the datasets that `next` no longer has, or is about to lose.
    pub fn close_all_but(&mut self, next: &Model) {
        let kept = next.datasets.iter().filter(|(name, _)| !next.is_ripe(name));
        let kept = Vec::from_iter(kept.map(|(_, dataset)| dataset.serial));
        self.handles.retain(|serial, _| kept.contains(serial));
    }

    fn close(&mut self, name: &str) {
        self.model.datasets.get(name).and_then(|dataset| self.handles.remove(&dataset.serial));
    }

    /// Goes on with the last of `outcomes` that the engine's listing agrees with.
    pub fn settle(&mut self, outcomes: Vec<Model>) {
        let (listing, mut reasons) = (read_rows(&self.engine), Vec::new());
        let mut outcomes = outcomes.into_iter().rev();
        let found = outcomes
            .find_map(|model| model.listed_as(&listing).map_err(|why| reasons.push(why)).ok());
        self.model = found.unwrap_or_else(|| panic!("{}", reasons.join("\nor else, ")));
    }

    /// Returns false if the pool had no room.
    pub fn command(&mut self, command: &Command, now: Timestamp) -> bool {
        let (mut refusals, mut next) = (self.model.refusals(command), self.model.clone());
        if refusals.is_empty() {
            next.apply(command, now);
            self.close_all_but(&next);
            if let Command::Rollback { snapshot, .. } = command {
                self.close(filesystem_of(snapshot));
            }
        } else {
            refusals.push(Error::Busy);
        }
        let has_saved = !self.saved_receives().is_empty();
        let forecast = self.forecast(command, &next).filter(|_| !has_saved);
        let result = observe::command(&self.engine, command);
        let lacks_room = self.lacks_room(&result, None);
        assert!(!(lacks_room && command.gives_space()), "{command:?} found no space");
        let is_excused = lacks_room || (has_saved && is_refusal(&result));
        let succeeded = !is_excused && self.judge(command, &refusals, result).is_some();
        if self.disks.is_stopped() {
            self.alternatives.push(next);
        } else if succeeded {
            assert!(forecast.is_none_or(|left| left == self.stored_bytes()), "a wrong forecast");
            self.settle(vec![next]);
        } else {
            self.settle(vec![self.model.clone()]);
        }
        !lacks_room
    }

    fn stored_bytes(&self) -> u64 {
        self.engine.dataset(Plan::POOL).expect("the root dataset").stored_used_bytes
    }

    /// What a dry run says will be left after a destroy, if nothing else is about to change.
    fn forecast(&self, command: &Command, next: &Model) -> Option<u64> {
        let Command::Destroy(names) = command else { return None };
        let only_named = !next.names().any(|name| next.is_ripe(name));
        (only_named && self.model.is_committed()).then(|| self.engine.commit().ok())??;
        // Orphans that waited for room are deleted as soon as there is some.
        let has_waiting = self.model.datasets.values().any(|dataset| {
            let files = self.handles.get(&dataset.serial).map(|files| files.usage().files);
            files.is_some_and(|files| files != dataset.tree().nodes.len() as u64)
        });
        (!has_waiting).then_some(())?;
        Some(self.stored_bytes() - self.engine.would_free(names).ok()?)
    }

    /// Says whether all of the stream was received.
    pub fn receive(
        &mut self,
        target: &str,
        options: &ReceiveOptions,
        mut stream: &[u8],
        parcels: &[Parcel],
        is_spoiled: bool,
    ) -> bool {
        let prospect = self.model.prospect(parcels, options);
        prospect.stages.iter().for_each(|stage| self.close_all_but(stage));
        parcels.iter().for_each(|parcel| self.close(filesystem_of(&parcel.name)));
        let may_be_refused = prospect.may_be_refused || !self.saved_receives().is_empty();
        let result = self.engine.receive(target, options, &mut stream, &mut ());

        let whole = prospect.stages.last().filter(|_| prospect.may_succeed && !is_spoiled).cloned();
        let mut partial = vec![self.model.clone()];
        partial.extend(
            prospect.stages.into_iter().take(parcels.len() - 1).filter(|_| options.resumable),
        );
        let is_excused = self.lacks_room(&result, None)
            || (may_be_refused && is_refusal(&result))
            || (is_spoiled && matches!(result, Err(Error::BadStream(_))));
        let succeeded = !is_excused && self.expect("receive", result).is_some();
        if self.disks.is_stopped() {
            self.alternatives.extend(partial.into_iter().chain(whole));
        } else if succeeded {
            self.settle(vec![whole.expect("a stream was received that had to be refused")]);
        } else {
            self.settle(partial);
        }
        succeeded
    }
}

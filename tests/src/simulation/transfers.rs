//! Sends snapshots to other names in the same pool: whole, cut, damaged and resumed.

use cenote_engine::format::stream::{Header, decode_token};
use cenote_engine::{DatasetInfo, Engine, Error, ReceiveOptions, SendOptions, Sender};

use super::choose_command::LIMITS;
use super::run::Run;
use crate::model::{Command, Origin, Parcel, filesystem_of};

#[derive(Debug)]
struct Transfer {
    snapshot: String,
    options: SendOptions,
    target: String,
}

impl Run {
    pub(super) fn transfer(&mut self) {
        let saved = self.generator.pick(self.twin.saved_receives());
        match saved.filter(|_| !self.generator.one_in(3)) {
            Some(saved) if self.generator.one_in(4) => self.abort_receive(&saved.name),
            Some(saved) => self.resume(saved),
            None if self.generator.is_crowded(&self.twin.model) && self.generator.random.bool() => {
                let command = self.generator.destruction(&self.twin.model);
                self.command(&command);
            }
            None => {
                let (transfer, preparation) = self.choose_transfer();
                preparation.iter().for_each(|command| _ = self.command(command));
                if self.is_running() {
                    self.send(&transfer);
                }
            }
        }
    }

    /// With the command that takes its snapshot, if that is a new one.
    fn choose_transfer(&mut self) -> (Transfer, Option<Command>) {
        let (model, generator) = (&self.twin.model, &mut self.generator);
        let [intermediates, recursive, properties, compressed] =
            [2, 3, 3, 2].map(|odds| generator.one_in(odds));
        let guid = |name| model.mark(name).map(|mark| mark.guid);
        let copies = model.names().flat_map(|from| {
            let copies = model.datasets.keys().filter(move |copy| guid(copy) == guid(from));
            let elsewhere = copies.filter(|copy| filesystem_of(copy) != filesystem_of(from));
            elsewhere.map(move |copy| (from, copy))
        });
        let (source, from, mut target) =
            match generator.pick(copies).filter(|_| !generator.one_in(4)) {
                Some((from, copy)) => {
                    (filesystem_of(from).into(), Some(from.clone()), filesystem_of(copy).into())
                }
                None => {
                    let source = generator.dataset(model, 0);
                    let from = match generator.random.u8(..12) {
                        0 => Some(generator.mark(model)),
                        1..6 => model.origin(&source).cloned(),
                        _ => None,
                    };
                    (source, from, generator.new_name(model))
                }
            };
        if generator.one_in(10) {
            target = generator.dataset(model, 0);
        }
        let options = SendOptions { from, intermediates, recursive, properties, compressed };
        let snapshots = model.datasets.keys().filter(|name| {
            let is_near = filesystem_of(name) == source || (options.from.is_some() && !recursive);
            is_near && model.snapshots_to_send(name, &options).is_some_and(|sent| sent.1)
        });
        let (snapshot, preparation) =
            match generator.pick(snapshots).filter(|_| generator.random.bool()) {
                Some(snapshot) => (snapshot.clone(), None),
                None if generator.one_in(10) => (generator.snapshot(model), None),
                None => {
                    let label = generator.label();
                    let command = generator.snapshots(model, &source, label, recursive);
                    (format!("{source}@{label}"), Some(command))
                }
            };
        (Transfer { snapshot, options, target }, preparation)
    }

    fn send(&mut self, transfer: &Transfer) {
        self.trace(transfer);
        let (Transfer { snapshot, options, target }, twin) = (transfer, &self.twin);
        let expected = twin.model.snapshots_to_send(snapshot, options);
        let sender = twin.engine.send(snapshot, options);
        if matches!((&expected, &sender), (Some((_, false)), Err(Error::Rejected(_)))) {
            return;
        }
        let refusals = if expected.is_some() {
            &[][..]
        } else {
            &[Error::NoDataset, Error::Rejected(String::new())]
        };
        let Some(sender) = twin.judge(transfer, refusals, sender) else {
            return;
        };
        let Some(parts) = twin.expect("parts", sender.parts()) else { return };
        let (expected, _) = expected.unwrap_or_default();
        let mut sent = Vec::from_iter(parts.iter().map(|part| part.snapshot.clone()));
        sent.retain(|name| {
            expected.contains(name) || filesystem_of(name) == filesystem_of(snapshot)
        });
        assert!(
            sent.len() == expected.len() && parts[0].from == options.from,
            "{parts:?}, not {expected:?}"
        );
        let parcels = twin.model.parcels(&parts, options, target);
        if self.deliver(sender, &parcels, target) {
            let from = options.from.as_deref();
            let kinds = [
                (from.is_none(), "full streams received"),
                (from.is_some_and(|from| from.contains('@')), "increments received"),
                (from.is_some_and(|from| from.contains('#')), "increments from bookmarks received"),
                (!options.recursive && parts.len() > 1, "series of increments received"),
                (
                    parcels.iter().any(|at| filesystem_of(&at.name) != target),
                    "trees of filesystems received",
                ),
                (parcels.iter().any(|at| matches!(at.origin, Origin::Newest)), "clones received"),
            ];
            kinds.into_iter().filter(|kind| kind.0).for_each(|kind| self.reach(kind.1));
        }
    }

    fn resume(&mut self, saved: DatasetInfo) {
        self.trace(("resume", &saved.name));
        let token = saved.resume_token.expect("a saved receive has a token");
        let sender = match self.twin.engine.resume_send(&token) {
            // Its snapshots may be gone.
            Err(Error::Rejected(_)) => return self.abort_receive(&saved.name),
            sender => self.twin.expect("resume_send", sender),
        };
        let Some(sender) = sender else { return };
        let Some(parts) = self.twin.expect("parts", sender.parts()) else { return };
        let properties =
            decode_token(&token).is_some_and(|at| at.flags & Header::WITH_PROPERTIES != 0);
        let options = SendOptions { properties, ..SendOptions::default() };
        let mut parcels = self.twin.model.parcels(&parts, &options, &saved.name);
        parcels[0].origin = saved.origin.map_or(Origin::None, Origin::Named);
        if self.deliver(sender, &parcels, &saved.name) {
            self.reach("receives resumed");
        }
    }

    pub(super) fn abort_receive(&mut self, target: &str) {
        self.trace(("abort", target));
        self.twin.close_all_but(&self.twin.model.clone());
        let outcome = self.twin.engine.abort_receive(target);
        if self.twin.acknowledged("abort_receive", outcome) {
            self.twin.model.commit();
            self.twin.settle(vec![self.twin.model.clone()]);
            self.reach("receives aborted");
        }
    }

    /// Says whether the stream was received.
    fn deliver(&mut self, mut sender: Sender, parcels: &[Parcel], target: &str) -> bool {
        let mut stream = Vec::new();
        while let Some(frame) = self.twin.expect("send", sender.next_frame()).flatten() {
            stream.extend(frame);
            if self.generator.one_in(20) {
                self.twin.commit_by(Engine::sync);
            }
        }
        drop(sender);
        if !self.is_running() {
            return false;
        }
        let generator = &mut self.generator;
        let options = ReceiveOptions {
            force: generator.random.bool(),
            resumable: generator.one_in(3),
            set: Vec::from_iter(generator.one_in(6).then(|| ("compression".into(), "zstd".into()))),
            // One that does not fit is dropped, and the model knows no sizes.
            exclude: LIMITS.map(String::from).into(),
            ..ReceiveOptions::default()
        };
        let (is_spoiled, at) = (
            generator.one_in(if options.resumable { 2 } else { 6 }),
            generator.random.usize(..stream.len()),
        );
        match (is_spoiled, generator.random.bool()) {
            (true, true) => stream.truncate(at),
            (true, false) => stream[at] ^= 1 << generator.random.u8(..8),
            (false, _) => {}
        }
        self.trace(("receive", options.force, options.resumable, is_spoiled));
        let is_received = self.twin.receive(target, &options, &stream, parcels, is_spoiled);
        self.reach(match (is_received, is_spoiled) {
            (true, _) if options.force => "forced receives",
            (true, _) => "unforced receives",
            (false, true) => "cut or damaged streams refused",
            (false, false) => "sound streams refused",
        });
        is_received
    }
}

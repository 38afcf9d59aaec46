//! Random commands on datasets: mostly valid, and drawn towards long chains of clones.

use super::generate::Generator;
use super::plan::Plan;
use crate::model::{Command, Model, filesystem_of, is_within};

pub const LIMITS: [&str; 4] = ["quota", "refquota", "reservation", "refreservation"];
const COMPRESSIONS: [&str; 7] = ["off", "off", "lz4", "lz4", "zstd", "zstd-7", "zstd-fast-10"];

impl Generator {
    /// The name of a filesystem, and now and then of a snapshot.
    pub fn dataset(&mut self, model: &Model, snapshot_percent: u8) -> String {
        let snapshot = self.random.u8(..100) < snapshot_percent;
        let names = model.datasets.keys().filter(|name| name.contains('@') == snapshot);
        self.pick(names).map_or(Plan::POOL, String::as_str).into()
    }

    /// One that exists, if any does.
    pub fn snapshot(&mut self, model: &Model) -> String {
        let names = model.datasets.keys().filter(|name| name.contains('@'));
        self.pick(names.cloned()).unwrap_or(format!("{}@absent", Plan::POOL))
    }

    /// A snapshot, or now and then a bookmark.
    pub(super) fn mark(&mut self, model: &Model) -> String {
        let bookmark = self.pick(model.bookmarks.keys().cloned()).filter(|_| self.one_in(4));
        bookmark.unwrap_or_else(|| self.snapshot(model))
    }

    /// Few enough that names collide.
    pub(super) fn label(&mut self) -> char {
        self.random.char('a'..='p')
    }

    /// Probably of nothing yet.
    pub fn new_name(&mut self, model: &Model) -> String {
        format!("{}/{}", self.dataset(model, 0), self.label())
    }

    pub fn is_crowded(&self, model: &Model) -> bool {
        model.names().count() >= self.datasets
    }

    pub fn command(&mut self, model: &Model) -> Command {
        let (name, snapshot) = (self.dataset(model, 0), self.snapshot(model));
        let (label, is_recursive) = (self.label(), self.one_in(4));
        match self.random.u8(..100) {
            0..55 if self.is_crowded(model) => self.destruction(model),
            0..5 => Command::Create { name: self.new_name(model), properties: self.properties() },
            5..35 => self.snapshots(model, &name, label, is_recursive),
            _ if !model.exists(&snapshot) && !self.one_in(8) => {
                self.snapshots(model, &name, label, is_recursive)
            }
            35..50 => Command::Clone {
                snapshot,
                name: self.new_name(model),
                properties: self.properties(),
            },
            50..55 => {
                let source = self.mark(model);
                let name = format!("{}#{label}", filesystem_of(&source));
                Command::Bookmark { source, name }
            }
            55..64 => {
                let clones = model.datasets.keys().filter(|name| model.origin(name).is_some());
                Command::Promote(self.pick(clones.cloned()).unwrap_or(name))
            }
            64..70 => self.renaming(model, name),
            70..78 => {
                let mut destroying = model.later(&snapshot);
                match self.random.u8(..10) {
                    0 => destroying.truncate(destroying.len() / 2),
                    1 => {}
                    _ => destroying = model.with_dependents(destroying, true),
                }
                Command::Rollback { snapshot, destroying }
            }
            78..83 => self.hold_or_release(model),
            83..86 => Command::DestroyDeferred(self.range(model, snapshot)),
            86..94 => {
                let (property, value) = self.property();
                let name = if property.contains(':') { self.dataset(model, 30) } else { name };
                Command::SetProperty { name, property, value }
            }
            _ => self.destruction(model),
        }
    }

    /// Of one filesystem, of two, or of all below one.
    pub(super) fn snapshots(
        &mut self,
        model: &Model,
        top: &str,
        label: char,
        is_recursive: bool,
    ) -> Command {
        let other = self.one_in(4).then(|| self.dataset(model, 0));
        let chosen = model.datasets.keys().filter(|&name| {
            name == top || Some(name) == other.as_ref() || (is_recursive && is_within(name, top))
        });
        let filesystems = chosen.filter(|name| !name.contains('@'));
        Command::Snapshot(filesystems.map(|name| format!("{name}@{label}")).collect())
    }

    /// `first` and perhaps some that follow it.
    fn range(&mut self, model: &Model, first: String) -> Vec<String> {
        let all = model.snapshots(filesystem_of(&first));
        let later = all.into_iter().skip_while(|name| *name != first).skip(1);
        let later = Vec::from_iter(later.take(self.random.usize(..5).saturating_sub(2)));
        [vec![first], later].concat()
    }

    fn renaming(&mut self, model: &Model, filesystem: String) -> Command {
        if self.random.bool() {
            return Command::Rename(vec![(filesystem, self.new_name(model))]);
        }
        let (mark, label, is_recursive) = (self.mark(model), self.label(), self.one_in(3));
        let (top, suffix) = mark.split_at(filesystem_of(&mark).len());
        let others = model.names().filter(|&name| {
            is_recursive && *name != mark && name.ends_with(suffix) && is_within(name, top)
        });
        let pair = |from: &String| {
            (from.clone(), format!("{}{}{label}", filesystem_of(from), &suffix[..1]))
        };
        Command::Rename(others.chain([&mark]).map(pair).collect())
    }

    fn hold_or_release(&mut self, model: &Model) -> Command {
        let holds = model.datasets.iter().flat_map(|(name, snapshot)| {
            snapshot.holds.iter().map(move |tag| (name.clone(), tag.clone()))
        });
        match self.pick(holds).filter(|_| !self.one_in(3)) {
            Some((name, tag)) if self.one_in(5) => {
                Command::Release { tag, snapshots: self.range(model, name) }
            }
            Some((name, tag)) => Command::Release { tag, snapshots: vec![name] },
            None => {
                let (first, tag) = (self.snapshot(model), self.among(&["keep", "send"]).into());
                Command::Hold { tag, snapshots: self.range(model, first) }
            }
        }
    }

    pub fn destruction(&mut self, model: &Model) -> Command {
        let mut names = match self.mark(model) {
            _ if self.one_in(3) => vec![self.dataset(model, 0)],
            mark => self.range(model, mark),
        };
        let extra = self.snapshot(model);
        if self.one_in(4) && !names.contains(&extra) {
            names.push(extra);
        }
        if !self.one_in(8) {
            names = model.with_dependents(names, !self.one_in(5));
        }
        names.retain(|name| name != Plan::POOL);
        if names.is_empty() {
            names.push(format!("{}/absent", Plan::POOL));
        }
        self.random.shuffle(&mut names);
        Command::Destroy(names)
    }

    fn properties(&mut self) -> Vec<(String, String)> {
        let (property, value) = self.property();
        Vec::from_iter(value.map(|value| (property, value)))
    }

    fn property(&mut self) -> (String, Option<String>) {
        let (property, value) = match self.random.u8(..14) {
            0..3 => ("compression", self.among(&COMPRESSIONS)),
            3..6 => ("recordsize", self.among(&["4096", "8192", "16384", "32768"])),
            6 => ("readonly", self.among(&["on", "off"])),
            7..11 => (self.among(&LIMITS), self.among(&["0", "100000", "300000", "1000000"])),
            _ => ("user:note", self.among(&["a", "b"])),
        };
        (property.into(), (!self.one_in(4)).then(|| value.into()))
    }
}

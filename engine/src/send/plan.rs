//! Chooses which snapshots a stream holds, in what order, and what each builds on.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::changes::Base;
use crate::catalogue::Catalogue;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Properties};
use crate::format::dataset::{Contents, DatasetKind, DatasetRecord, ResumePoint};
use crate::format::key::Key;
use crate::format::stream::Header;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendOptions {
    /// The full name of a snapshot or bookmark that the receiver has.
    pub from: Option<String>,
    /// Also the snapshots in between.
    pub intermediates: bool,
    /// Also the filesystems below, with properties and, without `from`, all earlier snapshots.
    pub recursive: bool,
    pub properties: bool,
    pub compressed: bool,
}

/// One snapshot of a stream.
pub struct Part {
    pub header: Header,
    pub from: Option<String>,
    pub base: Base,
    pub contents: Contents,
    /// The snapshot, then its base if that is a snapshot too.
    pub datasets: Vec<DatasetId>,
}

/// Where a filesystem is mounted is for each machine to say.
fn travelling_properties(record: &DatasetRecord) -> Properties {
    let all = record.received.iter().chain(&record.properties);
    all.filter(|(name, _)| *name != "mountpoint")
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn part(catalogue: &Catalogue, top: DatasetId, (from, id): Link, mut flags: u8) -> Part {
    let (record, base) = (catalogue.record(id), from.map(|from| catalogue.record(from)));
    if base.is_some_and(|base| base.parent != record.parent) {
        flags |= Header::CLONE;
    }
    let properties = |record| match flags & Header::WITH_PROPERTIES {
        0 => Properties::new(),
        _ => travelling_properties(record),
    };
    let (snapshot, from_guid) = (catalogue.full_name(id), base.map_or(0, |base| base.guid));
    let bookmark = base.filter(|base| base.kind == DatasetKind::Bookmark);
    let tree = base.map(|base| base.contents.tree.clone()).unwrap_or_default();
    Part {
        header: Header {
            point: ResumePoint { snapshot, guid: record.guid, from_guid, flags, next: Key::MIN },
            top: catalogue.full_name(top),
            created: record.created,
            next_object: record.contents.next_object,
            hash_seed: record.contents.hash_seed,
            volume: record.contents.volume,
            filesystem_properties: properties(catalogue.record(record.parent)),
            snapshot_properties: properties(record),
        },
        from: from.map(|from| catalogue.full_name(from)),
        base: bookmark.map_or(Base::Tree(tree), |bookmark| Base::Commit(bookmark.created_txg)),
        contents: record.contents.clone(),
        datasets: [id].into_iter().chain(from.filter(|_| bookmark.is_none())).collect(),
    }
}

/// A base, if any, and the snapshot to send.
type Link = (Option<DatasetId>, DatasetId);

/// `last` alone or, if `is_whole`, after each of its filesystem's snapshots since `from`.
fn chain(
    catalogue: &Catalogue,
    from: Option<DatasetId>,
    last: DatasetId,
    is_whole: bool,
) -> Vec<Link> {
    let (filesystem, txg) = catalogue.moment(last);
    let first = if is_whole { catalogue.txg_of(from).next() } else { txg };
    let snapshots = catalogue.snapshots(filesystem, first).take_while(|at| at.0 <= txg);
    snapshots.scan(from, |from, (_, id)| Some((from.replace(id), id))).collect()
}

/// The snapshot named like `last` in each filesystem below its own, with the base it has there.
/// Filesystems that were made after it have none, and are left out.
fn below(catalogue: &Catalogue, from: Option<DatasetId>, last: DatasetId) -> Result<Vec<Link>> {
    let namesake = |filesystem, like| {
        let like: &DatasetRecord = catalogue.record(like);
        catalogue.child(filesystem, like.kind, &like.name)
    };
    let (top, txg) = catalogue.moment(last);
    let children = |parent| catalogue.children(parent, DatasetKind::Filesystem);
    let (mut waiting, mut links) = (VecDeque::from_iter(children(top)), Vec::new());
    while let Some(filesystem) = waiting.pop_front() {
        if let Some(last) = namesake(filesystem, last) {
            let from = from.and_then(|from| namesake(filesystem, from));
            links.push((from.filter(|&from| catalogue.comes_before(from, last)), last));
            waiting.extend(children(filesystem));
        } else if catalogue.record(filesystem).created_txg < txg {
            return Err(Error::Rejected(format!(
                "snapshot {}@{} does not exist; take snapshots with -r to send them with -R",
                catalogue.full_name(filesystem),
                catalogue.record(last).name
            )));
        }
    }
    Ok(links)
}

/// Parents go first, and a clone follows its origin. One whose origin is not sent, or cannot be
/// sent before it, goes in full.
fn in_order(catalogue: &Catalogue, mut waiting: VecDeque<Link>, intermediates: bool) -> Vec<Link> {
    let (mut links, mut present) = (Vec::new(), BTreeSet::new());
    let filesystem = |link: &Link| catalogue.record(catalogue.record(link.1).parent);
    loop {
        let is_ready = |link: &Link| {
            let (record, is_new) = (filesystem(link), link.0.is_none());
            let origin = record.origin.filter(|_| is_new).map(|id| catalogue.record(id).parent);
            (links.is_empty() || present.contains(&record.parent))
                && origin.is_none_or(|origin| {
                    present.contains(&origin)
                        || !waiting.iter().any(|at| catalogue.record(at.1).parent == origin)
                })
        };
        let next = if links.is_empty() { None } else { waiting.iter().position(is_ready) };
        let Some(link @ (from, last)) = waiting.remove(next.unwrap_or(0)) else { return links };
        let origin = filesystem(&link).origin.filter(|origin| present.contains(origin));
        let first = links.len();
        links.extend(chain(catalogue, from.or(origin), last, intermediates || from.is_none()));
        present.extend(
            links[first..].iter().map(|link| link.1).chain([catalogue.record(last).parent]),
        );
        // The receiver has the base, and most likely what came before it.
        let earlier = from.map(|from| catalogue.marks_through(from));
        present.extend(earlier.into_iter().flatten());
    }
}

pub fn plan(catalogue: &Catalogue, snapshot: &str, options: &SendOptions) -> Result<Vec<Part>> {
    let last = catalogue.resolve_as(snapshot, DatasetKind::Snapshot)?;
    let from = options.from.as_ref().map(|name| match catalogue.resolve(name) {
        Err(Error::NoDataset) => {
            Err(Error::Rejected(format!("incremental source ({name}) does not exist")))
        }
        Ok(from) if !catalogue.comes_before(from, last) => {
            Err(Error::rejected("not an earlier snapshot from the same fs"))
        }
        other => other,
    });
    let from = from.transpose()?;
    let links = if options.recursive {
        let all = [(from, last)].into_iter().chain(below(catalogue, from, last)?);
        in_order(catalogue, all.collect(), options.intermediates)
    } else {
        chain(catalogue, from, last, options.intermediates && from.is_some())
    };
    let flags = [
        (options.properties || options.recursive, Header::WITH_PROPERTIES),
        (options.compressed, Header::COMPRESSED),
        (options.recursive || links.len() > 1, Header::ONE_OF_SEVERAL),
    ];
    let flags = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).sum();
    let top = catalogue.record(last).parent;
    Ok(links.into_iter().map(|link| part(catalogue, top, link, flags)).collect())
}

/// The rest of one snapshot, which may have been renamed since.
pub fn plan_resumed(catalogue: &Catalogue, point: &ResumePoint) -> Result<Part> {
    let with_guid =
        |guid| catalogue.records().filter(move |(_, at)| at.guid == guid && !at.kind.is_head());
    let named = catalogue.resolve(&point.snapshot).ok();
    let snapshots = with_guid(point.guid).filter(|(_, at)| at.kind == DatasetKind::Snapshot);
    let Some((id, record)) = snapshots.min_by_key(|&(id, _)| Some(id) != named) else {
        let name = &point.snapshot;
        return Err(Error::Rejected(format!("'{name}' used in the initial send no longer exists")));
    };
    let bases = with_guid(point.from_guid).filter(|&(base, _)| catalogue.comes_before(base, id));
    let from = bases.min_by_key(|(_, base)| base.kind).map(|base| base.0);
    if from.is_none() && point.from_guid != 0 {
        let guid = point.from_guid;
        return Err(Error::Rejected(format!("incremental source {guid:#x} no longer exists")));
    }
    let kept = point.flags & (Header::WITH_PROPERTIES | Header::COMPRESSED);
    let mut part = part(catalogue, record.parent, (from, id), kept | Header::RESUMED);
    part.header.point.next = point.next;
    Ok(part)
}

//! Translates between the engine's calls and the model's values.

use std::collections::btree_map;
use std::sync::Arc;

use cenote_engine::{
    Attributes, DatasetType, Engine, FileKind, Filesystem, Listing, ObjectId, Owner,
    PropertySource, Result, Seek, Sender,
};

use super::plan::Plan;
use crate::model::{Command, Node, Observed, Operation, Row, Rows, Tree, filesystem_of};

/// Small, so that most listings need their cookies.
const PAGE_ENTRIES: usize = 7;

/// Returns the attributes that the call replied with, if it has such a reply.
pub fn perform(files: &Filesystem, operation: &Operation) -> Result<Option<Attributes>> {
    match operation {
        Operation::Create { at, named, file } => {
            let name = named.then_some(&at.name[..]);
            return files.create(at.dir, name, &file.as_new_file()).map(Some);
        }
        Operation::Link { id, at } => return files.link(*id, at.dir, &at.name).map(Some),
        Operation::SetAttributes { id, changes } => {
            return files.set_attributes(*id, changes).map(Some);
        }
        Operation::Unlink(at) => files.unlink(at.dir, &at.name),
        Operation::RemoveDir(at) => files.remove_dir(at.dir, &at.name),
        Operation::Rename { from, to, mode } => {
            files.rename(from.dir, &from.name, to.dir, &to.name, *mode)
        }
        Operation::Release(id) => files.release(*id),
        Operation::ReleaseAll => files.release_all(),
        Operation::Write { id, offset, data, options } => {
            files.write(*id, *offset, &data.0, *options)
        }
        Operation::Allocate { id, range, mode, drop_set_id } => {
            files.allocate(*id, range.start, range.end - range.start, *mode, *drop_set_id)
        }
        Operation::SetXattr { id, name, value, mode } => {
            files.set_xattr(*id, name.as_bytes(), &value.0, *mode, false)
        }
        Operation::RemoveXattr { id, name } => files.remove_xattr(*id, name.as_bytes()),
    }
    .map(|()| None)
}

pub fn command(engine: &Engine, command: &Command) -> Result<()> {
    match command {
        Command::Create { name, properties } => {
            engine.create_dataset(name, Owner::default(), properties)
        }
        Command::Snapshot(names) => engine.snapshot(names),
        Command::Destroy(names) => engine.destroy_datasets(names),
        Command::SetProperty { name, property, value } => {
            engine.set_properties(name, &[(property.clone(), value.clone())])
        }
        Command::DestroyDeferred(names) => engine.destroy_deferred(names),
        Command::Clone { snapshot, name, properties } => {
            engine.clone_snapshot(snapshot, name, properties)
        }
        Command::Promote(name) => engine.promote(name),
        Command::Rename(pairs) => engine.rename(pairs),
        Command::Rollback { snapshot, destroying } => engine.rollback(snapshot, destroying),
        Command::Hold { tag, snapshots } => engine.hold(tag, snapshots),
        Command::Release { tag, snapshots } => engine.release(tag, snapshots),
        Command::Bookmark { source, name } => engine.bookmark(source, name),
    }
}

pub fn frames(mut sender: Sender) -> Result<Vec<Vec<u8>>> {
    std::iter::from_fn(|| sender.next_frame().transpose()).collect()
}

/// Everything about one file. Holes are skipped, so one that hides data shows as lost bytes.
pub fn read_node(files: &Filesystem, id: ObjectId) -> Result<Node> {
    let mut node = Node::new(files.attributes(id)?);
    for name in files.xattr_names(id)? {
        let value = files.xattr(id, &name)?;
        assert!(node.xattrs.insert(name, value.into()).is_none(), "an xattr is listed twice");
    }
    match node.attributes.kind {
        FileKind::Directory => read_entries(files, &mut node)?,
        FileKind::Symlink => node.content.write(0, &files.read(id, 0, 1 << 16)?),
        FileKind::File => {
            let mut end = 0;
            while let Some(start) = files.seek(id, end, Seek::Data)? {
                assert!(start >= end, "a seek went backwards");
                end = files.seek(id, start, Seek::Hole)?.expect("every file ends in a hole");
                assert!(start < end && end - start < 1 << 30, "data at {start}..{end}");
                node.content.write(start, &files.read(id, start, (end - start) as usize)?);
            }
        }
        _ => {}
    }
    Ok(node)
}

fn read_entries(files: &Filesystem, dir: &mut Node) -> Result<()> {
    let mut cookie = 2;
    loop {
        let page = files.list(dir.attributes.id, cookie, PAGE_ENTRIES)?;
        let is_last = page.len() < PAGE_ENTRIES;
        for entry in page {
            assert!(entry.cookie > cookie, "cookies must rise");
            cookie = entry.cookie;
            let attributes = files.attributes(entry.id)?;
            assert_eq!(entry.kind, attributes.kind);
            assert_eq!(entry.attributes, Some(attributes));
            assert!(dir.entries.insert(entry.name, entry.id).is_none(), "a name is listed twice");
        }
        if is_last {
            return Ok(());
        }
    }
}

/// Every file that has a name.
pub fn read_tree(files: &Filesystem) -> Result<Tree> {
    let mut tree = Tree::default();
    let mut pending = vec![ObjectId::ROOT];
    while let Some(id) = pending.pop() {
        if let btree_map::Entry::Vacant(place) = tree.nodes.entry(id) {
            let node = read_node(files, id)?;
            pending.extend(node.entries.values());
            place.insert(Arc::new(node));
        }
    }
    Ok(tree)
}

/// Every filesystem, snapshot and bookmark, but no unfinished receive.
pub fn read_rows(engine: &Engine) -> Rows {
    let everything = Listing { depth: usize::MAX, snapshots: true, bookmarks: true };
    let mut all = engine.list(Plan::POOL, everything).expect("listing the pool");
    let has_saved_receive = all.iter().any(|info| info.resume_token.is_some());
    all.retain(|info| !info.is_incomplete);
    let rows = all.iter().enumerate().map(|(index, info)| {
        let from = |source: PropertySource| {
            let own = info.properties.iter().filter(|(_, property)| property.source == source);
            own.map(|(name, property)| (name.clone(), property.value.clone())).collect()
        };
        let earlier = all[..index].iter().rfind(|other| {
            [info.kind, other.kind] == [DatasetType::Snapshot; 2]
                && filesystem_of(&other.name) == filesystem_of(&info.name)
        });
        let aliases = all.iter().filter(|other| other.guid == info.guid);
        let row = Row {
            properties: from(PropertySource::Local),
            received: from(PropertySource::Received),
            origin: info.origin.clone(),
            clones: info.clones.iter().cloned().collect(),
            holds: info.holds.keys().cloned().collect(),
            is_destroy_deferred: info.is_destroy_deferred,
            follows: earlier.map(|other| other.name.clone()),
            alias: aliases.map(|other| &other.name).min().unwrap_or(&info.name).clone(),
        };
        (info.name.clone(), row)
    });
    Rows { by_name: rows.collect(), has_saved_receive }
}

pub fn read_pool(engine: &Engine) -> Result<Observed> {
    let rows = read_rows(engine);
    let names = rows.by_name.keys().filter(|name| !name.contains('#'));
    let trees = names.map(|name| Ok((name.clone(), read_tree(&engine.open(name)?)?)));
    Ok(Observed { trees: trees.collect::<Result<_>>()?, rows })
}

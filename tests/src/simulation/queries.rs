//! Calls that change nothing, each compared with the model's present state.

use cenote_engine::{Error, FileKind, Filesystem, ObjectId, Seek};

use super::generate::{Generator, XATTR_NAMES};
use super::observe::read_node;
use super::twin::Twin;
use crate::model::{Node, Tree};

impl Twin {
    pub fn query(&mut self, name: &str, generator: &mut Generator) {
        let Some(files) = self.open(name) else { return };
        assert_eq!(files.is_read_only(), self.model.is_read_only(name));
        let tree = self.model.datasets[name].tree();
        let query = Query { twin: self, files, tree };
        match generator.random.u8(..13) {
            0..4 => query.read(generator),
            4 | 5 => query.lookup(generator),
            6 => query.seek(generator),
            7 => query.xattr(generator),
            8 => query.digest(generator.any(tree)),
            9 => query.digest(ObjectId::ROOT),
            10 => query.differences(name, generator),
            _ => query.whole_file(generator.any(tree)),
        };
    }

    /// Compares every file of every dataset, orphans included, and counts those that failed.
    pub fn compare_everything(&mut self) -> usize {
        let mut unreadable = 0;
        for name in self.model.datasets.keys().cloned().collect::<Vec<_>>() {
            let Some(files) = self.open(&name) else {
                unreadable += 1;
                continue;
            };
            let tree = self.model.datasets[&name].tree();
            let query = Query { twin: self, files, tree };
            unreadable += tree.nodes.keys().filter(|&&id| query.whole_file(id).is_none()).count();
        }
        unreadable
    }
}

/// Each method returns `None` if there was no answer to compare.
struct Query<'a> {
    twin: &'a Twin,
    files: Filesystem,
    tree: &'a Tree,
}

impl Query<'_> {
    fn whole_file(&self, id: ObjectId) -> Option<()> {
        let expected = self.tree.nodes.get(&id);
        let refusals = Vec::from_iter(expected.is_none().then_some(Error::NotFound));
        let found = self.twin.judge(("inspect", id), &refusals, read_node(&self.files, id))?;
        assert_eq!(found, **expected?);
        if let Some(entry) = self.tree.name_of(id).filter(|_| found.is_directory()) {
            assert_eq!(self.twin.expect("parent", self.files.parent(id))?, entry.dir);
        }
        Some(())
    }

    fn digest(&self, id: ObjectId) -> Option<()> {
        let result = match self.tree.nodes.get(&id)?.attributes.kind {
            FileKind::Directory => Filesystem::fingerprint,
            FileKind::File | FileKind::Symlink => Filesystem::hash,
            _ => return None,
        };
        let expected = self.tree.digest(id)?;
        let found = self.twin.expect(("digest", id), result(&self.files, id))?;
        assert!(found == expected, "wrong digest of {:?}", self.tree.nodes[&id]);
        Some(())
    }

    fn differences(&self, name: &str, generator: &mut Generator) -> Option<()> {
        let from = generator.pick(self.twin.model.ancestors(name))?;
        let found = self.twin.expect(("diff", &from, name), self.twin.engine.diff(&from, name))?;
        let verdict = self.twin.model.datasets[&from].tree().judge_differences(self.tree, &found);
        verdict.unwrap_or_else(|why| panic!("from {from} to {name}, {why}"));
        Some(())
    }

    fn regular_file(&self, generator: &mut Generator) -> Option<(ObjectId, &Node, u64)> {
        let id = generator.file(self.tree);
        let node =
            self.tree.nodes.get(&id).filter(|node| node.attributes.kind == FileKind::File)?;
        Some((id, node, generator.offset(self.tree, id)))
    }

    fn read(&self, generator: &mut Generator) -> Option<()> {
        let (id, node, offset) = self.regular_file(generator)?;
        let len = generator.length();
        let found = self.twin.expect(("read", id, offset), self.files.read(id, offset, len))?;
        assert!(*found == node.read(offset, len), "wrong bytes in {id:?}, {len} at {offset}");
        Some(())
    }

    /// Zeros may count as data, but data may never count as a hole.
    fn seek(&self, generator: &mut Generator) -> Option<()> {
        let (id, node, offset) = self.regular_file(generator)?;
        let size = node.attributes.size;
        let seek = |from, target| self.twin.expect("seek", self.files.seek(id, from, target));
        let hole = seek(offset, Seek::Hole)?;
        assert_eq!(hole.is_some(), offset < size, "a hole at {hole:?}, from {offset} of {size}");
        for start in [offset, hole.unwrap_or(offset)] {
            let data = seek(start, Seek::Data)?;
            assert!(start >= offset && data.is_none_or(|data| (start..size).contains(&data)));
            assert!(data.is_none() || data != hole, "{data:?} is both data and a hole");
            assert!(node.content.is_zero(start..data.unwrap_or(u64::MAX)), "a hole hides data");
        }
        Some(())
    }

    fn lookup(&self, generator: &mut Generator) -> Option<()> {
        let entry = generator.entry(self.tree, 60);
        let result = self.files.lookup(entry.dir, &entry.name);
        let refusals = self.tree.lookup_refusals(&entry);
        let found = self.twin.judge(("lookup", &entry), &refusals, result)?;
        assert_eq!(Node::modelled(found), self.tree.find(&entry)?.attributes);
        Some(())
    }

    fn xattr(&self, generator: &mut Generator) -> Option<()> {
        let (id, name) = (generator.any(self.tree), generator.pick(XATTR_NAMES)?.as_bytes());
        let expected = self.tree.nodes.get(&id)?.xattrs.get(name);
        let refusals = Vec::from_iter(expected.is_none().then_some(Error::NoAttribute));
        let found = self.twin.judge(("xattr", id), &refusals, self.files.xattr(id, name))?;
        assert_eq!(found, **expected?);
        Some(())
    }
}

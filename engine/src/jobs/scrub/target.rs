//! Chooses the tree that a walk takes next, while datasets come, go and change hands under it.
//!
//! Snapshots from before the walk's ceiling go first, oldest first, each without what the one
//! before it holds. If one is destroyed, its records pass to one that comes later. Then comes each
//! filesystem's *history* since those snapshots, which no promotion alters. Receives go before
//! filesystems, since one may end by giving its history to a filesystem.

use cenote_pool::Txg;

use crate::catalogue::Catalogue;
use crate::format::catalogue::DatasetId;
use crate::format::dataset::{DatasetKind, DatasetRecord};
use crate::format::key::Key;
use crate::format::node::TreeRoot;
use crate::format::notes::{Position, Stage};

pub struct Target {
    pub dataset: DatasetId,
    pub root: TreeRoot,
    /// What was born no later than this is in a tree that has been walked.
    pub after: Txg,
}

fn stage_of(record: &DatasetRecord, ceiling: Txg) -> Option<Stage> {
    match record.kind {
        DatasetKind::Snapshot if record.created_txg <= ceiling => Some(Stage::Snapshots),
        DatasetKind::Receiving => Some(Stage::Receiving),
        DatasetKind::Filesystem => Some(Stage::Filesystems),
        _ => None,
    }
}

/// The first snapshot after the ceiling in a dataset's history, or else the dataset itself. It has
/// all that the dataset had at the ceiling and that is still kept, under the same keys.
fn witness(catalogue: &Catalogue, id: DatasetId, ceiling: Txg) -> DatasetId {
    let history = std::iter::successors(Some(id), |&id| {
        catalogue.previous_snapshot(id).filter(|&id| catalogue.txg_of(Some(id)) > ceiling)
    });
    history.last().unwrap_or(id)
}

impl Position {
    /// `None` when all have been walked.
    pub fn target(&mut self, catalogue: &Catalogue, ceiling: Txg) -> Option<Target> {
        if self.stage == Stage::Catalogue {
            let root = catalogue.tree.clone();
            return Some(Target { dataset: DatasetId::POOL, root, after: Txg(0) });
        }
        while self.stage != Stage::Done {
            let mut rest = catalogue.records_from(self.dataset);
            let Some((id, _)) = rest.find(|at| stage_of(at.1, ceiling) == Some(self.stage)) else {
                self.next_stage();
                continue;
            };
            if id != self.dataset {
                (self.dataset, self.from) = (id, Key::MIN);
            }
            let dataset = witness(catalogue, id, ceiling);
            let owner = catalogue.moment(dataset).0;
            let owner = (stage_of(catalogue.record(owner), ceiling), owner);
            if dataset == id || owner >= (Some(self.stage), id) {
                let root = catalogue.record(dataset).contents.tree.clone();
                return Some(Target { dataset, root, after: catalogue.last_snapshot(dataset) });
            }
            // A clone of what has been walked.
            self.next_tree();
        }
        None
    }

    pub fn next_tree(&mut self) {
        match self.stage {
            Stage::Catalogue => self.next_stage(),
            _ => (self.dataset, self.from) = (DatasetId(self.dataset.0 + 1), Key::MIN),
        }
    }

    fn next_stage(&mut self) {
        let stage = match self.stage {
            Stage::Catalogue => Stage::Snapshots,
            Stage::Snapshots => Stage::Receiving,
            Stage::Receiving => Stage::Filesystems,
            Stage::Filesystems | Stage::Done => Stage::Done,
        };
        *self = Self { stage, ..Self::default() };
    }
}

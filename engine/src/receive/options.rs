//! What the user asks of a receive, and the names and properties that follow from it.

use serde::{Deserialize, Serialize};

use super::frames::bad_stream;
use crate::catalogue::{Name, change_properties, initial_properties};
use crate::error::{Error, Result};
use crate::format::catalogue::Properties;
use crate::format::dataset::DatasetKind;
use crate::format::stream::Header;
use crate::types::Owner;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    /// The target is the filesystem to make or update, perhaps with a name for the snapshot.
    #[default]
    Exact,
    /// The sent name goes below the target, without its pool.
    WithoutPool,
    /// The last part of the sent name goes below the target.
    LastElement,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiveOptions {
    /// Discard the target's changes, and its snapshots and bookmarks after the stream's base.
    pub force: bool,
    pub resumable: bool,
    pub naming: Naming,
    /// Properties to set on the top filesystem, and for those below it to inherit.
    pub set: Vec<(String, String)>,
    /// Properties of the stream to leave out.
    pub exclude: Vec<String>,
    /// Of the parents that [`Naming::WithoutPool`] makes.
    pub owner: Owner,
}

/// Where one snapshot of a stream goes, and with which properties.
pub struct Destination {
    pub filesystem: String,
    pub snapshot: String,
    /// To set on the filesystem itself.
    pub own: Properties,
    /// To replace the filesystem's received ones, if the stream has properties.
    pub received: Option<Properties>,
    pub snapshot_received: Properties,
}

impl ReceiveOptions {
    pub(super) fn destination(&self, target: &str, header: &Header) -> Result<Destination> {
        let unusable = || bad_stream("it names its snapshot wrongly");
        let sent = Name::parse_as(&header.point.snapshot, DatasetKind::Snapshot)
            .map_err(|_| unusable())?;
        let top: Vec<_> = header.top.split('/').collect();
        let below_top = sent.path.strip_prefix(&top[..]).ok_or_else(unusable)?;
        let Name { mut path, mark } = Name::parse(target)?;
        let is_single = self.naming == Naming::Exact && !header.has(Header::ONE_OF_SEVERAL);
        let snapshot = match mark {
            Some((DatasetKind::Snapshot, own)) if is_single => own,
            Some(_) => {
                return Err(Error::rejected(
                    "cannot specify snapshot name for multi-snapshot stream, or with -d or -e",
                ));
            }
            None => sent.mark.ok_or_else(unusable)?.1,
        };
        path.extend(match self.naming {
            Naming::Exact => below_top,
            Naming::WithoutPool => &sent.path[1..],
            Naming::LastElement => &sent.path[top.len() - 1..],
        });
        let filesystem = path.join("/");
        Name::parse(&format!("{filesystem}@{snapshot}"))?;
        let received = self.admit(&header.filesystem_properties, DatasetKind::Filesystem)?;
        Ok(Destination {
            filesystem,
            snapshot: snapshot.to_owned(),
            own: initial_properties(if below_top.is_empty() { &self.set } else { &[] })?,
            received: header.has(Header::WITH_PROPERTIES).then_some(received),
            snapshot_received: self.admit(&header.snapshot_properties, DatasetKind::Snapshot)?,
        })
    }

    /// A stream must not choose where anything is mounted.
    fn admit(&self, sent: &Properties, kind: DatasetKind) -> Result<Properties> {
        let is_wanted = |name: &String| {
            name != "mountpoint"
                && !self.exclude.contains(name)
                && self.set.iter().all(|set| set.0 != *name)
        };
        let wanted = sent.iter().filter(|(name, _)| is_wanted(name));
        change_properties(
            Properties::new(),
            kind,
            wanted.map(|(name, value)| (name.as_str(), Some(value.as_str()))),
        )
        .map_err(|error| bad_stream(format!("{error}; leave that property out with -x")))
    }
}

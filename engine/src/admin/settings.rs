//! Sets properties and holds.

use crate::budget::Claim;
use crate::catalogue::change_properties;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::dataset::DatasetRecord;

const MAX_TAG_BYTES: usize = 255;
const MAX_HOLDS: usize = 256;

impl Engine {
    /// Sets each property that has a value; the others are inherited again.
    pub fn set_properties(&self, name: &str, changes: &[(String, Option<String>)]) -> Result<()> {
        self.around_resize(name, changes, || self.store_properties(name, changes))
    }

    fn store_properties(&self, name: &str, changes: &[(String, Option<String>)]) -> Result<()> {
        // A new quota or reservation is judged by what has been committed.
        self.shared.commit_changes()?;
        // Giving up a reservation is one way out of a full pool.
        self.edit(self.turn_with_room(name, 1, Claim::Writeback)?, |catalogue| {
            let id = catalogue.resolve_whole(name)?;
            let mut record = catalogue.record(id).clone();
            let changes = self.reshape((id, &mut record), changes)?;
            let changes = changes.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
            changes.clone().for_each(|(name, _)| drop(record.received.remove(name)));
            let properties = change_properties(record.properties, record.kind, changes)?;
            self.put_within_limits(catalogue, Some(id), DatasetRecord { properties, ..record })
                .map(drop)
        })
    }

    /// Stores a string that the engine does not interpret.
    pub fn set_pool_property(&self, name: &str, value: &str) -> Result<()> {
        if name.len().max(value.len()) > 255 {
            return Err(Error::rejected("a pool property's name and value may have 255 bytes"));
        }
        self.edit(self.turn_with_room("", 1, Claim::Housekeeping)?, |catalogue| {
            let mut properties = catalogue.pool_properties().clone();
            properties.insert(name.to_owned(), value.to_owned());
            catalogue.set_pool_properties(properties);
            Ok(())
        })
    }

    /// Keeps each snapshot from being destroyed until the tag is released.
    pub fn hold(&self, tag: &str, snapshots: &[String]) -> Result<()> {
        if !(1..=MAX_TAG_BYTES).contains(&tag.len()) || tag.contains(char::is_control) {
            let reason =
                format!("a tag must have 1 to {MAX_TAG_BYTES} bytes, and no control characters");
            return Err(Error::Rejected(reason));
        }
        let (first, now) =
            (snapshots.first().map_or("", String::as_str), self.shared.env.clock.now());
        self.edit(self.turn_with_room(first, snapshots.len(), Claim::Housekeeping)?, |catalogue| {
            let ids = catalogue.resolve_snapshots(snapshots)?;
            for holds in ids.iter().map(|&id| &catalogue.record(id).holds) {
                if holds.contains_key(tag) {
                    return Err(Error::rejected("tag already exists on this dataset"));
                } else if holds.len() >= MAX_HOLDS {
                    return Err(Error::Rejected(format!("a snapshot may have {MAX_HOLDS} holds")));
                }
            }
            for id in ids {
                catalogue.update(id, |record| _ = record.holds.insert(tag.to_owned(), now));
            }
            Ok(())
        })
    }

    /// Like destroying, which it may lead to, this works in a full pool.
    pub fn release(&self, tag: &str, snapshots: &[String]) -> Result<()> {
        self.edit(self.shared.take_turn()?, |catalogue| {
            let ids = catalogue.resolve_snapshots(snapshots)?;
            if ids.iter().any(|&id| !catalogue.record(id).holds.contains_key(tag)) {
                return Err(Error::rejected("no such tag on this dataset"));
            }
            for id in ids {
                catalogue.update(id, |record| _ = record.holds.remove(tag));
            }
            Ok(())
        })
    }
}

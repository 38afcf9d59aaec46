//! Devices that take the intent log in place of the groups.
//!
//! A log device is *current* if it has every entry that the root replays. While there is one,
//! entries go to all that are current, twice each, and nowhere else. That changes only as a commit
//! takes its mark, so a root's table always says where its entries are, and an import that finds
//! none of those devices knows that it may be losing acknowledged writes.

use crate::error::{Error, Result};
use crate::format::member::Role;
use crate::format::root::Root;
use crate::headers::Survey;
use crate::members::{Member, Members, Roster};
use crate::status::PoolState;

const CURRENT: Role = Role::Log { is_current: true };

impl Roster {
    pub fn current_logs(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role == CURRENT)
    }

    /// Whether a device that the table vouches for may be missing entries. Until a commit has put
    /// that right, the log cannot acknowledge anything.
    pub fn has_lost_log(&self) -> bool {
        self.current_logs().any(|member| !member.is_working())
    }

    pub fn has_unsettled_log(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.role == Role::Log { is_current: !member.is_working() })
    }

    /// Stops relying on the log devices that an import has not found, or has found out of date.
    pub fn accept_logs(
        &mut self,
        surveys: &[Survey],
        root: &Root,
        may_discard: bool,
    ) -> Result<()> {
        let mut lost = Vec::new();
        for member in self.members.iter_mut().filter(|member| member.role == CURRENT) {
            let survey = surveys.iter().find(|survey| Some(survey.slot) == member.slot);
            // A crash may have kept the newest root from it. The first of a session skips numbers.
            let step = if root.has_served() { 1 } else { u64::MAX };
            if survey.is_none_or(|at| root.txg.0.saturating_sub(at.roots[0].txg.0) > step) {
                member.role = Role::Log { is_current: false };
                lost.push(member.path.clone());
            }
        }
        let is_harmless = lost.is_empty() || self.current_logs().next().is_some();
        if is_harmless || root.state == PoolState::Exported {
            Ok(())
        } else if may_discard {
            tracing::warn!(devices = ?lost, "the log is discarded, with any writes synced to it");
            Ok(())
        } else {
            Err(Error::LogMissing(lost))
        }
    }
}

impl Members {
    /// Makes the log devices that work current, and no others. No entry may be under way, and the
    /// commit that records this must take its mark afterwards.
    pub fn settle_logs(&self) {
        self.replace(|old, install| {
            let mut roster = old.clone();
            for member in &mut roster.members {
                if let Role::Log { .. } = member.role {
                    member.role = Role::Log { is_current: member.is_working() };
                }
            }
            install(roster);
        });
    }
}

//! Tallies of the I/O that ran and of the faults that landed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

use super::faults::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Requests,
    BytesRead,
    BytesWritten,
    Flushes,
    PowerCuts,
    /// What became of unflushed sectors when a cache was lost.
    SectorsKept,
    SectorsDropped,
    SectorsTorn,
    /// Sectors that had been written, and whose bytes were then changed.
    SectorsRotted,
    SectorsDiscarded,
    DevicesLost,
    Injected(Fault),
    /// Something a workload wants to prove it reached.
    Reached(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters(BTreeMap<Count, u64>);

impl Counters {
    pub fn add(&mut self, count: Count, amount: u64) {
        *self.0.entry(count).or_default() += amount;
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&count, &amount)| self.add(count, amount));
    }
}

impl Index<Count> for Counters {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        self.0.get(&count).unwrap_or(&0)
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(count, amount)| match count {
            Count::Reached(what) => writeln!(f, "{amount:>14}  {what}"),
            _ => writeln!(f, "{amount:>14}  {count:?}"),
        })
    }
}

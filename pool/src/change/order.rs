//! The changes that can be asked of a pool.

use crate::io::DeviceSlot;
use crate::layout::Layout;
use crate::options::GroupSpec;

/// Members are named by id, and groups by number.
#[derive(Clone, Debug)]
pub enum Change {
    Add {
        groups: Vec<GroupSpec>,
        spares: Vec<DeviceSlot>,
    },
    AddCache(DeviceSlot),
    /// Log devices mirror each other.
    AddLog(DeviceSlot),
    /// All of these, or none.
    Together(Vec<Self>),
    /// One more copy for a plain device or a mirror, and one more data column for other layouts. A
    /// group with more members than columns just gains room.
    Attach {
        group: usize,
        device: DeviceSlot,
    },
    /// A side of a mirror, or either half of a replacement, at once.
    Detach(u64),
    /// The device, which may be a spare, is filled while the member goes on serving.
    Replace {
        member: u64,
        device: DeviceSlot,
    },
    Offline(u64),
    /// Takes back the member that the device's label names, and may grow it to the device's size.
    Online {
        device: DeviceSlot,
        expand: bool,
    },
    /// A group that is left with fewer members than columns narrows.
    Remove(u64),
    RemoveGroup(usize),
    Reshape {
        group: usize,
        layout: Layout,
        devices: Vec<DeviceSlot>,
    },
}

/// Changes that the pool's own jobs make.
#[derive(Clone, Copy, Debug)]
pub enum Transition {
    /// Every record that the members who are catching up had missed has been verified.
    CaughtUp,
    /// No segment is misplaced any more, even under the root before.
    Evacuated,
    /// Leaving members stay, and groups go back to their former layouts.
    TurnBack,
}

#[derive(Clone, Copy)]
pub enum Order<'a> {
    Change(&'a Change),
    Transition(Transition),
}

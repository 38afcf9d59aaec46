//! The daemon's counters, which show what a workload costs without timing it.

use serde_json::Value;

use super::Rig;

impl Rig {
    /// How many requests the kernel has made of the pool's present mounts.
    pub fn requests(&self) -> u64 {
        total(&self.status()["mounts"], "requests")
    }

    /// The bytes read from and written to all devices since the import.
    pub fn device_bytes(&self) -> (u64, u64) {
        let devices = &self.status()["vdevs"];
        (total(devices, "bytes_read"), total(devices, "bytes_written"))
    }
}

#[track_caller]
fn total(tree: &Value, counter: &str) -> u64 {
    let (mut found, mut pending) = (Vec::new(), vec![tree]);
    while let Some(value) = pending.pop() {
        found.extend(value[counter].as_u64());
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    assert!(!found.is_empty(), "no {counter} in {tree}");
    found.iter().sum()
}

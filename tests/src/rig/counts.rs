//! The daemon's counters, which show what a workload costs without timing it.

use serde_json::Value;

use super::Rig;

impl Rig {
    /// The pool's entry in `stats -j`.
    pub fn stats(&self) -> Value {
        let mut all: Value = serde_json::from_str(&self.run("stats -j tank")).expect("valid JSON");
        all["pools"]["tank"].take()
    }

    /// How many requests the kernel has made of the pool's present mounts. The kinds that include
    /// `sync` and `statfs` are left out, since any process on the machine can cause those.
    pub fn requests(&self) -> u64 {
        let kinds = &self.stats()["requests"];
        total(kinds, "count") - total(&kinds["sync"], "count") - total(&kinds["other"], "count")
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

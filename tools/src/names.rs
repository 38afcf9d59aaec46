//! The parts of a full name, `pool/path/to/dataset@snapshot` or `...#bookmark`. The engine
//! decides which are valid.

use anyhow::{Context, Result};

const STEPS: [char; 3] = ['/', '@', '#'];

pub fn pool(name: &str) -> &str {
    name.split(STEPS).next().unwrap_or(name)
}

/// The filesystem or volume that `name` is, or belongs to.
pub fn filesystem(name: &str) -> &str {
    name.split(['@', '#']).next().unwrap_or(name)
}

/// A snapshot's filesystem, and its own name.
pub fn split_snapshot(name: &str) -> Result<(&str, &str)> {
    name.split_once('@')
        .with_context(|| format!("'{name}' is not a snapshot; write FILESYSTEM@NAME"))
}

/// Completes `@snapshot` or `#bookmark` with the filesystem of `other`.
pub fn beside(name: &str, other: &str) -> String {
    let start = if name.starts_with(['@', '#']) { filesystem(other) } else { "" };
    format!("{start}{name}")
}

pub fn is_snapshot(name: &str) -> bool {
    name.contains('@')
}

/// How many levels `name` is below `root`, if it is `root` or inside it. A snapshot is one level
/// below its filesystem.
pub fn depth_below(root: &str, name: &str) -> Option<usize> {
    let rest = name.strip_prefix(root)?;
    (rest.is_empty() || rest.starts_with(STEPS)).then(|| rest.matches(STEPS).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_sibling_is_not_a_descendant() {
        assert_eq!(depth_below("tank/a", "tank/a"), Some(0));
        assert_eq!(depth_below("tank/a", "tank/a/b@v1"), Some(2));
        assert_eq!(depth_below("tank/a", "tank/ab"), None);
        assert_eq!(depth_below("tank@v1", "tank@v10"), None);
    }
}

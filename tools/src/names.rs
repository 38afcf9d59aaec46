//! The parts of a full name, `pool/path/to/dataset@snapshot`. The engine decides which are valid.

pub fn pool(name: &str) -> &str {
    name.split(['/', '@']).next().unwrap_or(name)
}

pub fn is_snapshot(name: &str) -> bool {
    name.contains('@')
}

/// How many levels `name` is below `root`, if it is `root` or inside it. A snapshot is one level
/// below its filesystem.
pub fn depth_below(root: &str, name: &str) -> Option<usize> {
    let rest = name.strip_prefix(root)?;
    (rest.is_empty() || rest.starts_with(['/', '@'])).then(|| rest.matches(['/', '@']).count())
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

//! Extended attributes.

use std::fs;
use std::path::Path;

use cenote_tests::rig::{Rig, Shape, noise};
use rustix::fs::{
    XattrFlags, lgetxattr, lgetxattr_query, llistxattr, llistxattr_query, lremovexattr, lsetxattr,
};
use rustix::io::Errno;

use crate::sandbox::as_nobody;

const LARGEST: usize = 64 << 10;

fn get(path: &Path, name: &str) -> Result<Vec<u8>, Errno> {
    let mut value = vec![0; lgetxattr_query(path, name)?];
    assert_eq!(lgetxattr(path, name, &mut value[..])?, value.len());
    Ok(value)
}

fn set(path: &Path, name: &str, value: &[u8]) -> Result<(), Errno> {
    lsetxattr(path, name, value, XattrFlags::empty())
}

fn list(path: &Path) -> Vec<String> {
    let mut bytes = vec![0u8; llistxattr_query(path).unwrap()];
    assert_eq!(llistxattr(path, &mut bytes[..]), Ok(bytes.len()));
    let text = String::from_utf8(bytes).unwrap();
    let mut names: Vec<_> = text.split_terminator('\0').map(str::to_owned).collect();
    names.sort();
    names
}

#[test]
fn values_of_every_size_and_namespace_last() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("cd tank; touch file; mkdir dir; ln -s file link");
    let longest_name = format!("user.{}", "n".repeat(250));
    let sizes = [
        ("security.label", 30),
        ("trusted.id", 16),
        ("user.empty", 0),
        ("user.largest", LARGEST),
        (&longest_name, 5000),
    ];
    let holders = [("tank/file", 5), ("tank/dir", 5), ("tank/link", 2)];
    for (holder, count) in holders {
        for &(name, size) in &sizes[..count] {
            set(&rig.path(holder), name, &noise(1, LARGEST - size)).unwrap();
            set(&rig.path(holder), name, &noise(2, size)).unwrap();
        }
    }
    rig.reimport();
    for (holder, count) in holders {
        let names: Vec<_> = sizes[..count].iter().map(|&(name, _)| name).collect();
        assert_eq!(list(&rig.path(holder)), names);
        for &(name, size) in &sizes[..count] {
            assert!(get(&rig.path(holder), name).unwrap() == noise(2, size), "{holder} {name}");
        }
    }
    rig.finish();
}

#[test]
fn flags_short_buffers_and_privilege_get_the_usual_errors() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let file = rig.path("tank/file");
    fs::write(&file, "").unwrap();
    assert_eq!(lsetxattr(&file, "user.a", b"one", XattrFlags::REPLACE), Err(Errno::NODATA));
    assert_eq!(lsetxattr(&file, "user.a", b"one", XattrFlags::CREATE), Ok(()));
    assert_eq!(lsetxattr(&file, "user.a", b"two", XattrFlags::CREATE), Err(Errno::EXIST));
    assert_eq!(get(&file, "user.a").unwrap(), b"one");
    assert_eq!(lgetxattr(&file, "user.a", &mut [0u8; 2]), Err(Errno::RANGE));
    assert_eq!(llistxattr(&file, &mut [0u8; 2]), Err(Errno::RANGE));
    assert_eq!(set(&file, "unknown.a", b""), Err(Errno::OPNOTSUPP));

    set(&file, "trusted.secret", b"value").unwrap();
    as_nobody(&rig, || {
        assert_eq!(list(&file), ["user.a"]);
        assert_eq!(get(&file, "trusted.secret"), Err(Errno::NODATA));
        assert_eq!(set(&file, "user.a", b""), Err(Errno::ACCESS));
    });

    assert_eq!(lremovexattr(&file, "user.a"), Ok(()));
    assert_eq!(lremovexattr(&file, "user.a"), Err(Errno::NODATA));
    assert_eq!(get(&file, "user.a"), Err(Errno::NODATA));
    rig.finish();
}

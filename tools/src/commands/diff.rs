//! `diff`, in OpenZFS's format.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use cenote_engine::{Difference, FileChange, FileKind};

use super::mount;
use crate::cli::versions::Diff;
use crate::control::Client;
use crate::control::versions::VersionRequest;
use crate::{names, properties, text};

pub fn run(client: &Client, arguments: &Diff) -> Result<()> {
    let to = arguments.to.as_deref().unwrap_or(names::filesystem(&arguments.from));
    let (from, to) = (names::beside(&arguments.from, to), names::beside(to, &arguments.from));
    names::split_snapshot(&from)?;
    client.datasets(&from, 0, false)?;
    client.datasets(&to, 0, false)?;
    let top = top_folder(client, names::filesystem(&to))?;
    mount::collect_mapped_pages(client, names::pool(&to), |dataset| dataset == to)?;
    let differences: Vec<Difference> = client
        .ask_version(&to, VersionRequest::Diff { from: from.clone(), to: to.clone() })
        .with_context(|| format!("cannot compare '{from}' with '{to}'"))?;
    text::print(&differences.iter().map(|one| line(one, &top, arguments)).collect::<String>())
}

/// What goes before each path: where the filesystem is mounted, or else would be.
fn top_folder(client: &Client, filesystem: &str) -> Result<Vec<u8>> {
    let mounted = client.mounts(filesystem)?.into_iter().find(|at| at.dataset == filesystem);
    let dataset = client.datasets(filesystem, 0, false)?.remove(0);
    let folder = mounted.as_ref().map(|at| &*at.path).or(properties::mountpoint(&dataset));
    let bytes = folder.map_or(&[][..], |folder| folder.as_os_str().as_bytes());
    Ok(bytes.strip_suffix(b"/").unwrap_or(bytes).to_vec())
}

fn line(difference: &Difference, top: &[u8], format: &Diff) -> String {
    let Difference { change, path, kind, changed } = difference;
    let spell = |path: &[u8]| spell(&[top, path].concat(), format.readable);
    let (letter, ending) = match change {
        FileChange::Added => ('+', String::new()),
        FileChange::Removed => ('-', String::new()),
        FileChange::Modified => ('M', String::new()),
        FileChange::Relinked(links) => ('M', format!("\t({links:+})")),
        FileChange::Renamed { to } if format.scripted => ('R', format!("\t{}", spell(to))),
        FileChange::Renamed { to } => ('R', format!(" -> {}", spell(to))),
    };
    let time = format.times.then(|| format!("{:10}.{:09}\t", changed.seconds, changed.nanoseconds));
    let kind = format.kinds.then(|| format!("{}\t", symbol(*kind)));
    let (time, kind) = (time.unwrap_or_default(), kind.unwrap_or_default());
    format!("{time}{letter}\t{kind}{}{ending}\n", spell(path))
}

fn spell(path: &[u8], readable: bool) -> String {
    if readable {
        return text::escape(path);
    }
    let mut spelled = String::with_capacity(path.len());
    for &byte in path {
        if byte.is_ascii_graphic() && byte != b'\\' {
            spelled.push(byte.into());
        } else {
            spelled += &format!("\\{byte:04o}");
        }
    }
    spelled
}

fn symbol(kind: FileKind) -> char {
    match kind {
        FileKind::BlockDevice => 'B',
        FileKind::CharDevice => 'C',
        FileKind::Directory => '/',
        FileKind::Fifo => '|',
        FileKind::Symlink => '@',
        FileKind::Socket => '=',
        FileKind::File => 'F',
    }
}

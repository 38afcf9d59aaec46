//! `cenote serve` and `cenote unserve`, and the part of `cenote create` that is about volumes.

use anyhow::{Context, Result, bail, ensure};

use crate::cli::volume::{Command, Nbd, NewVolume, Protocol};
use crate::control::Client;
use crate::control::protocol::Request;
use crate::control::volumes::{Export, ExportReport, Place, VolumeRequest};
use crate::paths;
use crate::properties::Setting;
use crate::text::{self, Align, Exit, Table, escape, size};

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Serve { all: true, .. } => serve_stored(client),
        Command::Serve { protocol: None, scripted, .. } => list(client, scripted),
        Command::Serve { protocol: Some(protocol), .. } => {
            let (name, export) = describe(protocol)?;
            serve(client, &name, export).with_context(|| format!("cannot serve '{name}'"))
        }
        Command::Unserve { force, volumes } => text::try_each(volumes, |name| {
            let request = Request::Volume(VolumeRequest::Unserve { name: name.clone(), force });
            client.ask_about(&name, &request).with_context(|| format!("cannot unserve '{name}'"))
        }),
    }
}

/// The volume that `create` was asked for, if any. Its block size is taken out of `settings`.
pub fn take_shape(
    flags: NewVolume,
    settings: &mut Vec<Setting>,
) -> Result<Option<cenote_engine::NewVolume>> {
    let given = settings.extract_if(.., |setting| setting.0 == "volblocksize");
    let blocks: Vec<_> = given.map(|setting| setting.1).chain(flags.block_size).collect();
    ensure!(blocks.len() <= 1, "property 'volblocksize' specified multiple times");
    ensure!(settings.iter().all(|it| it.0 != "volsize"), "give a volume's size with -V");
    let block_bytes = blocks.first().map(|text| size::parse(text)).transpose()?;
    let Some(size_bytes) = flags.size_bytes else {
        ensure!(blocks.is_empty(), "'volblocksize' does not apply to a filesystem; add -V SIZE");
        return Ok(None);
    };
    Ok(Some(cenote_engine::NewVolume { size_bytes, block_bytes, sparse: flags.sparse }))
}

fn describe(protocol: Protocol) -> Result<(String, Export)> {
    Ok(match protocol {
        Protocol::Nbd(Nbd { socket, listen, tls_dir, allow, insecure, volume }) => {
            let place = match listen {
                Some(_) if tls_dir.is_none() && !insecure => bail!(Exit::Usage(
                    "NBD over TCP needs TLS client certificates: give --tls-dir DIR, or --insecure \
                     to admit anyone who can reach the address"
                        .to_owned()
                )),
                Some(address) => Place::Tcp(address),
                None => Place::Socket(paths::absolute(&socket.unwrap_or_default())?),
            };
            let tls_dir = tls_dir.as_deref().map(paths::absolute).transpose()?;
            (volume, Export::Nbd { place, tls_dir, allow })
        }
        Protocol::Ublk { volume } => (volume, Export::Ublk { number: None }),
        Protocol::Nvme { transport, listen, allow, volume } => {
            (volume, Export::Nvme { transport, address: listen, allow })
        }
    })
}

fn serve_stored(client: &Client) -> Result<()> {
    text::try_each(client.run_dir.pools()?, |pool| {
        let mut idle: Vec<ExportReport> =
            client.ask(&pool, &Request::Volume(VolumeRequest::List))?;
        idle.retain(|report| report.target.is_none());
        idle.sort_by_key(|report| report.export.starts_last());
        text::try_each(idle, |ExportReport { volume, export, .. }| {
            serve(client, &volume, export).with_context(|| format!("cannot serve '{volume}'"))
        })
    })
}

fn serve(client: &Client, name: &str, export: Export) -> Result<()> {
    if let Export::Nbd { place, tls_dir, .. } = &export {
        let socket = if let Place::Socket(path) = place { Some(path) } else { None };
        let mounts = client.mounts(name)?;
        // A daemon that used its own mounts would keep them busy, and could wait on itself.
        for path in socket.into_iter().chain(tls_dir).map(|path| paths::resolve(path)) {
            let is_inside = mounts.iter().any(|mount| path.starts_with(&mount.real_path));
            ensure!(!is_inside, "'{}' is inside the pool itself; keep it outside", path.display());
        }
    }
    let request = Request::Volume(VolumeRequest::Serve { name: name.to_owned(), export });
    let report: ExportReport = client.ask_about(name, &request)?;
    text::print(&(escape(report.target.unwrap_or_default()) + "\n"))
}

fn list(client: &Client, scripted: bool) -> Result<()> {
    let titles = ["name", "protocol", "listen", "target", "allow"];
    let mut table = Table::new(titles.map(|title| (title, Align::Left)));
    let outcome = text::try_each(client.pools_or_all(&[])?, |pool| {
        let reports: Vec<ExportReport> =
            client.ask(&pool, &Request::Volume(VolumeRequest::List))?;
        for ExportReport { volume, export, target } in reports {
            let (protocol, listen, allow) = match export {
                Export::Nbd { place, tls_dir, allow } => {
                    let listen = match place {
                        Place::Socket(path) => path.display().to_string(),
                        Place::Tcp(address) => address.to_string(),
                    };
                    (if tls_dir.is_some() { "nbd/tls" } else { "nbd" }.to_owned(), listen, allow)
                }
                Export::Ublk { .. } => ("ublk".to_owned(), String::new(), Vec::new()),
                Export::Nvme { transport, address, allow } => {
                    (format!("nvme/{}", transport.name()), address.to_string(), allow)
                }
            };
            let cells = [volume, protocol, listen, target.unwrap_or_default(), allow.join(",")];
            table.push(cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }));
        }
        Ok(())
    });
    text::print(&table.render(scripted)).and(outcome)
}

//! The servers and devices through which volumes are being served.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cenote_block::nbd::{self, Credentials, Endpoint};
use cenote_block::{nvme, ublk};
use cenote_engine::Volume;

use crate::control::volumes::{Export, Place};

/// An NBD socket, which several volumes may share.
struct Listener {
    server: nbd::Server,
    tls_dir: Option<PathBuf>,
}

enum Means {
    Nbd(Place),
    Ublk(ublk::Device),
    Nvme(nvme::Target),
}

struct Served {
    volume: Volume,
    /// With the port or the device number that it got.
    export: Export,
    means: Means,
}

pub struct Running {
    pool_id: u64,
    served: Vec<Served>,
    listeners: BTreeMap<Place, Listener>,
}

/// Whether one volume cannot have both. Two kernel devices would each cache it, and miss the
/// other's writes.
pub fn overlaps(one: &Export, other: &Export) -> bool {
    match (one, other) {
        (Export::Nbd { place, .. }, Export::Nbd { place: other, .. }) => place == other,
        (Export::Nbd { .. }, _) | (_, Export::Nbd { .. }) => false,
        _ => true,
    }
}

fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~@".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

impl Running {
    pub fn new(pool_id: u64) -> Self {
        Self { pool_id, served: Vec::new(), listeners: BTreeMap::new() }
    }

    /// The same at every import and under any name, and different in every pool.
    fn identity(&self, volume: &Volume) -> u128 {
        u128::from(volume.id()) << 96 | u128::from(self.pool_id.wrapping_add(volume.id()))
    }

    fn find(&self, volume: &Volume, export: &Export) -> Option<&Served> {
        let is_it = |at: &&Served| at.volume.id() == volume.id() && overlaps(&at.export, export);
        self.served.iter().find(is_it)
    }

    /// What a client opens, if this export is running.
    pub fn target(&self, volume: &Volume, export: &Export) -> Option<String> {
        Some(match &self.find(volume, export)?.means {
            Means::Nbd(place) => {
                let scheme = if self.listeners[place].tls_dir.is_some() { "nbds" } else { "nbd" };
                let name = percent_encoded(&volume.name());
                match place {
                    Place::Tcp(address) => format!("{scheme}://{address}/{name}"),
                    Place::Socket(path) => {
                        let path = percent_encoded(&path.to_string_lossy());
                        format!("{scheme}+unix:///{name}?socket={path}")
                    }
                }
            }
            Means::Ublk(device) => device.path().display().to_string(),
            Means::Nvme(target) => target.nqn().to_owned(),
        })
    }

    /// Each volume, once for every export of it.
    pub fn exports(&self) -> impl Iterator<Item = (&Volume, &Export)> {
        self.served.iter().map(|served| (&served.volume, &served.export))
    }

    /// Returns the export as it should be stored. Asking again for one that runs changes nothing,
    /// except that its certificates are read again.
    pub fn start(&mut self, volume: &Volume, mut export: Export) -> Result<Export> {
        if let Some(running) = self.find(volume, &export).map(|served| served.export.clone()) {
            let are_ublk =
                matches!((&running, &export), (Export::Ublk { .. }, Export::Ublk { .. }));
            ensure!(
                running == export || are_ublk,
                "it is already served as {}, with other settings; `cenote unserve` it first",
                self.target(volume, &export).unwrap_or_default()
            );
            if let Export::Nbd { place, tls_dir: Some(folder), .. } = &running {
                self.listeners[place].server.renew_credentials(Credentials::load(folder)?);
            }
            return Ok(running);
        }
        let (disk, identity) = (Arc::new(volume.clone()), self.identity(volume));
        let device = ublk::Options { tag: identity as u64, number: None, announce_read_only: true };
        let means = match &mut export {
            Export::Nbd { place, tls_dir, allow } => {
                let names = allow.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
                *place = self.listen(place, tls_dir)?;
                self.listeners[place].server.add(volume.id(), disk, names);
                Means::Nbd(place.clone())
            }
            Export::Ublk { number } => {
                let device =
                    ublk::Device::start(disk, ublk::Options { number: *number, ..device })?;
                *number = Some(device.number());
                Means::Ublk(device)
            }
            Export::Nvme { transport, address, allow } => {
                let (transport, address) = (transport.name(), *address);
                let options = nvme::Options { transport, address, hosts: allow, identity, device };
                Means::Nvme(nvme::Target::start(disk, &options)?)
            }
        };
        self.served.push(Served { volume: volume.clone(), export: export.clone(), means });
        Ok(export)
    }

    /// Returns the place with the port that it got.
    fn listen(&mut self, place: &Place, tls_dir: &Option<PathBuf>) -> Result<Place> {
        if let Some(listener) = self.listeners.get(place) {
            ensure!(
                listener.tls_dir == *tls_dir,
                "other volumes are served there with other TLS settings; use theirs, or listen \
                 elsewhere"
            );
            return Ok(place.clone());
        }
        let endpoint = match place {
            Place::Socket(path) => Endpoint::Unix(path.clone()),
            Place::Tcp(address) => Endpoint::Tcp(*address),
        };
        let credentials = tls_dir.as_deref().map(Credentials::load).transpose()?;
        let server = nbd::Server::listen(&endpoint, credentials, nbd::Limits::default())?;
        let place = match server.endpoint() {
            Endpoint::Tcp(address) => Place::Tcp(*address),
            Endpoint::Unix(_) => place.clone(),
        };
        self.listeners.insert(place.clone(), Listener { server, tls_dir: tls_dir.clone() });
        Ok(place)
    }

    /// Fails if stopping these volumes would pull a disk from under this machine's kernel.
    pub fn require_unclaimed(&self, is_chosen: impl Fn(&Volume) -> bool) -> Result<()> {
        for served in self.served.iter().filter(|served| is_chosen(&served.volume)) {
            if let Means::Ublk(device) = &served.means {
                ensure!(
                    !device.is_claimed(),
                    "'{}' is busy: {} is mounted or held by the kernel; release it, or use -f",
                    served.volume.name(),
                    device.path().display()
                );
            }
        }
        Ok(())
    }

    /// Removes what the kernel still has of the volume from a daemon that died.
    pub fn remove_leftovers(&self, volume: &Volume) {
        // The subsystem goes first, since it holds the device and names it by its number.
        nvme::Target::remove_leftovers(self.identity(volume));
        ublk::Device::remove_leftovers(self.identity(volume) as u64);
    }

    /// Returns once no client can reach these exports, and no request is left in them.
    pub fn stop(&mut self, is_chosen: impl Fn(&Volume, &Export) -> bool) {
        for served in self.served.extract_if(.., |at| is_chosen(&at.volume, &at.export)) {
            if let Means::Nbd(place) = &served.means {
                self.listeners[place].server.remove(served.volume.id());
            }
        }
        let uses =
            |at: &Served, place: &Place| matches!(&at.means, Means::Nbd(own) if own == place);
        self.listeners.retain(|place, _| self.served.iter().any(|served| uses(served, place)));
    }
}

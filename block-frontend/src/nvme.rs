//! NVMe over TCP or RDMA: the kernel's `nvmet` target, set up through configfs on a ublk device.
//!
//! Each volume is a subsystem with one namespace. Ports and hosts are shared with other volumes,
//! other pools and the administrator, so they are removed only when nothing is left that needs them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::Disk;
use crate::error::{Error, Explain, Result};
use crate::ublk;

const ROOT: &str = "/sys/kernel/config/nvmet";
const NAMESPACE: &str = "namespaces/1";
/// Ports with other ids are the administrator's.
const OWN_PORTS: Range<u16> = 0xce00..0xcf00;
const MAX_NQN_BYTES: usize = 223;

pub struct Options<'a> {
    /// As the kernel names it: `tcp` or `rdma`.
    pub transport: &'a str,
    pub address: SocketAddr,
    /// The NQNs of the hosts that may connect.
    pub hosts: &'a [String],
    /// Names the volume for good, so that hosts know it again after a restart.
    pub identity: u128,
    pub device: ublk::Options,
}

/// Dropping it disconnects the hosts, and removes the subsystem and then the device.
pub struct Target {
    nqn: String,
    device: ublk::Device,
}

/// In the form of a version 8 UUID, whose content is the maker's own.
fn uuid(identity: u128) -> String {
    let hex = format!("{:032x}", identity & !(0xf << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-")
}

/// A host's name becomes that of a folder.
fn check_host(host: &str) -> Result<()> {
    let is_plain = !host.contains(|letter: char| letter == '/' || letter.is_control());
    if host.starts_with("nqn.") && host.len() <= MAX_NQN_BYTES && is_plain {
        return Ok(());
    }
    Err(Error(format!("{host:?} is not a host's NQN; see /etc/nvme/hostnqn on that host")))
}

fn path(kind: &str, name: impl Display) -> PathBuf {
    format!("{ROOT}/{kind}/{name}").into()
}

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn get(folder: &Path, attribute: &str) -> String {
    fs::read_to_string(folder.join(attribute)).unwrap_or_default().trim().to_owned()
}

fn set(folder: &Path, attribute: &str, value: &str) -> Result<()> {
    fs::write(folder.join(attribute), value).cannot(format_args!("set the target's {attribute}"))
}

/// Keeps another pool's daemon from removing a port or a host that this one is about to use.
fn lock() -> Result<File> {
    match File::open(ROOT).and_then(|root| root.lock().map(|()| root)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::missing_driver("NVMe target", "-a nvmet ublk_drv"))
        }
        locked => locked.cannot(format_args!("open {ROOT}")),
    }
}

/// This is the standard's form for those who have no domain to name a subsystem by.
fn nqn(identity: u128) -> String {
    format!("nqn.2014-08.org.nvmexpress:uuid:{}", uuid(identity))
}

/// A dead daemon's subsystem outlives its device.
fn remove_dead(nqn: &str) -> Result<()> {
    let _locked = lock()?;
    if Path::new(&get(&path("subsystems", nqn).join(NAMESPACE), "device_path")).exists() {
        return Err(Error(format!("{nqn} is being served already, from a copy of this pool")));
    }
    remove(nqn).cannot("remove what is left of an earlier target")
}

impl Target {
    /// Removes the subsystem that a dead daemon left of a volume, if there is one.
    pub fn remove_leftovers(identity: u128) {
        let nqn = nqn(identity);
        if path("subsystems", &nqn).exists()
            && let Err(error) = remove_dead(&nqn)
        {
            tracing::warn!(%error, nqn, "an NVMe subsystem is left behind");
        }
    }

    /// Returns once hosts can connect.
    pub fn start(disk: Arc<dyn Disk>, options: &Options<'_>) -> Result<Self> {
        options.hosts.iter().try_for_each(|host| check_host(host))?;
        if options.address.port() == 0 {
            return Err(Error("hosts need a port to connect to; 4420 is the usual one".to_owned()));
        }
        let nqn = nqn(options.identity);
        let subsystem = path("subsystems", &nqn);
        remove_dead(&nqn)?;
        // The target opens its device for writing, whatever the hosts will do.
        let device = ublk::Options { announce_read_only: false, ..options.device };
        let target = Self { device: ublk::Device::start(disk, device)?, nqn };
        lock().and_then(|_locked| target.configure(&subsystem, options))?;
        Ok(target)
    }

    /// The name that hosts connect to.
    pub fn nqn(&self) -> &str {
        &self.nqn
    }

    fn configure(&self, subsystem: &Path, options: &Options<'_>) -> Result<()> {
        let namespace = subsystem.join(NAMESPACE);
        fs::create_dir_all(&namespace).cannot("make the subsystem")?;
        set(subsystem, "attr_allow_any_host", "0")?;
        set(subsystem, "attr_model", "Cenote")?;
        set(subsystem, "attr_serial", &format!("{:016x}", options.identity as u64))?;
        set(&namespace, "device_uuid", &uuid(options.identity))?;
        set(&namespace, "device_path", &self.device.path().to_string_lossy())?;
        set(&namespace, "enable", "1")?;
        for name in options.hosts {
            let (host, link) = (path("hosts", name), subsystem.join("allowed_hosts").join(name));
            if !link.exists() {
                let allowed = fs::create_dir_all(&host).and_then(|()| symlink(host, link));
                allowed.cannot(format_args!("allow {name}"))?;
            }
        }
        // The first subsystem on a port makes the kernel listen.
        let Options { transport, address, .. } = options;
        let link = port(options)?.join("subsystems").join(&self.nqn);
        symlink(subsystem, link).map_err(|cause| {
            Error(format!(
                "the kernel cannot listen on {address}: {cause}; it takes a free port, the module \
                 nvmet_{transport}, and an address of this host that can carry {transport}. \
                 `cenote serve nbd` needs no driver"
            ))
        })
    }
}

/// The port with this address, made if there is none.
fn port(options: &Options<'_>) -> Result<PathBuf> {
    let attributes = [
        ("addr_trtype", options.transport.to_owned()),
        ("addr_adrfam", if options.address.is_ipv4() { "ipv4" } else { "ipv6" }.to_owned()),
        ("addr_traddr", options.address.ip().to_string()),
        ("addr_trsvcid", options.address.port().to_string()),
    ];
    let is_same = |port: &PathBuf| attributes.iter().all(|(name, value)| get(port, name) == *value);
    if let Some(port) = children(path("ports", "")).into_iter().find(is_same) {
        return Ok(port);
    }
    let port = OWN_PORTS.map(|id| path("ports", id)).find(|port| !port.exists());
    let port = port.ok_or("too many are in use").cannot("make a port")?;
    fs::create_dir(&port).cannot("make a port")?;
    attributes.iter().try_for_each(|(name, value)| set(&port, name, value))?;
    Ok(port)
}

/// Removes as much of a subsystem as exists.
fn remove(nqn: &str) -> io::Result<()> {
    let subsystem = path("subsystems", nqn);
    if !subsystem.exists() {
        return Ok(());
    }
    for port in children(path("ports", "")) {
        let (served, id) = (port.join("subsystems"), port.file_name().unwrap_or_default());
        if served.join(nqn).is_symlink() {
            fs::remove_file(served.join(nqn))?;
        }
        let is_own = id.to_string_lossy().parse().is_ok_and(|id| OWN_PORTS.contains(&id));
        if is_own && children(served).is_empty() {
            fs::remove_dir(port)?;
        }
    }
    for link in children(subsystem.join("allowed_hosts")) {
        fs::remove_file(&link)?;
        let host = path("hosts", link.file_name().unwrap_or_default().display());
        if get(&host, "dhchap_key").is_empty() {
            // The kernel refuses while another subsystem admits the host.
            let _ = fs::remove_dir(host);
        }
    }
    children(subsystem.join("namespaces")).into_iter().try_for_each(fs::remove_dir)?;
    fs::remove_dir(subsystem)
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Err(error) = lock().and_then(|_locked| remove(&self.nqn).cannot("remove it")) {
            tracing::warn!(%error, nqn = self.nqn, "an NVMe subsystem is left behind");
        }
    }
}

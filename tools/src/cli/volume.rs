//! The arguments of `cenote serve` and `cenote unserve`, and those of `cenote create` for a volume.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};

use crate::control::volumes::Transport;
use crate::text::size;

#[derive(Args)]
pub struct NewVolume {
    /// Make a volume of this size, to be served as a block device
    #[arg(short = 'V', id = "volume_size", value_name = "SIZE", value_parser = size::parse)]
    pub size_bytes: Option<u64>,
    /// Reserve no space for the volume
    #[arg(short, requires = "volume_size")]
    pub sparse: bool,
    /// The same as -o volblocksize=SIZE
    #[arg(short, value_name = "SIZE", requires = "volume_size")]
    pub block_size: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a volume, or a snapshot of one, as a block device; with no protocol, list the exports
    #[command(after_help = "Examples:
  cenote serve nbd --socket vol.sock tank/vol
  cenote serve")]
    #[command(args_conflicts_with_subcommands = true)]
    Serve {
        /// For scripts: list with no header, and tabs between fields
        #[arg(short = 'H')]
        scripted: bool,
        /// Start each stored export that is not running
        #[arg(short, conflicts_with = "scripted")]
        all: bool,
        #[command(subcommand)]
        protocol: Option<Protocol>,
    },
    /// Stop serving a volume, now and at later imports
    #[command(after_help = "Example:\n  cenote unserve tank/vol")]
    Unserve {
        /// Even if its ublk device is mounted
        #[arg(short)]
        force: bool,
        #[arg(value_name = "VOLUME", required = true)]
        volumes: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Protocol {
    /// To virtual machines and other NBD clients; prints the export's URI
    #[command(after_help = "Examples:
  cenote serve nbd --socket vol.sock tank/vol
  cenote serve nbd --listen 192.0.2.1:10809 --tls-dir /etc/pki/cenote tank/vol@v1")]
    Nbd(Nbd),
    /// To this machine's kernel; prints the block device
    #[command(after_help = "Example:\n  cenote serve ublk tank/vol")]
    Ublk { volume: String },
    /// To other machines, through the kernel's NVMe target; prints the subsystem's NQN
    #[command(after_help = "Example:
  cenote serve nvme --listen 192.0.2.1:4420 --allow nqn.2025-01.com.example:gpu1 tank/vol")]
    Nvme {
        #[arg(long, default_value = "tcp")]
        transport: Transport,
        #[arg(long, value_name = "ADDR:PORT")]
        listen: SocketAddr,
        /// A host that may connect; may be repeated
        #[arg(long, value_name = "HOSTNQN", required = true)]
        allow: Vec<String>,
        volume: String,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("place").required(true).args(["socket", "listen"])))]
pub struct Nbd {
    /// A Unix socket, which only the pool's owner and root may use
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// A TCP address; port 0 takes a free one
    #[arg(long, value_name = "ADDR:PORT")]
    pub listen: Option<SocketAddr>,
    /// Require TLS, with ca-cert.pem, server-cert.pem and server-key.pem from this folder
    #[arg(long, value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// Admit only clients whose certificate has this host name; may be repeated
    #[arg(long, value_name = "NAME", requires = "tls_dir", conflicts_with = "insecure")]
    pub allow: Vec<String>,
    /// Let anyone who can reach the TCP address read and write the volume, unencrypted
    #[arg(long, conflicts_with_all = ["tls_dir", "socket"])]
    pub insecure: bool,
    pub volume: String,
}

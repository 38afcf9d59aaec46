//! The arguments of the commands that watch a pool.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};

use super::format::Format;
use crate::text::time::Stamp;

#[derive(Subcommand)]
pub enum Command {
    /// Wait until background work has ended or is paused
    #[command(after_help = "Examples:
  cenote pool wait tank
  cenote pool wait -t resilver,remove tank 5")]
    Wait(Wait),
    /// Show the traffic and latency of pools and their devices
    #[command(after_help = "Examples:
  cenote pool iostat -v tank
  cenote pool iostat -vly tank 1 10")]
    Iostat(Iostat),
    /// Show the commands that have changed pools
    #[command(after_help = "Example:\n  cenote pool history -il tank")]
    History(History),
    /// Print metrics for Prometheus, or serve them over HTTP until interrupted
    #[command(after_help = "Examples:
  cenote pool metrics tank
  cenote pool metrics --listen 127.0.0.1:9134")]
    Metrics {
        /// Serve /metrics here, to anyone who can connect; a port alone means 127.0.0.1
        #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
        listen: Option<SocketAddr>,
        #[arg(value_name = "POOL")]
        pools: Vec<String>,
    },
}

/// In the order of OpenZFS's columns. The first and the third never occur.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Activity {
    Discard,
    Free,
    Initialize,
    Replace,
    Remove,
    Resilver,
    Scrub,
    Trim,
    #[value(alias = "raidz_expand")]
    Reshape,
    Rebalance,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub format: Format,
    /// Print the time before each line
    #[arg(short = 'T')]
    pub stamp: Option<Stamp>,
    /// What to wait for [default: everything]
    #[arg(short = 't', value_name = "ACTIVITY,...", value_delimiter = ',')]
    pub activities: Vec<Activity>,
    pub pool: String,
    /// Print the bytes that remain every so many seconds
    #[arg(value_parser = interval)]
    pub interval: Option<Duration>,
}

#[derive(Args)]
pub struct Iostat {
    #[command(flatten)]
    pub format: Format,
    /// Show each group and device
    #[arg(short)]
    pub verbose: bool,
    /// Show the mean latency of reads, writes and flushes
    #[arg(short)]
    pub latency: bool,
    /// Leave out the first report, which covers the time since the import
    #[arg(short = 'y')]
    pub recent_only: bool,
    /// Accepted for OpenZFS scripts; paths are always whole, and the header comes once
    #[arg(short = 'n', short_alias = 'P', action = clap::ArgAction::Count)]
    _as_usual: u8,
    /// Print the time before each report
    #[arg(short = 'T')]
    pub stamp: Option<Stamp>,
    /// Pools, or one pool and some of its devices; then seconds between reports, and their count
    #[arg(value_name = "POOL|DEVICE|INTERVAL|COUNT")]
    pub operands: Vec<String>,
}

#[derive(Args)]
pub struct History {
    /// Also show the failures that the daemon has logged
    #[arg(short)]
    pub internal: bool,
    /// Also show the user and the host
    #[arg(short)]
    pub long: bool,
    /// Print JSON
    #[arg(short, long)]
    pub json: bool,
    #[arg(value_name = "POOL")]
    pub pools: Vec<String>,
}

pub fn interval(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|interval| !interval.is_zero()).with_context(|| {
        format!("'{text}' is not an interval; write seconds above zero, such as 5 or 0.5")
    })
}

fn address(text: &str) -> Result<SocketAddr> {
    let on_loopback = text.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).ok().context("write a port, or an address such as 127.0.0.1:9134")
}

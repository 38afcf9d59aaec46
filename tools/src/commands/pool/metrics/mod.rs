//! `pool metrics`: the state of every pool, for Prometheus.
//!
//! The endpoint is a process of its own that asks the daemons like any other command. So no
//! daemon ever listens on a network, and one that has died is reported instead of falling silent.

mod caches;
mod health;
mod samples;

use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Method, Response, Server};

use crate::control::Client;
use crate::control::protocol::Request;
use crate::text;
use samples::Samples;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// So that one client that stops reading does not keep the others waiting.
const SERVING_THREADS: usize = 4;

pub fn run(client: &Client, listen: Option<SocketAddr>, pools: &[String]) -> Result<()> {
    let Some(address) = listen else { return text::print(&page(client, pools)?) };
    let listener = TcpListener::bind(address)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another address"))?;
    text::print(&format!("serving http://{}/metrics\n", listener.local_addr()?))?;
    let server = Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
    let serve = || {
        server.incoming_requests().for_each(|request| respond(client, pools, request));
        server.unblock();
    };
    std::thread::scope(|scope| (0..SERVING_THREADS).for_each(|_| drop(scope.spawn(serve))));
    Err(anyhow!("cannot accept connections on {address} any more; start the command again"))
}

fn respond(client: &Client, pools: &[String], request: tiny_http::Request) {
    let plain =
        |code: u16, text: &str| Response::from_string(format!("{text}\n")).with_status_code(code);
    let response = match (request.method(), request.url().split('?').next()) {
        (Method::Get | Method::Head, Some("/metrics")) => match page(client, pools) {
            Ok(page) => {
                let kind = Header::from_bytes("Content-Type", CONTENT_TYPE).expect("it is ASCII");
                Response::from_data(page).with_header(kind)
            }
            Err(error) => plain(500, &format!("{error:#}")),
        },
        (_, Some("/metrics")) => plain(405, "use GET"),
        _ => plain(404, "the metrics are at /metrics"),
    };
    // A client that has left is no failure of ours.
    let _ = request.respond(response);
}

fn page(client: &Client, named: &[String]) -> Result<String> {
    let mut samples = Samples::default();
    for pool in client.pools_or_all(named)? {
        let (report, labels) = (client.status(&pool).ok(), [("pool", pool.as_str())]);
        samples.gauge(
            "pool_up",
            "Whether the pool's daemon answers",
            &labels,
            report.is_some().into(),
        );
        report.iter().for_each(|report| samples.add_pool(report));
        if let Ok(stats) = client.ask(&pool, &Request::Stats) {
            samples.add_stats(&pool, &stats);
        }
        for dataset in client.datasets(&pool, usize::MAX, false).unwrap_or_default() {
            let labels = [labels[0], ("dataset", &dataset.name)];
            samples.gauge(
                "dataset_used_bytes",
                "Space with snapshots and descendants",
                &labels,
                dataset.used_bytes,
            );
            samples.gauge(
                "dataset_available_bytes",
                "Space that can be written",
                &labels,
                dataset.available_bytes,
            );
        }
    }
    samples.into_page()
}

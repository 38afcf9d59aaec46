//! `pool iostat`: what the devices have done since the import, and then in each interval.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cenote_pool::{MemberStatus, Traffic};
use serde_json::{Map, Value, json};

use super::listing::{NO_POOLS, POOLS};
use super::tree::Node;
use crate::cli::monitor::{self, Iostat};
use crate::control::Client;
use crate::control::protocol::PoolReport;
use crate::devices::members;
use crate::text::{self, Exit, escape, size, time};

const SECTIONS: [(&str, &[&str]); 4] = [
    ("capacity", &["alloc", "free"]),
    ("operations", &["read", "write"]),
    ("bandwidth", &["read", "write"]),
    ("total_wait", &["read", "write", "flush"]),
];
const KEYS: [&str; 9] = [
    "alloc_space",
    "free_space",
    "read_ops_per_second",
    "write_ops_per_second",
    "read_bytes_per_second",
    "write_bytes_per_second",
    "read_wait_ns",
    "write_wait_ns",
    "flush_wait_ns",
];
const FIRST_LATENCY: usize = 6;

struct Row {
    name: String,
    depth: usize,
    /// In the order of [`KEYS`]. A latency is absent if nothing was timed.
    figures: [Option<u64>; 9],
}

#[derive(Debug, PartialEq)]
struct Operands<'a> {
    names: &'a [String],
    interval: Option<Duration>,
    count: u64,
}

/// A pool's name starts with a letter, so up to two numbers at the end are never one.
fn split(operands: &[String]) -> Result<Operands<'_>> {
    let is_number = |word: &&String| word.chars().all(|one| one.is_ascii_digit() || one == '.');
    let (names, numbers) = operands
        .split_at(operands.len() - operands.iter().rev().take(2).take_while(is_number).count());
    let usage = |error: anyhow::Error| Exit::Usage(error.to_string());
    let interval =
        numbers.first().map(|text| monitor::interval(text)).transpose().map_err(usage)?;
    let count = match numbers {
        [_] => u64::MAX,
        [_, text] => match text.parse() {
            Ok(count @ 1..) => count,
            _ => bail!(Exit::Usage(format!(
                "'{text}' is not a count; write a whole number above zero"
            ))),
        },
        _ => 1,
    };
    Ok(Operands { names, interval, count })
}

pub fn show(client: &Client, arguments: &Iostat) -> Result<()> {
    let Operands { names, interval, count } = split(&arguments.operands)?;
    let running = client.run_dir.pools()?;
    let has_devices = names.iter().skip(1).any(|name| !running.contains(name));
    let (pools, devices) = names.split_at(if has_devices { 1 } else { names.len() });
    let sample = || -> Result<Vec<PoolReport>> {
        let open =
            |pool: String| client.status(&pool).with_context(|| format!("cannot open '{pool}'"));
        client.pools_or_all(pools)?.into_iter().map(open).collect()
    };
    let mut earlier =
        if arguments.recent_only && interval.is_some() { sample()? } else { Vec::new() };
    for number in 0..count {
        if let Some(interval) = interval.filter(|_| number > 0 || arguments.recent_only) {
            std::thread::sleep(interval);
        }
        let reports = sample()?;
        let tables = reports.iter().map(|report| {
            let earlier = earlier.iter().find(|earlier| earlier.pid == report.pid);
            Ok((
                report.status.pool.name.clone(),
                rows(report, earlier, devices, arguments.verbose)?,
            ))
        });
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let page = match &tables[..] {
            _ if arguments.format.json => POOLS.json("iostat", tables.iter().map(entry).collect()),
            [] if interval.is_none() => NO_POOLS.to_owned(),
            _ => render(arguments, &tables, number == 0),
        };
        if !text::print_while_read(&page)? {
            break;
        }
        earlier = reports;
    }
    Ok(())
}

fn rows(
    report: &PoolReport,
    earlier: Option<&PoolReport>,
    devices: &[String],
    verbose: bool,
) -> Result<Vec<Row>> {
    let pool = &report.status.pool;
    let elapsed = report.uptime.saturating_sub(earlier.map_or(Duration::ZERO, |then| then.uptime));
    let before = earlier.iter().flat_map(|then| members::all(&then.status.pool));
    let before: HashMap<_, _> = before.map(|member| (member.id, member)).collect();
    let row = |(depth, node): (usize, &Node<'_>)| {
        let [reads, writes, flushes] = [0, 1, 2].map(|kind| {
            let counters = |member: &MemberStatus| {
                counters([&member.reads, &member.writes, &member.flushes][kind])
            };
            node.members().fold([0; 4], |sum, member| {
                let (now, then) = (
                    counters(member),
                    before.get(&member.id).map_or([0; 4], |then| counters(then)),
                );
                std::array::from_fn(|index| sum[index] + now[index].saturating_sub(then[index]))
            })
        });
        let rate = |amount: u64| Some((amount as f64 / elapsed.as_secs_f64()).round() as u64);
        let mean = |[.., timed, nanoseconds]: [u64; 4]| nanoseconds.checked_div(timed);
        let (size, allocated) = if node.name == pool.name {
            (pool.raw_size_bytes, pool.raw_allocated_bytes)
        } else {
            node.space()
        };
        let figures = [
            Some(allocated),
            Some(size.saturating_sub(allocated)),
            rate(reads[0]),
            rate(writes[0]),
            rate(reads[1]),
            rate(writes[1]),
            mean(reads),
            mean(writes),
            mean(flushes),
        ];
        Row { name: node.name.clone(), depth, figures }
    };
    let (root, auxiliaries) = (Node::of_pool(pool), Node::auxiliaries(pool));
    let mut nodes = root.descend();
    nodes.extend(auxiliaries.iter().flat_map(Node::descend).map(|(depth, node)| (depth + 1, node)));
    if devices.is_empty() {
        return Ok(nodes
            .into_iter()
            .filter(|(depth, _)| verbose || *depth == 0)
            .map(row)
            .collect());
    }
    let chosen = devices.iter().map(|word| {
        let id = members::find(pool, word).map(|member| member.id);
        let is_it = |node: &&Node<'_>| {
            node.name == *word
                || node.member.is_some_and(|member| id.as_ref().is_ok_and(|id| *id == member.id))
        };
        let found = nodes.iter().map(|(_, node)| *node).find(is_it);
        found
            .map(|node| row((1, node)))
            .with_context(|| format!("'{word}' is neither a pool nor a device of '{}'", pool.name))
    });
    chosen.collect()
}

fn counters(traffic: &Traffic) -> [u64; 4] {
    [traffic.operations, traffic.bytes, traffic.timed_operations, traffic.timed_nanoseconds]
}

fn entry((pool, rows): &(String, Vec<Row>)) -> (String, Value) {
    let figures = |row: &Row| {
        let figures: Map<_, _> = KEYS
            .iter()
            .zip(row.figures)
            .map(|(key, figure)| (key.to_string(), json!(figure)))
            .collect();
        (row.name.clone(), figures)
    };
    let vdevs: Value = rows.iter().map(figures).collect();
    (pool.clone(), json!({ "name": pool, "vdevs": vdevs }))
}

fn render(arguments: &Iostat, tables: &[(String, Vec<Row>)], is_first: bool) -> String {
    let format = arguments.format;
    let sections = &SECTIONS[..SECTIONS.len() - usize::from(!arguments.latency)];
    let titles: Vec<_> =
        sections.iter().flat_map(|section| section.1).map(|title| title.to_string()).collect();
    let cells = |row: &Row| -> Vec<String> {
        let cell = |(index, figure): (usize, &Option<u64>)| match *figure {
            None => "-".to_owned(),
            Some(figure) if format.exact => figure.to_string(),
            Some(nanoseconds) if index >= FIRST_LATENCY => time::latency(nanoseconds),
            Some(figure) => size::count(figure),
        };
        row.figures[..titles.len()].iter().enumerate().map(cell).collect()
    };
    let rows = tables.iter().flat_map(|table| &table.1);
    let mut page = time::stamp(arguments.stamp);
    if format.scripted {
        page.extend(rows.map(|row| format!("{}\t{}\n", escape(&row.name), cells(row).join("\t"))));
        return page;
    }

    let label = |row: &Row| "  ".repeat(row.depth) + &escape(&row.name);
    let label_width = rows.clone().map(|row| label(row).chars().count()).fold(10, usize::max);
    let width = if format.exact { 14 } else { 5 };
    let line = |label: &str, cells: &[String]| {
        let cells: String = cells.iter().map(|cell| format!("  {cell:>width$}")).collect();
        format!("{label:label_width$}{cells}\n")
    };
    let rule = line(&"-".repeat(label_width), &vec!["-".repeat(width); titles.len()]);
    // A report of one line goes under the header before it.
    let is_one_line = rows.clone().count() == 1;
    if is_first || !is_one_line {
        let heading = |(title, columns): &(&str, &[&str])| {
            format!("  {title:^0$}", columns.len() * (width + 2) - 2)
        };
        let headings: String = sections.iter().map(heading).collect();
        page +=
            &format!("{:label_width$}{}\n{}{rule}", "", headings.trim_end(), line("pool", &titles));
    }
    page.extend(rows.map(|row| line(&label(row), &cells(row))));
    if is_one_line { page } else { page + &rule }
}

//! `pool history`.

use anyhow::Result;
use cenote_engine::HistoryEntry;
use serde_json::{Map, json};

use super::listing::{NO_POOLS, POOLS};
use crate::cli::monitor::History;
use crate::control::Client;
use crate::control::protocol::Request;
use crate::text::{self, escape, time};

pub fn show(client: &Client, arguments: &History) -> Result<()> {
    let (mut page, mut pools) = (String::new(), Map::new());
    let outcome = client.each_pool(&arguments.pools, "open", |pool| {
        let mut entries: Vec<HistoryEntry> = client.ask(pool, &Request::History)?;
        entries.retain(|entry| arguments.internal || entry.uid.is_some());
        let lines: String = entries.iter().map(|entry| line(entry, arguments.long)).collect();
        page += &format!("History for '{pool}':\n{lines}\n");
        let history: Vec<_> = entries.iter().map(fields).collect();
        pools.insert(pool.to_owned(), json!({ "name": pool, "history": history }));
        Ok(())
    });
    let printed = match &page[..] {
        _ if arguments.json => POOLS.print_json("history", pools),
        "" if outcome.is_ok() => text::print(NO_POOLS),
        page => text::print(page),
    };
    printed.and(outcome)
}

fn line(entry: &HistoryEntry, long: bool) -> String {
    let (date, text) = (time::date(entry.time.seconds, time::SORTABLE), escape(&entry.text));
    let (mark, user) =
        entry.uid.map_or(("[internal] ", String::new()), |uid| ("", format!("user {uid} ")));
    let origin = if long { format!(" [{user}on {}]", escape(&entry.host)) } else { String::new() };
    format!("{date} {mark}{text}{origin}\n")
}

fn fields(entry: &HistoryEntry) -> serde_json::Value {
    let kind = if entry.uid.is_some() { "command" } else { "event" };
    json!({ "time": entry.time.seconds, kind: entry.text, "uid": entry.uid, "host": entry.host })
}

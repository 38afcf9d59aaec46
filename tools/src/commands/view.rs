//! Prints properties, of pools and datasets alike: a row for each subject (`list`), a row for
//! each property (`get`), or JSON in the shape that OpenZFS 2.3 uses.

use anyhow::{Result, bail};
use cenote_engine::PropertySource;
use serde_json::{Map, json};

use crate::cli::{Field, Format, Query};
use crate::properties;
use crate::text::{self, Align, Exit, Table, size, time};

/// Values of one property compare in their natural order, with the absent last.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Bytes(u64),
    /// Bytes, where zero means none.
    Limit(u64),
    Number(u64),
    Percent(u64),
    Ratio {
        hundredths: u64,
    },
    Date {
        unix_seconds: i64,
    },
    Text(String),
    Absent,
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    fn render(&self, exact: bool) -> String {
        let unit = |unit| if exact { "" } else { unit };
        match *self {
            Self::Limit(0) if !exact => "none".to_owned(),
            Self::Bytes(bytes) | Self::Limit(bytes) if !exact => size::format(bytes),
            Self::Bytes(number) | Self::Limit(number) | Self::Number(number) => number.to_string(),
            Self::Percent(percent) => format!("{percent}{}", unit("%")),
            Self::Ratio { hundredths } => {
                format!("{}.{:02}{}", hundredths / 100, hundredths % 100, unit("x"))
            }
            Self::Date { unix_seconds } if exact => unix_seconds.to_string(),
            Self::Date { unix_seconds } => time::date(unix_seconds, time::TO_THE_MINUTE),
            Self::Text(ref text) => text.clone(),
            Self::Absent => "-".to_owned(),
        }
    }
}

#[derive(Clone)]
pub struct Cell {
    pub property: String,
    pub value: Value,
    /// `None` for what is measured rather than set.
    pub source: Option<PropertySource>,
}

impl Cell {
    pub fn measured(property: &str, value: Value) -> Self {
        Self { property: property.to_owned(), value, source: None }
    }

    fn source_text(&self) -> String {
        match &self.source {
            None => "-".to_owned(),
            Some(PropertySource::Default) => "default".to_owned(),
            Some(PropertySource::Received) => "received".to_owned(),
            Some(PropertySource::Local) => "local".to_owned(),
            Some(PropertySource::Inherited { from }) => format!("inherited from {from}"),
        }
    }

    fn json(&self, exact: bool) -> serde_json::Value {
        let (kind, data) = match &self.source {
            None => ("NONE", "-"),
            Some(PropertySource::Default) => ("DEFAULT", "-"),
            Some(PropertySource::Received) => ("RECEIVED", "-"),
            Some(PropertySource::Local) => ("LOCAL", "-"),
            Some(PropertySource::Inherited { from }) => ("INHERITED", from.as_str()),
        };
        json!({ "value": self.value.render(exact), "source": { "type": kind, "data": data } })
    }
}

/// A pool or a dataset, with all its properties.
pub struct Subject {
    pub name: String,
    /// The fields that identify it in JSON.
    pub heading: serde_json::Value,
    pub cells: Vec<Cell>,
}

impl Subject {
    pub fn cell(&self, property: &str) -> Cell {
        let value = if property == "name" { Value::text(&self.name) } else { Value::Absent };
        let found = self.cells.iter().find(|cell| cell.property == property);
        found.cloned().unwrap_or_else(|| Cell::measured(property, value))
    }
}

/// Pools, or datasets.
pub struct Family {
    /// The OpenZFS program whose JSON this follows.
    pub program: &'static str,
    pub plural: &'static str,
    pub is_property: fn(&str) -> bool,
}

impl Family {
    /// Checks the names of properties, and spells them out.
    pub fn resolve<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
        let resolve = |name| match properties::full_name(name) {
            full if full == "name" || (self.is_property)(full) => Ok(full.to_owned()),
            _ => bail!(Exit::Usage(format!(
                "bad property list: invalid property '{name}'; `get all` shows the valid ones"
            ))),
        };
        names.into_iter().map(resolve).collect()
    }

    /// The properties that a `get` asks for; `None` means all.
    pub fn queried(&self, query: &Query) -> Result<Option<Vec<String>>> {
        (query.properties != "all").then(|| self.resolve(query.properties.split(','))).transpose()
    }

    pub fn list(&self, subjects: &[Subject], columns: &[String], format: Format) -> Result<()> {
        let cells = |subject: &Subject| columns.iter().map(|name| subject.cell(name)).collect();
        let rows: Vec<(_, Vec<_>)> = subjects.iter().map(|one| (one, cells(one))).collect();
        if format.json {
            return self.print_properties("list", &rows, format);
        }
        if rows.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(columns.iter().enumerate().map(|(column, name)| {
            let is_text = rows.iter().any(|row| matches!(row.1[column].value, Value::Text(_)));
            (properties::short_name(name), if is_text { Align::Left } else { Align::Right })
        }));
        for (_, cells) in rows {
            table.push(cells.iter().map(|cell| cell.value.render(format.exact)));
        }
        text::print(&table.render(format.scripted))
    }

    pub fn get(
        &self,
        subjects: &[Subject],
        wanted: Option<Vec<String>>,
        query: &Query,
        shown: impl Fn(&Cell) -> bool,
    ) -> Result<()> {
        let cells = |subject: &Subject| {
            let all = match &wanted {
                Some(names) => names.iter().map(|name| subject.cell(name)).collect(),
                None => subject.cells.clone(),
            };
            all.into_iter().filter(&shown).collect()
        };
        let rows: Vec<(_, Vec<_>)> = subjects.iter().map(|one| (one, cells(one))).collect();
        if query.format.json {
            return self.print_properties("get", &rows, query.format);
        }
        if rows.is_empty() {
            return Ok(());
        }
        let title = |field: &Field| ["name", "property", "value", "source"][*field as usize];
        let mut table = Table::new(query.fields.iter().map(|field| (title(field), Align::Left)));
        for (subject, cell) in rows.iter().flat_map(|row| row.1.iter().map(|cell| (row.0, cell))) {
            table.push(query.fields.iter().map(|field| match field {
                Field::Name => subject.name.clone(),
                Field::Property => cell.property.clone(),
                Field::Value => cell.value.render(query.format.exact),
                Field::Source => cell.source_text(),
            }));
        }
        text::print(&table.render(query.format.scripted))
    }

    fn print_properties(
        &self,
        verb: &str,
        rows: &[(&Subject, Vec<Cell>)],
        format: Format,
    ) -> Result<()> {
        let entries = rows.iter().map(|(subject, cells)| {
            let cells = cells.iter().filter(|cell| cell.property != "name");
            let mut entry = subject.heading.clone();
            entry["properties"] =
                cells.map(|cell| (&cell.property, cell.json(format.exact))).collect();
            (subject.name.clone(), entry)
        });
        self.print_json(verb, entries.collect())
    }

    pub fn print_json(&self, verb: &str, entries: Map<String, serde_json::Value>) -> Result<()> {
        text::print(&self.json(verb, entries))
    }

    /// One line.
    pub fn json(&self, verb: &str, entries: Map<String, serde_json::Value>) -> String {
        let command = format!("{} {verb}", self.program);
        let version = json!({ "command": command, "vers_major": 0, "vers_minor": 1 });
        format!("{}\n", json!({ "output_version": version, self.plural: entries }))
    }
}

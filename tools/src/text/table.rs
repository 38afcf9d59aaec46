//! Columns: aligned under a header for people, or separated by tabs for scripts.

use super::escape;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub struct Table {
    alignments: Vec<Align>,
    /// The header comes first. Every cell is already escaped.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (header, alignments) =
            columns.into_iter().map(|(title, align)| (escape(title).to_uppercase(), align)).unzip();
        Self { alignments, rows: vec![header] }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(escape).collect());
    }

    pub fn render(&self, scripted: bool) -> String {
        if scripted {
            return self.rows[1..].iter().map(|row| row.join("\t") + "\n").collect();
        }
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let columns: Vec<_> = (0..self.alignments.len()).map(width).zip(&self.alignments).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&columns).map(|(cell, &(width, align))| {
                let padding = " ".repeat(width - cell.chars().count());
                match align {
                    Align::Left => format!("{cell}{padding}  "),
                    Align::Right => format!("{padding}{cell}  "),
                }
            });
            format!("{}\n", cells.collect::<String>().trim_end())
        };
        self.rows.iter().map(line).collect()
    }
}

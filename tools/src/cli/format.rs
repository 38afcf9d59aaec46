//! The flags that shape the output of commands that list things.

use clap::{Args, ValueEnum};

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// For scripts: no header, and tabs between fields
    #[arg(short = 'H')]
    pub scripted: bool,
    /// Print exact numbers
    #[arg(short = 'p')]
    pub exact: bool,
    /// Print JSON
    #[arg(short, long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Field {
    Name,
    Property,
    Value,
    Source,
}

// What `get` and `pool get` share.
#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub format: Format,
    /// The fields to show
    #[arg(short = 'o', value_name = "FIELD,...", value_delimiter = ',')]
    #[arg(default_value = "name,property,value,source")]
    pub fields: Vec<Field>,
    /// Names separated by commas, or `all`
    pub properties: String,
}

//! Man pages and shell completions, generated from the commands' own definitions.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Command;
use crate::text;

pub fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "cenote", &mut script);
    text::print(&String::from_utf8(script)?)
}

pub fn write_man_pages(folder: &Path) -> Result<()> {
    let mut command = Command::command().disable_help_subcommand(true);
    command.build();
    let write = || fs::create_dir_all(folder).and_then(|()| write_pages(&command, folder));
    write().with_context(|| format!("cannot write the man pages to '{}'", folder.display()))
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("Cenote ", env!("CARGO_PKG_VERSION"));
    // The generator's own synopsis leaves out the values that options take.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    clap_mangen::Man::new(command.clone().override_usage(usage))
        .source(source)
        .generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| write_pages(below, folder))
}

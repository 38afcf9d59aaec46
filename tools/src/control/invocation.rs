//! The command line that a request comes from.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cenote_pool::Entropy;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::text::escape;

/// A command with very many operands is cut here, since each of its requests carries the line.
const MAX_LINE_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The same in all the requests of one command.
    pub id: u64,
    pub line: String,
}

impl Invocation {
    pub(crate) fn current() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        if let Some(program) = words.first_mut() {
            *program = Path::new(program).file_name().unwrap_or_default().into();
        }
        Self { id: Host.next_u64(), line: join(words.iter().map(|word| word.as_bytes())) }
    }
}

/// Quoted so that pasting the line into a shell runs nothing but the command.
fn join<'a>(words: impl Iterator<Item = &'a [u8]>) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    let mut line = String::new();
    for word in words {
        let mut text = escape(word);
        if word.is_empty() || !word.iter().all(is_plain) {
            text = format!("'{}'", text.replace('\'', r"'\''"));
        }
        if line.len() + text.len() > MAX_LINE_BYTES {
            return line + "...";
        }
        line += &(text + " ");
    }
    line.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stay_words_and_a_long_line_is_cut_between_them() {
        let line = |words: &[&str]| join(words.iter().map(|word| word.as_bytes()));
        assert_eq!(line(&["zfs", "set", "a:b=it's $x\n", ""]), r"zfs set 'a:b=it'\''s $x\x0a' ''");
        assert_eq!(line(&["zfs", &"a b".repeat(MAX_LINE_BYTES), "tank"]), "zfs ...");
    }
}

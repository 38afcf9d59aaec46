//! Keeps names and values from acting on a terminal or splitting a script's fields.

/// Spells as `\xNN` the bytes of control characters, direction overrides and invalid UTF-8.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    let spell =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let mut escaped = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            let rearranges = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || rearranges {
                escaped += &spell(character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                escaped.push(character);
            }
        }
        escaped += &spell(chunk.invalid());
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_text_passes() {
        assert_eq!(escape("données 猫.txt"), "données 猫.txt");
        assert_eq!(escape("a\tb\n\x1b[2J"), r"a\x09b\x0a\x1b[2J");
        assert_eq!(escape("\u{9b}\u{202e}"), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(escape(b"a\xffb"), r"a\xffb");
    }
}

//! Text from the source, made fit to be shown. It stays text, and it is never a key.

use std::fmt::Write;

use nvme::Nqn;

/// A key that was pasted where a name belongs is still a secret.
pub fn holds_key(text: &str) -> bool {
    text.contains("DHHC-") || text.contains("NVMeTLSkey-")
}

pub fn is_nqn(text: &str) -> bool {
    text.parse::<Nqn>().is_ok() && !text.contains(char::is_whitespace) && !holds_key(text)
}

/// Whether the YAML would name the same file. Its values are trimmed, and start at its folder.
pub fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.trim() == text && !text.contains('\0') && !holds_key(text)
}

pub fn without_keys(text: &str) -> String {
    let words = text.split(' ').map(|word| if holds_key(word) { "<a key>" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

/// One line that a terminal shows and does not obey, and that every YAML parser takes.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        let is_plain = character.is_ascii_graphic() || character.escape_debug().len() == 1;
        match u32::from(character) {
            _ if is_plain => shown.push(character),
            code @ ..=0xffff => _ = write!(shown, "\\u{code:04x}"),
            code => _ = write!(shown, "\\U{code:08x}"),
        }
    }
    shown
}

/// A YAML scalar that reads back as `text`.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

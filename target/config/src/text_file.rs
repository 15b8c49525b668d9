//! Reads a text file of bounded size.

use std::io::Read;
use std::path::Path;

use crate::diagnostic::Diagnostic;

const MAX_FILE_BYTES: u64 = 8 << 20;

/// UTF-8, or UTF-16 with a byte-order mark, as Windows editors save it.
pub fn read_text(file: &Path) -> Result<String, Diagnostic> {
    let refuse =
        |cause: String, cure| Diagnostic::new(format!("{}: {cause}", file.display()), cure);
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            refuse(error.to_string(), "check the path, and that this user may read it")
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refuse(
            "the file is larger than 8 MiB".into(),
            "check the path, or split it with `include`",
        ));
    }
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
            .ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| refuse("the file is not text".into(), "save it as UTF-8"))
}

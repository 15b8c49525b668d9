//! A file with a host's keys.

use std::fmt::Display;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::str::FromStr;

use zeroize::Zeroizing;

use super::field::{Field, Result};
use super::notes::Notes;

const MAX_BYTES: usize = 4096;
const OTHERS_MAY_READ: u32 = 0o004;

/// `command` is that of nvme-cli which makes such a key. Offline, there is none.
pub fn read<K: FromStr<Err: Display>>(
    field: Option<Field>,
    command: &str,
    notes: &mut Notes,
) -> Result<Option<K>> {
    let Some(field) = field else { return Ok(None) };
    let path = field.path()?;
    if notes.offline {
        return Ok(None);
    }
    let refuse = |cause: &dyn Display| {
        field.error(
            format!("{}: {cause}", path.display()),
            format!("write the output of `nvme {command}` to that file"),
        )
    };
    let metadata = path.metadata().map_err(|error| refuse(&error))?;
    // A pipe would block a reload for ever.
    if !metadata.is_file() {
        return Err(refuse(&"this is not a file"));
    }
    // With all the room at once, since growing would leave copies behind.
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_BYTES));
    let read = std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text));
    if read.map_err(|error| refuse(&error))? > MAX_BYTES {
        return Err(refuse(&"the file is larger than 4 KiB"));
    }
    if !text.contains(':') {
        return Err(refuse(&"the file holds no key"));
    }
    let key = text.trim_start_matches('\u{feff}').parse().map_err(|error| refuse(&error))?;
    if metadata.permissions().mode() & OTHERS_MAY_READ != 0 {
        let cause = format!("every user can read the keys in {}", path.display());
        notes.warnings.push(field.error(cause, "run `chmod o-r` on it, and change the keys"));
    }
    Ok(Some(key))
}

//! The names of pools, volumes and snapshots.

/// As much as the Container Storage Interface may ask for.
pub const MAX_NAME_BYTES: usize = 128;

/// A name needs no quoting in a URL, a shell, a table or a log. The error is the cure.
pub fn check_name(text: &str) -> Result<(), String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
    if is_plain && starts_well && text.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!(
        "use up to {MAX_NAME_BYTES} letters, digits, `.`, `_` and `-`, starting with a letter or digit"
    ))
}

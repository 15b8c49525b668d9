//! What a caller may ask for.

use config::format_size;
use nvme::Nqn;

use super::model::{Labels, Limits, MAX_BYTES, UNIT_BYTES};
use super::refusal::{Code, Result};

pub const MAX_LABELS: usize = 64;
pub const MAX_LABEL_BYTES: usize = 256;
pub const MAX_GRANTS: usize = 4096;
pub const MAX_SNAPSHOT_VOLUMES: usize = 64;

pub fn name(kind: &str, name: &str) -> Result<()> {
    config::check_name(name)
        .map_err(|cure| Code::Invalid.because(format!("that is no name for a {kind}"), cure))
}

/// A call that is repeated must not find another in the place of one that it has deleted.
pub fn new_name(kind: &str, text: &str) -> Result<()> {
    let refuse = || {
        Code::Invalid
            .because(format!("a {kind} cannot have a UUID as its name"), "put a word before it")
    };
    name(kind, text).and(text.parse::<uuid::Uuid>().is_err().then_some(()).ok_or_else(refuse))
}

/// Rounds it up.
pub fn size(bytes: u64) -> Result<u64> {
    let refuse = || {
        let cure = format!("give from 1 byte to {}", format_size(MAX_BYTES));
        Code::Invalid.because(format!("a volume cannot have {bytes} bytes"), cure)
    };
    (1..=MAX_BYTES).contains(&bytes).then(|| bytes.next_multiple_of(UNIT_BYTES)).ok_or_else(refuse)
}

pub fn labels(labels: &Labels) -> Result<()> {
    let is_plain =
        |text: &String| text.len() <= MAX_LABEL_BYTES && !text.contains(char::is_control);
    let is_sound = |(key, value): (&String, &String)| {
        !key.is_empty() && !key.contains('=') && is_plain(key) && is_plain(value)
    };
    if labels.len() <= MAX_LABELS && labels.iter().all(is_sound) {
        return Ok(());
    }
    let cure = format!(
        "give up to {MAX_LABELS}, with keys and values of up to {MAX_LABEL_BYTES} bytes and no control \
         characters; a key is not empty, and has no `=`"
    );
    Err(Code::Invalid.because("these labels cannot be kept", cure))
}

pub fn limits(limits: Limits) -> Result<()> {
    // Clients read these as signed.
    if limits.iops.max(limits.bytes_per_second) > Some(i64::MAX as u64) {
        return Err(
            Code::Invalid.because("that limit is too large", "leave it out to have no limit")
        );
    }
    let stops = [limits.iops, limits.bytes_per_second].contains(&Some(0));
    let refuse = || {
        Code::Invalid.because("a limit of 0 would stop all I/O", "leave it out to have no limit")
    };
    (!stops).then_some(()).ok_or_else(refuse)
}

/// For a host or a subsystem.
pub fn nqn(text: &str) -> Result<Nqn> {
    let nqn =
        text.parse::<Nqn>().ok().filter(|own| text.starts_with("nqn.") && !own.is_discovery());
    nqn.ok_or_else(|| {
        let cure = "give up to 223 bytes that start with `nqn.`, as in /etc/nvme/hostnqn, and not discovery's own";
        Code::Invalid.because("that is no NQN", cure)
    })
}

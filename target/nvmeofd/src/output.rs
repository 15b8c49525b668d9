//! Standard output.

use std::io::Write;

use crate::failure::{Failure, Result};

pub fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("keys are strings") + "\n"
}

/// A reader that has gone, as `head` does, is no error worth a message.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => Failure { status: 0, errors: Vec::new() },
        _ => Failure::failed(format!("cannot write the output: {error}"), "check where it goes"),
    })
}

//! Why a command failed, and the exit status that says so.

use std::io::Write;
use std::process::ExitCode;

use config::Diagnostic;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub status: u8,
    /// Each with its place and cause, and then its cure.
    pub errors: Vec<(String, String)>,
}

impl Failure {
    /// The request was sound, but could not be carried out.
    pub fn failed(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::from(Diagnostic::new(cause, cure)).at_run_time()
    }

    pub fn at_run_time(self) -> Self {
        Self { status: 1, ..self }
    }

    pub fn report(&self) -> ExitCode {
        for (cause, cure) in &self.errors {
            let _ = writeln!(std::io::stderr(), "{}", Diagnostic::new(cause, cure));
        }
        ExitCode::from(self.status)
    }
}

/// Bad usage or configuration.
impl From<Vec<Diagnostic>> for Failure {
    fn from(all: Vec<Diagnostic>) -> Self {
        Self { status: 2, errors: all.into_iter().map(|one| (one.summary(), one.cure)).collect() }
    }
}

impl From<Diagnostic> for Failure {
    fn from(one: Diagnostic) -> Self {
        vec![one].into()
    }
}

/// A failure to take something that another target could have.
pub struct Refused {
    pub failure: Failure,
    /// A target that is dying will let go of it.
    pub in_use: bool,
}

/// For a call that fails only when the machine runs short.
pub fn system(what: &'static str) -> impl Fn(std::io::Error) -> Failure {
    move |error| {
        let cure = "check the limits on memory, threads and open files";
        Failure::failed(format!("cannot {what}: {error}"), cure)
    }
}

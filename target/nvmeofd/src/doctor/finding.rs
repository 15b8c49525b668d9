//! One result of a check, and its cure.

use std::fmt;

use config::{Diagnostic, printable};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub text: String,
    pub cure: Option<String>,
}

impl Finding {
    pub(super) fn ok(text: String) -> Self {
        Self { level: Level::Ok, text, cure: None }
    }

    pub(super) fn warning(text: String, cure: impl Into<String>) -> Self {
        Self { level: Level::Warning, text, cure: Some(cure.into()) }
    }

    pub(super) fn error(text: String, cure: impl Into<String>) -> Self {
        Self { level: Level::Error, ..Self::warning(text, cure) }
    }

    /// So that `serve` fails with the same words.
    pub(crate) fn into_error(self) -> Option<Diagnostic> {
        (self.level == Level::Error)
            .then(|| Diagnostic::new(self.text, self.cure.unwrap_or_default()))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.level).to_lowercase(), printable(&self.text))?;
        self.cure.iter().try_for_each(|cure| write!(f, "\n  help: {}", printable(cure)))
    }
}

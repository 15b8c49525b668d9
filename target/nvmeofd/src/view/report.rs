//! What a reload did, or would do.

use serde::{Deserialize, Serialize};

/// The output of `reload --json`. Fields are added, never changed or removed.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    /// False for a dry run, and for a reload that failed.
    pub applied: bool,
    pub changes: Vec<String>,
    /// The settings that stay as they were.
    pub needs_restart: Vec<String>,
    /// In a dry run, what connected hosts would lose.
    pub needs_force: Vec<String>,
    /// A disk still has commands from before the change.
    pub stalled: bool,
    pub not_served: Vec<Notice>,
    pub warnings: Vec<Notice>,
    /// Why it failed.
    pub errors: Vec<Notice>,
}

#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Notice {
    pub cause: String,
    pub cure: String,
}

impl From<config::Diagnostic> for Notice {
    fn from(diagnostic: config::Diagnostic) -> Self {
        Self { cause: diagnostic.summary(), cure: diagnostic.cure }
    }
}

impl std::fmt::Display for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.cause, self.cure)
    }
}

impl Report {
    pub fn new() -> Self {
        Self { version: 1, ..Self::default() }
    }

    /// Without the warnings, which scripts that read these lines do not expect.
    pub fn lines(&self) -> Vec<String> {
        let nothing = self.changes.is_empty().then(|| "nothing to change".into());
        (self.changes.iter().cloned().chain(nothing))
            .chain(self.needs_restart.iter().map(|key| format!("needs a restart: {key}")))
            .chain(self.needs_force.iter().map(|loss| format!("needs --force: {loss}")))
            .chain(
                self.stalled
                    .then(|| "a stalled disk still has commands from before the change".into()),
            )
            .chain(self.not_served.iter().map(|notice| format!("not being served: {notice}")))
            .collect()
    }
}

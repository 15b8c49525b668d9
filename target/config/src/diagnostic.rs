//! Errors that let their reader act.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<Path>,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub location: Option<Location>,
    pub cause: String,
    pub cure: String,
}

impl Diagnostic {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { location: None, cause: cause.into(), cure: cure.into() }
    }

    pub fn at(self, location: impl Into<Option<Location>>) -> Self {
        Self { location: location.into(), ..self }
    }

    /// The place and the cause.
    pub fn summary(&self) -> String {
        printable(&match &self.location {
            Some(location) => format!("{location}: {}", self.cause),
            None => self.cause.clone(),
        })
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}\n  help: {}", self.summary(), printable(&self.cure))
    }
}

impl std::error::Error for Diagnostic {}

/// Escapes whatever a terminal would obey and not show.
pub fn printable(text: &str) -> String {
    let steers = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|character| {
            if steers(character) {
                character.escape_default().to_string()
            } else {
                character.into()
            }
        })
        .collect()
}

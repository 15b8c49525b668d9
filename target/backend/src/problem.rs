use std::io;
use std::path::Path;

/// Why a store cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub cause: String,
    pub cure: String,
    pub kind: ProblemKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// It may come back, and the rest can be served meanwhile.
    Missing,
    /// It is not what the namespace was served from before.
    Unconfirmed,
    /// Someone else has it.
    Busy,
    /// The request cannot be met as it stands.
    Unfit,
}

impl Problem {
    pub fn new(kind: ProblemKind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into(), kind }
    }

    pub(crate) fn unfit(
        path: &Path,
        cause: impl std::fmt::Display,
        cure: impl Into<String>,
    ) -> Self {
        Self::new(ProblemKind::Unfit, format!("{} {cause}", path.display()), cure)
    }

    /// What was opened is not what was described and checked.
    pub(crate) fn raced(path: &Path) -> Self {
        let cause = format!("{} changed while it was being opened", path.display());
        Self::new(ProblemKind::Missing, cause, "try again")
    }

    pub(crate) fn io(path: &Path, error: &io::Error) -> Self {
        let (kind, cure) = match error.raw_os_error().unwrap_or(0) {
            libc::EACCES | libc::EPERM => (ProblemKind::Unfit, "give this user access to it"),
            libc::EROFS => (ProblemKind::Unfit, "set `read_only: true`"),
            libc::EMFILE => (ProblemKind::Unfit, "raise the limit on open files (LimitNOFILE)"),
            libc::EFBIG => (ProblemKind::Unfit, "give a `size` that the file system can hold"),
            _ => {
                (ProblemKind::Missing, "check the path, and that its disk is attached and mounted")
            }
        };
        Self::new(kind, format!("cannot use {}: {error}", path.display()), cure)
    }
}

//! Why a call changed nothing.

use std::io;

use backend::Problem;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    pub code: Code,
    pub cause: String,
    pub cure: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    Invalid,
    NotFound,
    /// The name belongs to something else.
    AlreadyExists,
    /// A host is connected.
    InUse,
    /// It cannot be done as things stand.
    Conflict,
    NoRoom,
    NoReflinks,
    /// Another call has what this one needs.
    Busy,
    Cancelled,
    /// A pool or a volume is out of order.
    Unavailable,
}

impl Code {
    pub fn because(self, cause: impl Into<String>, cure: impl Into<String>) -> Refusal {
        Refusal { code: self, cause: cause.into(), cure: cure.into() }
    }
}

impl Refusal {
    pub(super) fn io(what: impl std::fmt::Display, error: &io::Error) -> Self {
        let (code, cure) = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                (Code::NoRoom, "free some room in the pool, or choose another")
            }
            io::ErrorKind::FileTooLarge => {
                (Code::NoRoom, "choose a size that the pool's file system can hold")
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                (Code::Unavailable, "let the target's user write to the pool's folder")
            }
            _ => (Code::Unavailable, "check the pool's disk and its mount, and try again"),
        };
        code.because(format!("cannot {what}: {error}"), Self::own_cure(error).unwrap_or(cure))
    }

    /// A pool that is no folder gives its errors a [`Problem`], with a cure that fits it.
    pub(super) fn own_cure(error: &io::Error) -> Option<&str> {
        Some(&error.get_ref()?.downcast_ref::<Problem>()?.cure)
    }

    pub(super) fn out_of_touch() -> Self {
        Code::Unavailable.because(
            "this target is out of touch with its group",
            "check `ceph status`, or call another target",
        )
    }

    pub(super) fn stopping() -> Self {
        Code::Unavailable.because("the target is stopping", "try again once it has started")
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Code::Unavailable.because(problem.cause, problem.cure)
    }
}

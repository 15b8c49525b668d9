//! What the API answers when a call has not succeeded.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use catalog::volumes::{self, Refusal};
use config::Diagnostic;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::failure::Failure;

pub type Result<T> = std::result::Result<T, Error>;

/// Nothing has changed, unless the code is `pending`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Error {
    pub code: Code,
    /// What is wrong, for people.
    pub cause: String,
    /// What to do about it, for people.
    pub cure: String,
}

/// After `busy` or `pending`, make the same call again. More codes may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    Forbidden,
    NotFound,
    WrongMethod,
    TooLarge,
    AlreadyExists,
    InUse,
    Conflict,
    NoRoom,
    NoReflinks,
    Cancelled,
    Busy,
    Pending,
    #[serde(other)]
    Unavailable,
}

impl Code {
    pub fn because(self, cause: impl Into<String>, cure: impl Into<String>) -> Error {
        Error { code: self, cause: cause.into(), cure: cure.into() }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy | Self::Pending | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.code.status(), Json(self)).into_response()
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, cause, cure, .. }: Refusal) -> Self {
        let code = match code {
            volumes::Code::Invalid => Code::Invalid,
            volumes::Code::NotFound => Code::NotFound,
            volumes::Code::AlreadyExists => Code::AlreadyExists,
            volumes::Code::InUse => Code::InUse,
            volumes::Code::Conflict => Code::Conflict,
            volumes::Code::NoRoom => Code::NoRoom,
            volumes::Code::NoReflinks => Code::NoReflinks,
            volumes::Code::Busy => Code::Busy,
            volumes::Code::Cancelled => Code::Cancelled,
            _ => Code::Unavailable,
        };
        Self { code, cause, cure }
    }
}

impl From<Error> for Failure {
    fn from(Error { code, cause, cure }: Error) -> Self {
        let failure = Self::from(Diagnostic::new(cause, cure));
        if code == Code::Invalid { failure } else { failure.at_run_time() }
    }
}

//! The parts of a request, with errors in the API's own form.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::error::{Code, Error};

pub const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(10);
const CURE: &str = "/v1/openapi.json describes each call";

pub struct Body<T>(pub T);
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let body = tokio::time::timeout(
            BODY_PATIENCE,
            axum::Json::<serde_json::Map<_, _>>::from_request(request, state),
        );
        let body = body.await.map_err(|_| {
            Code::Invalid.because("the request did not end in time", "send it again")
        })?;
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Code::TooLarge.because(
                "the request is too large",
                format!("send at most {MAX_BODY_BYTES} bytes"),
            ),
            _ => Code::Invalid.because(without_keys(&rejection.body_text()), CURE),
        })?;
        let parsed = serde_path_to_error::deserialize(serde_json::Value::Object(body.0));
        parsed
            .map(Self)
            .map_err(|error| Code::Invalid.because(without_keys(&error.to_string()), CURE))
    }
}

/// The parser quotes a value that stands in the wrong place.
fn without_keys(text: &str) -> String {
    let first = ["DHHC-", "NVMeTLSkey-"].into_iter().filter_map(|prefix| text.find(prefix)).min();
    first.map_or(text.into(), |at| format!("{}...", &text[..at]))
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|own| Self(own.0))
            .map_err(|rejection| Code::Invalid.because(rejection.body_text(), CURE))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|own| Self(own.0))
            .map_err(|rejection| Code::Invalid.because(rejection.body_text(), CURE))
    }
}

//! Calls the API of a running target, on its Unix socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Code, Error, Result};
use crate::admin::{self, by_short_name};
use crate::cli::Instance;

/// Longer than the target takes to say that a call is pending.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Client(PathBuf);

impl Client {
    pub fn new(instance: &Instance) -> Self {
        Self(admin::client::socket(instance).with_file_name("api.sock"))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, String::new())
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::DELETE, path, String::new())
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.call(method, path, serde_json::to_string(body).expect("keys are strings"))
    }

    /// Repeats a call for as long as the target asks for that.
    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: String) -> Result<T> {
        let mut has_told = false;
        loop {
            let request = Request::builder()
                .method(&method)
                .uri(format!("/v1/{path}"))
                .header(HOST, "localhost");
            let request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
            let answer = self.exchange(request.expect("paths are made of names")).and_then(
                |(status, bytes)| {
                    Ok(match status.is_success() {
                        true => Ok(serde_json::from_slice(&bytes)?),
                        false => Err(serde_json::from_slice::<Error>(&bytes)?),
                    })
                },
            );
            match answer.map_err(|error| self.no_answer(&error))? {
                Err(error) if matches!(error.code, Code::Busy | Code::Pending) => {
                    if !std::mem::replace(&mut has_told, true) {
                        eprintln!("waiting: {}", config::printable(&error.cause));
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
                other => return other,
            }
        }
    }

    fn exchange(&self, request: Request<String>) -> io::Result<(StatusCode, Vec<u8>)> {
        let stream = by_short_name(&self.0, |path| UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        let exchange = async {
            let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            Ok((
                response.status(),
                response.collect().await.map_err(io::Error::other)?.to_bytes().into(),
            ))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await? })
    }

    fn no_answer(&self, error: &io::Error) -> Error {
        let cause = format!("no answer from a target at {}: {error}", self.0.display());
        let cure = match error.kind() {
            io::ErrorKind::Other | io::ErrorKind::TimedOut => {
                "the call may have taken effect; repeat it once the target answers"
            }
            _ => admin::client::cure(error),
        };
        Code::Unavailable.because(cause, cure)
    }
}

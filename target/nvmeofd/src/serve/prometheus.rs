//! The HTTP endpoint that Prometheus scrapes, and that health checks ask.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::*;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub fn bind(handle: &Handle, address: SocketAddr) -> Result<Running> {
    let bound = std::net::TcpListener::bind(address)
        .and_then(|own| own.set_nonblocking(true).and_then(|()| TcpListener::from_std(own)));
    let listener = bound.map_err(|error| {
        Failure::failed(
            format!("cannot serve metrics on {address}: {error}"),
            "correct metrics.listen",
        )
    })?;
    let (handle, places) = (handle.clone(), Arc::new(Semaphore::new(MAX_CLIENTS)));
    Ok(Running::new(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let answer =
                        tokio::time::timeout(CLIENT_PATIENCE, answer(handle.clone(), stream));
                    spawn_local(async move { drop((answer.await, place)) });
                }
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }))
}

async fn answer(handle: Handle, mut stream: TcpStream) -> io::Result<()> {
    let (mut bytes, mut limited) = (Vec::new(), (&mut stream).take(MAX_REQUEST_BYTES));
    let page = loop {
        let more = limited.read_buf(&mut bytes).await?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.filter(|_| request.method == Some("GET"));
                break path.and_then(|path| path.split('?').next()).map(String::from);
            }
            Ok(httparse::Status::Partial) if more > 0 => {}
            _ => break None,
        }
    };
    let (code, body) = match page.as_deref() {
        Some("/metrics") => {
            let status = status::gather(&handle).await;
            ("200 OK", blocking(move || crate::view::metrics(&status)).await)
        }
        Some("/healthz") => {
            // Only once every reactor has answered, so that a stuck one fails the check too.
            status::count(&handle).await;
            // Anyone may ask here, so the paths and causes are left to `status`.
            match handle.read(Daemon::ailments).len() {
                0 => ("200 OK", "ok\n".into()),
                count => (
                    "503 Service Unavailable",
                    format!("problems: {count}; see `nvmeofd status`\n"),
                ),
            }
        }
        _ => (
            "404 Not Found",
            "The metrics are at /metrics, and the health check at /healthz.\n".into(),
        ),
    };
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    let head = format!(
        "HTTP/1.1 {code}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes()).await
}

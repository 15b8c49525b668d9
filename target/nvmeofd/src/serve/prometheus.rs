//! The HTTP endpoint that Prometheus scrapes, and that health checks ask.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use super::status::Observer;
use crate::failure::{Failure, Refused};
use crate::shortage::Lack;
use crate::tasks::Running;
use crate::view;
use crate::workers::Workers;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub fn serve(
    observer: Rc<Observer>,
    workers: Workers,
    address: SocketAddr,
) -> Result<Running, Refused> {
    let bound = std::net::TcpListener::bind(address)
        .and_then(|own| own.set_nonblocking(true).and_then(|()| TcpListener::from_std(own)));
    let listener = bound.map_err(|error| Refused {
        failure: Failure::failed(
            format!("cannot serve metrics on {address}: {error}"),
            "correct metrics.listen",
        ),
        in_use: error.kind() == io::ErrorKind::AddrInUse,
    })?;
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    Ok(Running::new(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let answer = tokio::time::timeout(
                        CLIENT_PATIENCE,
                        answer(observer.clone(), workers.clone(), stream),
                    );
                    spawn_local(async move { drop((answer.await, place)) });
                }
                Err(error) => workers.shortages().pause(Lack::of(&error)).await,
            }
        }
    }))
}

async fn answer(observer: Rc<Observer>, workers: Workers, mut stream: TcpStream) -> io::Result<()> {
    let (code, body) = match read_path(&mut stream).await?.as_deref() {
        Some("/metrics") => {
            let status = observer.status().await;
            ("200 OK", workers.computing(move || view::metrics(&status)).await)
        }
        // Anyone may ask here, so the paths and causes are left to `status`.
        Some("/healthz") => match observer.count_problems().await {
            0 => ("200 OK", "ok\n".into()),
            count => {
                ("503 Service Unavailable", format!("problems: {count}; see `nvmeofd status`\n"))
            }
        },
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
    stream.set_nodelay(true)?;
    stream.write_all(head.as_bytes()).await?;
    stream.write_all(body.as_bytes()).await
}

/// `None` for anything but a well-formed GET.
async fn read_path(stream: &mut TcpStream) -> io::Result<Option<String>> {
    let (mut bytes, mut limited) = (Vec::new(), stream.take(MAX_REQUEST_BYTES));
    loop {
        let more = limited.read_buf(&mut bytes).await?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.filter(|_| request.method == Some("GET"));
                return Ok(path.and_then(|path| path.split('?').next()).map(String::from));
            }
            Ok(httparse::Status::Partial) if more > 0 => {}
            _ => return Ok(None),
        }
    }
}

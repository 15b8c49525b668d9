//! Takes the API's connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use config::{Api, Diagnostic, printable};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::SslAcceptor;
use slog::debug;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::error::Code;
use super::service::Service;
use super::{routes, tls};

/// On each listener. More wait in its backlog.
const MAX_CLIENTS: usize = 256;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
/// Also the time for which an idle connection is kept.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection then ends after its request, so that one whose client does not read ends at all.
const LONGEST_CONNECTION: Duration = Duration::from_secs(600);
const LAST_REQUEST_TIME: Duration = Duration::from_secs(60);
/// For a lack of descriptors, which the control thread reports.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The certificates in force.
#[derive(Clone)]
pub struct Credentials(SslAcceptor);

impl Credentials {
    /// It may block.
    pub fn read(api: &Api) -> Result<Self, Diagnostic> {
        tls::acceptor(api).map(Self)
    }
}

pub fn start(
    service: Service,
    socket: std::os::unix::net::UnixListener,
    tcp: Option<(std::net::TcpListener, watch::Receiver<Credentials>)>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (_inside, router) = (runtime.enter(), routes::router());
    if let Some((listener, credentials)) = tcp {
        listener.set_nonblocking(true)?;
        runtime.spawn(serve_tcp(
            TcpListener::from_std(listener)?,
            credentials,
            router.clone(),
            service.clone(),
        ));
    }
    let serving = serve_socket(UnixListener::from_std(socket)?, router, service);
    drop(_inside);
    std::thread::Builder::new()
        .name("api".into())
        .spawn(move || runtime.block_on(serving))
        .map(drop)
}

async fn serve_socket(listener: UnixListener, router: Router, service: Service) {
    let forbidden = Router::new().fallback(async || {
        Code::Forbidden.because("permission denied", "run this as root, or as the target's user")
    });
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, peer)) =
            listener.accept().await.and_then(|(own, _)| own.peer_cred().map(|peer| (own, peer)))
        else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let is_allowed = [0, rustix::process::geteuid().as_raw()].contains(&peer.uid());
        let router = if is_allowed { &router } else { &forbidden }.clone();
        let service = service.for_caller(&format!(
            "user {}, process {}",
            peer.uid(),
            peer.pid().unwrap_or(0)
        ));
        tokio::spawn(async move { (converse(stream, router, service).await, place) });
    }
}

async fn serve_tcp(
    listener: TcpListener,
    credentials: watch::Receiver<Credentials>,
    router: Router,
    service: Service,
) {
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, address)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (credentials, router, service) =
            (credentials.borrow().clone(), router.clone(), service.clone());
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            match timeout(HANDSHAKE_PATIENCE, tls::accept(&credentials.0, stream)).await {
                Ok(Ok((stream, subject))) => {
                    converse(
                        stream,
                        router,
                        service.for_caller(&format!("{subject} at {address}")),
                    )
                    .await;
                }
                Ok(Err(error)) => debug!(service.log(), "a client of the API was refused";
                    "address" => address.to_string(), "reason" => printable(&error.to_string())),
                Err(_) => {}
            }
            drop(place);
        });
    }
}

/// A client that goes away needs no answer.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    router: Router,
    service: Service,
) {
    let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(service), router));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_PATIENCE)
        .max_buf_size(MAX_HEADER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LONGEST_CONNECTION, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_REQUEST_TIME, connection).await;
    }
}

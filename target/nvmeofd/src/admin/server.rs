//! Answers on the admin socket.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Request, Response, by_short_name};
use crate::failure::Failure;
use crate::shortage::Lack;
use crate::workers::Workers;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const MAX_CLIENTS: usize = 64;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

/// The caller holds the state folder's lock, so a socket that is there is stale. It may block.
pub fn bind(path: &Path) -> io::Result<net::UnixListener> {
    let _ = std::fs::remove_file(path);
    let listener = by_short_name(path, |path| net::UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(
    listener: UnixListener,
    workers: Workers,
    answer: impl AsyncFn(Request) -> Response + 'static,
) {
    let (answer, places) = (Rc::new(answer), std::sync::Arc::new(Semaphore::new(MAX_CLIENTS)));
    while let Ok(place) = places.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                workers.shortages().pause(Lack::of(&error)).await;
                continue;
            }
        };
        let (answer, workers) = (answer.clone(), workers.clone());
        tokio::task::spawn_local(async move {
            // A client that goes away needs no answer.
            let _ = converse(stream, &workers, &*answer).await;
            drop(place);
        });
    }
}

async fn converse(
    mut stream: UnixStream,
    workers: &Workers,
    answer: &impl AsyncFn(Request) -> Response,
) -> io::Result<()> {
    let mut line = Vec::new();
    timeout(
        CLIENT_PATIENCE,
        BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line),
    )
    .await??;
    let user = stream.peer_cred()?.uid();
    let refuse = |cause, cure| Response::Failure(Failure::failed(cause, cure));
    let response = match serde_json::from_slice(&line) {
        _ if user != 0 && user != rustix::process::geteuid().as_raw() => {
            refuse("permission denied", "run this as root, or as the target's user")
        }
        Ok(request) => answer(request).await,
        Err(_) => {
            refuse("the target does not know this request", "use the same version as the target")
        }
    };
    let bytes = workers.computing(move || serde_json::to_vec(&response)).await?;
    timeout(CLIENT_PATIENCE, stream.write_all(&bytes)).await?
}

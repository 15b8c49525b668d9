//! Takes the connections of a listener that has TLS through their handshakes.
//!
//! Each is a queue from the start, so the bounds on queues that have yet to connect cover it.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use controller::{Event, EventKind, HOST_CLOSED, QueueId};
use engine::monotonic;
use nvme::tls::PskIdentity;
use tls::{Handshake, Hello, RECORD_HEADER_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::journal::Journal;
use super::reactors::Reactors;
use crate::workers::Workers;

/// Threads that compute at once, so that a crowd leaves the reactors their processors.
const THREADS: usize = 2;
/// How soon a connection ends after its queue was displaced, or ran out of time.
const POLL: Duration = Duration::from_millis(250);

pub struct Handshakes {
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    workers: Workers,
    threads: Semaphore,
}

struct Records(tls::Records);

impl engine::Tls for Records {
    fn take_record(&mut self, socket: BorrowedFd) -> Result<bool, &'static str> {
        self.0.take(socket)
    }

    fn close(&self, socket: BorrowedFd) {
        self.0.close(socket);
    }
}

/// As a reactor needs it: io_uring then waits for it, and would otherwise report that it is not ready.
pub fn blocking(stream: TcpStream) -> io::Result<OwnedFd> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false).map(|()| stream.into())
}

impl Handshakes {
    pub fn new(reactors: &Rc<Reactors>, journal: &Rc<Journal>, workers: &Workers) -> Self {
        let (reactors, journal, workers) = (reactors.clone(), journal.clone(), workers.clone());
        Self { reactors, journal, workers, threads: Semaphore::new(THREADS) }
    }

    pub async fn open(self: Rc<Self>, queue: QueueId, stream: TcpStream, peer: SocketAddr) {
        let mut claimed = None;
        let closed = async {
            while self.reactors.is_open(queue) {
                sleep(POLL).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.negotiate(queue, stream, &mut claimed) => outcome,
            () = closed => return,
        };
        let Err(error) = outcome else { return };
        self.reactors.ask(|control| control.target.queue_closed(queue, HOST_CLOSED, monotonic()));
        let reason = match error.kind() {
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::NotConnected
            | io::ErrorKind::ConnectionReset => {
                "the host left during the TLS handshake; see its tlshd's log".into()
            }
            _ => error.to_string(),
        };
        let (host, subsystem) = claimed.map(|own| (own.host, own.subsystem)).unzip();
        self.journal.write(Event {
            kind: EventKind::Refused,
            peer,
            host,
            subsystem,
            cntlid: None,
            reason,
        });
    }

    /// `claimed` gets the first identity that the host offers.
    async fn negotiate(
        &self,
        queue: QueueId,
        mut stream: TcpStream,
        claimed: &mut Option<PskIdentity>,
    ) -> io::Result<()> {
        let mut first = [0];
        // One that ends or fails before its first byte is a reactor's to find so, as in the clear.
        let is_tls = stream.peek(&mut first).await.is_ok() && tls::starts_handshake(first[0]);
        let handshake =
            if is_tls { Some(self.shake_hands(&mut stream, claimed).await?) } else { None };
        let secured = handshake.map(|own| own.finish(stream.as_fd())).transpose()?;
        let socket = blocking(stream)?;
        self.reactors.ask(|control| match secured {
            _ if !control.target.is_open(queue) => {}
            None => control.open_tcp(queue, socket),
            Some((records, identity, key)) => {
                control.target.secure(queue, identity, key);
                control.open_tls(queue, socket, Box::new(Records(records)));
            }
        });
        Ok(())
    }

    async fn shake_hands(
        &self,
        stream: &mut TcpStream,
        claimed: &mut Option<PskIdentity>,
    ) -> io::Result<Handshake> {
        let mut handshake = self.answer_hello(stream, claimed).await?;
        loop {
            stream.write_all(&handshake.output()).await?;
            let record = read_record(stream).await?;
            let ended;
            (ended, handshake) = self.compute(move || (handshake.take(&record), handshake)).await;
            match ended {
                Ok(false) => {}
                Ok(true) => return Ok(handshake),
                Err(failure) => return refuse(stream, &handshake.output(), failure).await,
            }
        }
    }

    async fn answer_hello(
        &self,
        stream: &mut TcpStream,
        claimed: &mut Option<PskIdentity>,
    ) -> io::Result<Handshake> {
        let mut hello = Hello::new().map_err(io::Error::other)?;
        let identities = loop {
            let record = read_record(stream).await?;
            let taken;
            (taken, hello) = self.compute(move || (hello.take(&record), hello)).await;
            match taken {
                Ok(None) => {}
                Ok(Some(identities)) => break identities,
                Err(failure) => return refuse(stream, &hello.alert(), failure).await,
            }
        };
        *claimed = identities.first().cloned();
        let keys = identities.into_iter().map(|own| {
            let secrets = self.reactors.ask(|control| control.target.tls_secrets(&own));
            (own, secrets)
        });
        let keys: Vec<_> = keys.filter(|(_, secrets)| !secrets.is_empty()).collect();
        if keys.is_empty() {
            let reason = "the host has no TLS key for that subsystem; give it a `tls_key_file`";
            return refuse(stream, &hello.alert(), reason).await;
        }
        match self.compute(move || (hello.answer(keys), hello)).await {
            (Ok(handshake), _) => Ok(handshake),
            (Err(failure), mut hello) => refuse(stream, &hello.alert(), failure).await,
        }
    }

    async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _thread = self.threads.acquire().await;
        self.workers.computing(work).await
    }
}

/// Not a byte more, since what follows the handshake is the kernel's to decrypt.
async fn read_record(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; RECORD_HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let mut record = Vec::from(header);
    record.resize(RECORD_HEADER_BYTES + tls::body_bytes(&header), 0);
    stream.read_exact(&mut record[RECORD_HEADER_BYTES..]).await.map(|_| record)
}

async fn refuse<T>(stream: &mut TcpStream, alert: &[u8], reason: impl ToString) -> io::Result<T> {
    // The reason matters more than whether the host is still there.
    let _ = stream.write_all(alert).await;
    Err(io::Error::other(reason.to_string()))
}

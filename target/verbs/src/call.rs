//! A host's steps to a connection, each of which waits for its answer.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Channel, CmEventKind, CompletionQueue, Device, Id, Peer, QueuePair, Receives};

/// The RDMA READs that the target may have outstanding, if the device allows as many.
const PEER_READS: u8 = 16;
const EVENT_POLL: Duration = Duration::from_millis(1);

/// A host's connection, from its request on. Dropping it withdraws the request, or disconnects.
pub struct Call {
    id: Id,
    channel: Rc<Channel>,
    pub pair: QueuePair,
    pub device: Arc<Device>,
}

impl Call {
    /// Finds the way to `target`, makes a pair, and sends the request.
    pub fn place(
        target: SocketAddr,
        (sends, receives): (u32, u32),
        private_data: &[u8],
        patience: Duration,
    ) -> io::Result<Self> {
        let channel = Channel::new()?;
        let id = channel.create_id()?;
        let resolved = || match await_event(&channel, patience)? {
            CmEventKind::Resolved => Ok(()),
            _ => Err(io::Error::from(ErrorKind::HostUnreachable)),
        };
        id.resolve_address(target).and_then(|()| resolved())?;
        id.resolve_route().and_then(|()| resolved())?;
        let device = Device::open(&id.device_name().ok_or(ErrorKind::NotFound)?)?;
        let completions = CompletionQueue::new(&device, sends + receives, 0)?;
        let pair = QueuePair::new(&completions, sends, Receives::Own(receives), 0)?;
        if device.limits().iwarp {
            id.prepare(&pair, 0, true, None)?;
        }
        id.connect(pair.number(), PEER_READS.min(device.limits().max_reads), private_data)?;
        Ok(Self { id, channel, pair, device })
    }

    /// Waits until the pair can send, and the target read and write through it. The inner error is
    /// a rejection.
    pub fn await_answer(&self, patience: Duration) -> io::Result<Result<(), Peer>> {
        match await_event(&self.channel, patience)? {
            CmEventKind::Accepted(_) => {
                self.id.prepare(&self.pair, 0, true, None)?;
                self.id.establish().map(Ok)
            }
            // On iWARP the connection manager has moved the pair itself.
            CmEventKind::Established => Ok(Ok(())),
            CmEventKind::Rejected(peer) => Ok(Err(peer)),
            _ => Err(ErrorKind::ConnectionAborted.into()),
        }
    }

    /// Whether the connection has ended since this was last asked.
    pub fn has_ended(&self) -> bool {
        self.channel.next_event().is_some()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // It fails if there is no connection.
        let _ = self.id.disconnect();
    }
}

fn await_event(channel: &Rc<Channel>, patience: Duration) -> io::Result<CmEventKind> {
    let start = Instant::now();
    while start.elapsed() < patience {
        match channel.next_event() {
            Some(event) => return Ok(event.kind),
            None => std::thread::sleep(EVENT_POLL),
        }
    }
    Err(ErrorKind::TimedOut.into())
}

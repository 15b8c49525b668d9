//! Makes the queue pair that a host asks for, and gives it to a reactor.

use std::io;

use controller::{HOST_CLOSED, Origin, QueueId, Refusal, check_rdma_request};
use engine::limits::{ADMIN_SEND_ENTRIES, IO_SEND_ENTRIES, MIN_OWN_RECEIVES};
use engine::{RdmaQueue, monotonic};
use nvme::Qid;
use nvme::rdma::RejectStatus;
use verbs::{Id, Peer};

use super::connections::Offer;
use super::devices::Device;
use crate::serve::reactors::Reactors;

/// A refusal, for the host and for the operator.
pub struct Rejection {
    pub status: RejectStatus,
    pub reason: String,
}

impl Rejection {
    fn no_resources(reason: impl Into<String>) -> Self {
        Self { status: RejectStatus::NO_RESOURCES, reason: reason.into() }
    }
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        Self::no_resources(format!("cannot set up a queue pair: {error}"))
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let reason = refusal.to_string();
        match refusal {
            Refusal::InvalidQid => Self { status: RejectStatus::INVALID_QID, reason },
            _ => Self::no_resources(reason),
        }
    }
}

/// A connection request that is well formed.
pub struct Asked {
    origin: Origin,
    tos: Option<u8>,
    qid: Qid,
    entries: u16,
    max_reads: u8,
}

impl Asked {
    pub fn new(origin: Origin, tos: Option<u8>, peer: &Peer) -> Result<Self, Rejection> {
        let (qid, entries) = check_rdma_request(&peer.private_data, peer.max_reads)
            .map_err(|(status, reason)| Rejection { status, reason: reason.into() })?;
        let origin = Origin { agreed: Some((qid, entries)), ..origin };
        Ok(Self { origin, tos, qid, entries, max_reads: peer.max_reads })
    }
}

pub fn open(
    reactors: &Reactors,
    device: &Device,
    id: &Id,
    Asked { origin, tos, qid, entries, max_reads }: Asked,
) -> Result<(QueueId, Offer), Rejection> {
    let (send_entries, receives) = work_requests(device, qid, entries);
    let max_reads = max_reads.min(device.limits().max_reads);
    let near = |reactor: usize| reactors.pools()[reactor].numa_node == device.numa_node();
    reactors.ask(|control| {
        let full = "the completion queues are full; add processors to engine.cpus";
        let reactor = control.place(device.id(), qid, send_entries + receives, near);
        let reactor = reactor.ok_or_else(|| Rejection::no_resources(full))?;
        let queue = control.target.admit(origin, monotonic())?;
        let qp = (device.port(reactor).create_qp(queue, send_entries, receives))
            .and_then(|qp| id.prepare(&qp, max_reads, false, tos).map(|()| qp))
            // The refusal is logged with its real cause.
            .inspect_err(|_| control.target.queue_closed(queue, HOST_CLOSED, monotonic()))?;
        let offer =
            Offer { qp_number: qp.number(), shared_receives: receives == 0, max_reads, entries };
        let device = device.id();
        let pair = RdmaQueue { device, qp, entries, send_entries, receives, max_reads };
        control.open_rdma(queue, reactor, pair);
        Ok((queue, offer))
    })
}

/// The sizes of the pair's send queue and of its own receive queue.
fn work_requests(device: &Device, qid: Qid, entries: u16) -> (u32, u32) {
    let most = device.limits().max_qp_wr;
    let (sends, receives) = match qid {
        Qid::ADMIN => (ADMIN_SEND_ENTRIES, MIN_OWN_RECEIVES),
        _ => (IO_SEND_ENTRIES, most.min(entries.into())),
    };
    (sends.min(most), if device.shares_receives() { 0 } else { receives })
}

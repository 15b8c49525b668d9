//! What a host asks of a connection, and what it gets.

use std::io;

use controller::{Origin, Refusal, check_rdma_request};
use engine::limits::{ADMIN_SEND_ENTRIES, DEEP_SEND_ENTRIES, IO_SEND_ENTRIES, MIN_OWN_RECEIVES};
use nvme::Qid;
use nvme::rdma::RejectStatus;
use verbs::{Peer, Trait};

use super::devices::Device;

/// A refusal, for the host and for the operator.
pub struct Rejection {
    pub status: RejectStatus,
    pub reason: String,
}

impl Rejection {
    pub fn no_resources(reason: impl Into<String>) -> Self {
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

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn qid(&self) -> Qid {
        self.qid
    }

    /// `deep` is whether there are still so few queues that one may have to fill the link.
    pub fn terms(&self, device: &Device, deep: bool) -> Terms {
        let (most, entries) = (device.limits().max_qp_wr, u32::from(self.entries));
        let (sends, from_pool) = match self.qid {
            Qid::ADMIN => (ADMIN_SEND_ENTRIES, MIN_OWN_RECEIVES),
            // A read takes two.
            _ if deep => ((2 * entries).clamp(IO_SEND_ENTRIES, DEEP_SEND_ENTRIES), entries),
            _ => (IO_SEND_ENTRIES, entries),
        };
        let receives = if device.has(Trait::SharedReceiveQueues) {
            Receives::Shared
        } else if device.has(Trait::InCapsuleData) {
            Receives::FromPool(from_pool.min(most))
        } else {
            Receives::Commands(entries.min(most))
        };
        Terms {
            qid: self.qid,
            entries: self.entries,
            send_entries: sends.min(most),
            receives,
            max_reads: self.max_reads.min(device.limits().max_reads),
            tos: self.tos,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receives {
    Shared,
    /// The pair's own, each with room for in-capsule data.
    FromPool(u32),
    /// The pair's own, in its own memory.
    Commands(u32),
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub qid: Qid,
    pub entries: u16,
    pub send_entries: u32,
    pub receives: Receives,
    pub max_reads: u8,
    pub tos: Option<u8>,
}

impl Terms {
    pub fn shares_receives(self) -> bool {
        self.receives == Receives::Shared
    }

    /// The entries that it needs in a completion queue.
    pub fn claim(self) -> u32 {
        match self.receives {
            Receives::Shared => self.send_entries,
            Receives::FromPool(count) | Receives::Commands(count) => self.send_entries + count,
        }
    }

    pub fn pool_receives(self) -> u32 {
        if let Receives::FromPool(count) = self.receives { count } else { 0 }
    }
}

//! The connection manager: a connection from its request until both ends have let go.

use std::net::Ipv4Addr;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, OnceLock};

use nvme::rdma::{Accept, Reject, Request};
use rdma_sys::ibv_qp_state::{IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::rdma_cm_event_type::{self, *};
use zerocopy::FromBytes;

use super::events::Events;
use super::pairs::PairKey;
use super::{forever, isolation, lock};
use crate::host::exchange::{Exchange, News};
use crate::plan::PROFILE;

/// As an initiator depth, asks for as many RDMA READs as both ends allow.
const MOST_READS: u8 = u8::MAX;

pub type Channel = Events<(&'static Connection, rdma_cm_event_type::Type)>;

#[derive(Clone, Copy)]
pub struct Listener {
    pub channel: &'static Channel,
    pub name: usize,
}

#[derive(Default)]
struct State {
    answered: bool,
    pair: Option<PairKey>,
    disconnected: bool,
    destroyed: bool,
}

pub struct Connection {
    pub listener: Listener,
    pub from: Ipv4Addr,
    pub request: Request,
    /// That of the target's ID, once it has taken the request.
    pub name: OnceLock<usize>,
    /// Marks the payloads of its queue.
    owner: u32,
    host: Sender<News>,
    state: Mutex<State>,
}

impl Connection {
    pub fn request(
        listener: Listener,
        from: Ipv4Addr,
        request: Request,
        owner: u32,
        host: Sender<News>,
    ) -> &'static Self {
        let (name, state) = (OnceLock::new(), Mutex::default());
        let connection = forever(Self { listener, from, request, name, owner, host, state });
        listener.channel.raise((connection, RDMA_CM_EVENT_CONNECT_REQUEST));
        connection
    }

    pub fn pair(&self) -> Option<PairKey> {
        lock(&self.state).pair
    }

    pub fn accept(&'static self, key: PairKey, reads: u8, data: &[u8]) {
        let mut state = lock(&self.state);
        require!(!state.answered, "a connection request was answered twice");
        let entries = Accept::read_from_prefix(data).map_or(0, |(own, _)| own.crqsize.get());
        let depth = self.request.hsqsize_0based.get();
        require!(entries >= depth, "a queue for {depth} commands was accepted with {entries}");
        let most = PROFILE.reads.min(PROFILE.answered_reads);
        let reads = if reads == MOST_READS { most } else { reads };
        key.with(|pair, _| {
            if PROFILE.is_iwarp() {
                require!(pair.state <= IBV_QPS_RTR, "an iWARP pair is past RTR at its accept");
                pair.check_receives_for(1);
                isolation::connect(pair.terms.domain.number, self.owner);
                (pair.state, pair.reads_allowed) = (IBV_QPS_RTS, reads);
            }
            require!(pair.state == IBV_QPS_RTS, "a pair is not ready to send at its accept");
            require!(
                reads.max(pair.reads_allowed) <= most,
                "a connection has more RDMA READs than the {most} that both ends allow"
            );
            pair.exchange = Exchange::new(self.host.clone(), depth);
        });
        (state.answered, state.pair) = (true, Some(key));
        // The host hears first, so its Connect may overtake the event.
        self.tell(News::Accepted);
        self.listener.channel.raise((self, RDMA_CM_EVENT_ESTABLISHED));
    }

    pub fn reject(&self, data: &[u8]) {
        lock(&self.state).answered = true;
        let status = Reject::read_from_prefix(data).map_or(0, |(own, _)| own.sts.get());
        self.tell(News::Lost(format!("the target refused it, with status {status}")));
    }

    /// By either end. Only on iWARP does that fail the pair.
    pub fn disconnect(&'static self) {
        let mut state = lock(&self.state);
        let Some(key) = state.pair else { return };
        key.with(|pair, wire| {
            pair.exchange.lose("the target disconnected it");
            if PROFILE.is_iwarp() {
                pair.fail(wire);
            }
        });
        if !std::mem::replace(&mut state.disconnected, true) && !state.destroyed {
            self.listener.channel.raise((self, RDMA_CM_EVENT_DISCONNECTED));
        }
    }

    pub fn destroy(&'static self) {
        lock(&self.state).destroyed = true;
        self.disconnect();
        self.listener.channel.withdraw(|event| std::ptr::eq(event.0, self));
        self.tell(News::Lost("the target destroyed its ID".into()));
    }

    fn tell(&self, news: News) {
        // The host may have gone.
        let _ = self.host.send(news);
    }
}

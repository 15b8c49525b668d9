//! NVMe subsystems and controllers as state machines: a [`Target`] takes commands, events and the
//! time, and answers with [`Action`]s. There are no sockets, threads or clocks here.
//!
//! Its state has three parts: what is `served`, the hosts' `connections`, and the `outbox`. Each
//! keeps its own invariants, and a command's handler is a function of the parts that it needs.
//!
//! Nothing is kept for a pair of controller and namespace until it is attached: `sight` works out
//! what a host sees when it asks, and `difference` what it must be told after a change.
//!
//! Commands that move blocks never reach the [`Target`]: reactors check them with [`io`].
#![forbid(unsafe_code)]

mod action;
mod admin;
mod auth;
mod compat;
mod connect;
mod connections;
mod controller;
mod difference;
mod discovery;
mod dispatch;
mod geometry;
pub mod io;
pub mod limits;
mod outbox;
mod property;
mod protection;
mod rdma_request;
mod refresh;
mod reload;
mod request;
mod reservation;
mod served;
mod shape;
mod sight;
mod target;
mod timers;
mod tls;
mod topology;
mod view;

pub use action::{
    Action, Attachment, ControllerId, Event, EventKind, Health, Origin, QueueId, Refusal, Tag,
    Ticket, Time,
};
pub use compat::{Volume, VolumeId};
pub use connections::HOST_CLOSED;
pub use geometry::{Geometry, Zoned};
pub use protection::Protection;
pub use rdma_request::check_rdma_request;
pub use reservation::record::{InvalidRecord, check_reservation_record};
pub use served::encryption::TlsMode;
pub use target::Target;
pub use topology::{
    AnaState, Host, Limits, Namespace, Port, PortId, Referral, Store, StoreId, Subsystem, Topology,
    Transport,
};
pub use view::{ControllerView, KeysUsed};

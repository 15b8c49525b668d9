//! NVMe subsystems and controllers as state machines: a [`Target`] takes commands, events and the
//! time, and answers with [`Action`]s. There are no sockets, threads or clocks here.
//!
//! Commands that move blocks never reach the [`Target`]: reactors check them with [`io`].
#![forbid(unsafe_code)]

mod action;
mod admin;
mod apply;
mod auth;
mod compat;
mod connect;
mod disconnect;
mod discovery;
mod events;
mod geometry;
pub mod io;
pub mod limits;
mod property;
mod rdma_request;
mod refresh;
mod reservation;
mod state;
mod target;
mod topology;
mod view;

pub use action::{
    Action, Attachment, ControllerId, Event, EventKind, Health, Origin, QueueId, Refusal, Tag,
    Ticket, Time,
};
pub use compat::{Volume, VolumeId};
pub use disconnect::HOST_CLOSED;
pub use geometry::{Geometry, Zoned};
pub use rdma_request::check_rdma_request;
pub use reservation::{InvalidRecord, check_reservation_record};
pub use target::Target;
pub use topology::{
    AnaState, Host, Limits, Namespace, Port, PortId, Referral, Store, StoreId, Subsystem, Topology,
    Transport,
};
pub use view::ControllerView;

//! The bounds that hosts can see, each with its reason.

use std::time::Duration;

use crate::topology::Transport;

/// The largest transfer (MDTS). Linux sends no more over RDMA.
pub const MAX_TRANSFER_BYTES: u32 = 1 << 20;
/// Data that may ride in a command capsule. NVMe/TCP requires this much on admin queues.
pub const IN_CAPSULE_BYTES: u32 = 8 << 10;
/// The same over TCP, where it needs no posted buffer, and asking for data costs both ends a send.
const TCP_IN_CAPSULE_BYTES: u32 = 16 << 10;
/// Entries in an I/O queue. Linux asks for no more over RDMA.
pub const MAX_IO_QUEUE_ENTRIES: u16 = 256;
/// Entries in an admin queue. Hosts ask for 32.
pub const MAX_ADMIN_QUEUE_ENTRIES: u16 = 128;
/// The highest namespace ID (NN), which bounds each controller's lookup table.
pub const MAX_NSID: u32 = 8192;
/// The highest ANA group ID that a namespace may be given.
pub const MAX_ANA_GROUP: u32 = 128;
/// The last group (ANAGRPMAX), which is always inaccessible. A namespace is in it while its store
/// is lost, so that the rest of its own group stays accessible.
pub(crate) const LOST_ANA_GROUP: u32 = MAX_ANA_GROUP + 1;
/// Blocks in a fused Compare and Write (ACWU). Only one block is atomic across a power cut.
pub const MAX_FUSED_BLOCKS: u32 = 1;
/// Source ranges in a Copy (MSRC): one page of descriptors.
pub const MAX_COPY_RANGES: u32 = 128;
/// Blocks in one source range of a Copy (MSSRL).
pub const MAX_COPY_RANGE_BLOCKS: u32 = 0xffff;
/// Blocks in a whole Copy (MCL), so that it ends well within a host's timeout.
pub const MAX_COPY_BLOCKS: u32 = 1 << 16;
/// The longest Write Zeroes to ask for (WZSL). With 512-byte blocks a command can say no more, and
/// Linux does not check that.
pub(crate) const WRITE_ZEROES_BYTES: u32 = 32 << 20;
/// The most blocks to deallocate at once (DMRSL and DMSL), so that it ends within a host's timeout.
pub(crate) const DEALLOCATE_BLOCKS: u32 = 1 << 18;
/// How long a barrier waits for a disk before the change that needs it fails or goes on without.
pub const BARRIER_DEADLINE: Duration = Duration::from_secs(5);
/// How long the write of a reservation's record may hold up a namespace's other commands.
pub(crate) const RECORD_DEADLINE: Duration = Duration::from_secs(3);
/// How long a new queue may take to send Connect.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long a queue may take to authenticate; long, since hundreds may be waiting their turn.
pub const AUTHENTICATION_DEADLINE: Duration = Duration::from_secs(120);
/// The life of a discovery controller that asked for no keep-alive, as the specification suggests.
pub const DISCOVERY_DEADLINE: Duration = Duration::from_secs(120);
/// The granularity of the keep-alive timer (KAS).
pub const KEEP_ALIVE_STEP_MS: u32 = 1000;
/// Outstanding Asynchronous Event Requests (AERL).
pub const MAX_EVENT_REQUESTS: usize = 4;
/// Entries in each controller's error log (ELPE).
pub const ERROR_LOG_ENTRIES: usize = 64;
/// Entries in the Changed Namespace List, as the specification has it.
pub(crate) const CHANGED_NAMESPACE_ENTRIES: usize = 1024;
/// Unread reservation notifications for each controller; the log page can count no more.
pub const MAX_NOTIFICATIONS: usize = 255;
/// Registered hosts for each namespace. Registrations outlive connections, so they need a bound.
pub const MAX_REGISTRANTS: usize = 256;
/// Reservation commands that may wait their turn on one namespace.
pub const MAX_WAITING_RESERVATIONS: usize = 1024;

/// The data that a transport takes in a command capsule (IOCCSZ).
pub const fn in_capsule_bytes(transport: Transport) -> u32 {
    match transport {
        Transport::Rdma => IN_CAPSULE_BYTES,
        Transport::Tcp => TCP_IN_CAPSULE_BYTES,
    }
}

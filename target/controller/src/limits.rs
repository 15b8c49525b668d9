//! The bounds that hosts can see, each with its reason.

use std::time::Duration;

/// The largest transfer (MDTS). Linux sends no more over RDMA.
pub const MAX_TRANSFER_BYTES: u32 = 1 << 20;
/// Data that may ride in a command capsule. NVMe/TCP requires this much on admin queues.
pub const IN_CAPSULE_BYTES: u32 = 8 << 10;
/// Entries in an I/O queue. Linux asks for no more over RDMA.
pub const MAX_IO_QUEUE_ENTRIES: u16 = 256;
/// Entries in an admin queue. Hosts ask for 32.
pub const MAX_ADMIN_QUEUE_ENTRIES: u16 = 128;
/// The highest namespace ID (NN), which bounds each controller's lookup table.
pub const MAX_NSID: u32 = 8192;
/// The highest ANA group ID.
pub const MAX_ANA_GROUP: u32 = 128;
/// Blocks in a fused Compare and Write (ACWU). Only one block is atomic across a power cut.
pub const MAX_FUSED_BLOCKS: u32 = 1;
/// Source ranges in a Copy (MSRC): one page of descriptors.
pub const MAX_COPY_RANGES: u32 = 128;
/// Blocks in one source range of a Copy (MSSRL).
pub const MAX_COPY_RANGE_BLOCKS: u32 = 0xffff;
/// Blocks in a whole Copy (MCL), so that it ends well within a host's timeout.
pub const MAX_COPY_BLOCKS: u32 = 1 << 16;
/// How long a barrier waits for a disk before the change that needs it fails or goes on without.
pub const BARRIER_DEADLINE: Duration = Duration::from_secs(5);

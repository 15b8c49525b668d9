//! The engine's bounds, each with its reason. Those that hosts can see are the controller's.

use std::time::Duration;

pub use memory::{MAX_POOL_BYTES, MIN_POOL_BYTES};

/// Completions taken at once from a device or the ring.
pub const BATCH: usize = 128;
/// Completions that one turn takes from a NIC: while the reactor keeps up, and once it is behind.
/// A run of 32 answers comes back as 32 commands and its own completion.
pub(crate) const SHORT_POLL: usize = 33;
pub(crate) const LONG_POLL: usize = 128;
/// Full polls in a row that show it to be behind: more than one queue of Linux's can fill at once.
pub(crate) const FULL_POLLS_BEHIND: u32 = 4;
/// The most work on a pair with no completion asked for. The first reads of a long chain would
/// otherwise keep their buffers and send slots until the last had crossed the link.
pub(crate) const MAX_UNSIGNALLED: u32 = 64;
/// Send slots of an I/O queue pair: 32 reads may await their acknowledgement.
pub const IO_SEND_ENTRIES: u32 = 64;
/// The same for a reactor's first `DEEP_QUEUES`. With more queues than that, no one of them has to
/// fill the link, and their entries are memory that the device locks.
pub const DEEP_SEND_ENTRIES: u32 = 256;
pub const DEEP_QUEUES: usize = 256;
/// What an iWARP connection can have on the wire, which covers 20 µs at 50 Gb/s.
pub(crate) const WINDOW_BYTES: u32 = 128 << 10;
/// The same for an admin queue, whose transfers are small and rare.
pub(crate) const ADMIN_WINDOW_BYTES: u32 = 8 << 10;
pub const ADMIN_SEND_ENTRIES: u32 = 16;
/// For pairs that take receives of their own from the pool: those of an admin queue, and the least.
/// A host that finds none sends again.
pub const MIN_OWN_RECEIVES: u32 = 4;
/// Receives that a reactor keeps posted on one device, until hosts use them up.
pub const MAX_SHARED_RECEIVES: u32 = 1024;
/// What they may grow to then: 128 MiB, or a full queue for each of 128 deep queues.
pub(crate) const MAX_GROWN_RECEIVES: u32 = 16_383;
/// Full long polls between two counts of the commands that wait in the completion queues.
pub(crate) const CENSUS_PERIOD: u32 = 128;
/// Entries in a reactor's first completion queue on a device. Further ones come with the hosts.
pub const MAX_CQ_ENTRIES: u32 = 65_535;
/// All of them together have no more entries than this many of the first. That is room for 130,000
/// pairs on Soft-RoCE, whose queues are small, and each turn polls them all.
pub(crate) const MAX_CQ_GROWTH: u32 = 256;
/// How long a failed queue pair may take to report its last receive; the event can be missing.
pub const LAST_WQE_DEADLINE: Duration = Duration::from_millis(500);
/// The longest that a reactor with several commands spins for more work before it sleeps.
pub const MAX_SPIN_NS: u64 = 50_000;
/// The same while disks have its commands. It covers flash, for which a wake-up is a tenth of the wait.
pub(crate) const MAX_DISK_SPIN_NS: u64 = 500_000;
/// With one command at a time it spins as long as this many calls of `sched_yield` take. That is
/// about 1 ms, which covers a read from flash, and more on a machine that is slower all round.
pub const PATIENCE_IN_YIELDS: u64 = 1024;
pub const MAX_PATIENCE_NS: u64 = 5_000_000;
/// The least payload that a socket sends without a copy. Below it, the copy measures no slower.
pub const MIN_LENT_BYTES: u32 = 32 << 10;
/// Such payloads that one socket may hold. With all of them out, it copies.
pub(crate) const MAX_LOANS: usize = 32;
/// A send with this much payload takes no more answers. The reactor sees no command while the kernel
/// copies one, so with larger sends the host's whole queue would move as one batch.
pub(crate) const FULL_SEND_BYTES: u32 = 512 << 10;
/// How long a TCP host may take to send data that we asked for, or to read what we sent.
pub const TCP_STALL_NS: u64 = 30_000_000_000;
/// Events that may await the control plane before failed commands stop being reported to it.
pub const MAX_FAILURE_BACKLOG: usize = 1024;
/// One in this many of a flow's commands is timed. A prime, so as not to fall in step with them.
pub const SAMPLE_PERIOD: u32 = 7;
/// The same, while they come less than `BUSY_GAP_NS` apart and each instruction counts.
pub const BUSY_SAMPLE_PERIOD: u32 = 509;
pub const BUSY_GAP_NS: u64 = 20_000;
/// Such gaps with their periods, shortest first. Each gives about 100 samples or more a second.
pub const BUSY_SAMPLE_PERIODS: [(u64, u32); 2] = [(2_000, 4093), (BUSY_GAP_NS, BUSY_SAMPLE_PERIOD)];
/// Commands that come this far apart are all timed: one in several would leave seconds with none.
pub(crate) const QUIET_GAP_NS: u64 = 50_000_000;
/// The gap is a mean over this many commands or this long, whichever ends first. Those of one
/// burst arrive together however rare the bursts are, so the window holds several full queues.
pub(crate) const RATE_WINDOW_COMMANDS: u32 = 1024;
pub(crate) const RATE_WINDOW_NS: u64 = 250_000_000;
/// While flows wait for buffers, one that is kept this long is replaced by a spare.
pub(crate) const SWEEP_PERIOD_NS: u64 = 20_000_000;
/// Waiting flows that one turn tries in vain, so that thousands of them cannot make a turn long.
pub(crate) const PROBES_PER_TURN: u32 = 64;
/// The address space that a new queue must leave. The C library takes 64 MiB at once for a heap.
pub(crate) const HEADROOM_BYTES: usize = 96 << 20;
/// And for each queue of its reactor, since their tables grow by doubling, and a scrape with them.
pub(crate) const HEADROOM_BYTES_PER_QUEUE: usize = 64 << 10;
/// Drives that a reactor polls, each with a ring and a system call a turn. More use interrupts.
pub(crate) const MAX_POLLED_DRIVES: usize = 32;
/// How long a reactor polls without a break for a command, and its longest nap after that.
pub(crate) const POLL_PATIENCE_NS: u64 = 1_000_000;
pub(crate) const POLL_NAP_NS: u64 = 10_000_000;
/// Closed TCP queues that one turn sees to. Each takes system calls, and thousands may close at once.
pub(crate) const PARTINGS_PER_TURN: usize = 4;
/// How long a closed queue's socket waits for its host to close too. Linux takes milliseconds, and
/// a stop waits this long for a host that is gone.
pub(crate) const LINGER_NS: u32 = 500_000_000;
/// Sockets that may wait so on one reactor. Each keeps what its host has sent meanwhile.
pub(crate) const MAX_LINGERING: usize = 4096;
/// How often a reactor with commands looks whether its stores still end them, and tries those
/// again that a reset has held up.
pub(crate) const VIGIL_PERIOD_NS: u64 = 250_000_000;
/// A store that ends no command for this long is shown as stalled. A healthy disk can take seconds.
pub(crate) const STALL_NOTICE_NS: u64 = 3_000_000_000;
/// A controller with no more namespaces than this has its flows from the start. With more, each is
/// made at its first command, which waits for the control plane.
pub(crate) const EAGER_NAMESPACES: usize = 4;
/// How long a TCP connection gathers answers while its socket has more to receive.
pub(crate) const MAX_SEND_DELAY_NS: u64 = 50_000;

//! What the operator sees of a running target: a [`Status`], and the forms that it is shown in.

mod group;
mod metrics;
mod pool;
mod report;
mod table;
mod tables;
mod top;

use serde::{Deserialize, Serialize};

pub use group::{Failover, Group, Member, group};
pub use metrics::metrics;
pub use pool::{Pool, pools};
pub use report::{Notice, Report};
pub use table::table;
pub use tables::tables;
pub use top::top;

/// The output of `status --json`. Fields are added, never changed or removed.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub program_version: String,
    pub uptime_seconds: f64,
    pub listeners: Vec<Listener>,
    pub subsystems: Vec<Subsystem>,
    pub discovery_controllers: u64,
    pub connections: Connections,
    pub reactors: Vec<Reactor>,
    #[serde(default)]
    pub skipped_files: Vec<SkippedFile>,
    /// Of the configuration and of file systems.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Since the start, because nobody read them in time.
    #[serde(default)]
    pub dropped_log_lines: u64,
    #[serde(default)]
    pub pools: Vec<Pool>,
    /// Whatever keeps a pool or a volume out of `subsystems`.
    #[serde(default)]
    pub volume_problems: Vec<String>,
    #[serde(default)]
    pub process_id: u32,
    /// Set if the new program failed after the old one had stopped, and the old one came back.
    pub upgrade_failure: Option<String>,
    #[serde(default)]
    pub refused_hosts: Vec<RefusedHost>,
    pub group: Option<Group>,
}

/// One that was turned away, and has not connected since.
#[derive(Serialize, Deserialize)]
pub struct RefusedHost {
    pub address: std::net::IpAddr,
    pub host: Option<String>,
    pub subsystem: Option<String>,
    pub count: u64,
    /// Both of the last time.
    pub seconds_ago: u64,
    pub reason: String,
}

/// An included file that is not served.
#[derive(Serialize, Deserialize)]
pub struct SkippedFile {
    pub path: String,
    pub problem: String,
}

/// A host that may connect.
#[derive(Serialize, Deserialize)]
pub struct Host {
    pub nqn: String,
    pub must_authenticate: bool,
    /// Fingerprints, the newest first.
    #[serde(default)]
    pub dhchap_keys: Vec<String>,
    #[serde(default)]
    pub tls_keys: Vec<String>,
    /// Those that it sees; null for all.
    pub namespaces: Option<Vec<u32>>,
    pub read_only: Vec<u32>,
    pub limits: Limits,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Limits {
    pub iops: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

/// Counts since the start.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Connections {
    pub accepted: u64,
    pub lost: u64,
    pub refused: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Listener {
    pub name: String,
    pub transport: String,
    pub address: std::net::IpAddr,
    pub port: u16,
    /// `listening`, `drained` or `waiting`.
    pub state: String,
    /// `off`, `optional` or `required`.
    #[serde(default)]
    pub tls: String,
    pub device: Option<String>,
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Subsystem {
    pub nqn: String,
    pub serial: String,
    pub any_host: bool,
    #[serde(default)]
    pub hosts: Vec<Host>,
    pub namespaces: Vec<Namespace>,
    pub controllers: Vec<Controller>,
}

#[derive(Serialize, Deserialize)]
pub struct Namespace {
    pub id: u32,
    pub uuid: String,
    pub nguid: Option<String>,
    /// Its name, if it is a volume.
    pub volume: Option<String>,
    pub path: Option<String>,
    /// `ok`, `flush_failed`, `failed`, or `standby` while it is for another target to serve.
    pub state: String,
    /// The target of the group that serves it.
    pub owner: Option<String>,
    pub problem: Option<String>,
    /// `file`, `block`, `passthrough` or `null`, once it is open.
    pub backend: Option<String>,
    /// `direct` or `buffered`, for a file or a block device.
    pub cache: Option<String>,
    pub size_bytes: Option<u64>,
    pub block_size: Option<u32>,
    pub write_cache: Option<bool>,
    pub read_only: bool,
    /// For a file: the room that it takes, and that its file system has left.
    pub allocated_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// Writes fail for want of room.
    #[serde(default)]
    pub full: bool,
    /// Its store has not answered for some seconds.
    #[serde(default)]
    pub stalled: bool,
    pub warning: Option<String>,
    #[serde(default)]
    pub limits: Limits,
    pub counters: Counters,
}

/// A connected host.
#[derive(Serialize, Deserialize)]
pub struct Controller {
    pub cntlid: u16,
    pub host: String,
    pub host_id: String,
    pub address: std::net::SocketAddr,
    pub listener: String,
    pub io_queues: u16,
    pub authenticated: bool,
    #[serde(default)]
    pub encrypted: bool,
    /// The fingerprints of those that it used.
    pub dhchap_key: Option<String>,
    pub tls_key: Option<String>,
    pub connected_seconds: u64,
    pub namespaces: Vec<Flow>,
}

/// One controller's commands on one namespace.
#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub id: u32,
    pub counters: Counters,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Counters {
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub other_commands: u64,
    pub errors: u64,
    /// These three and the histogram cover a sample of the commands.
    pub fabric_ns: u64,
    pub waiting_ns: u64,
    pub disk_ns: u64,
    /// The end of each bucket that is not empty, in nanoseconds, and its count.
    pub latency: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Reactor {
    pub pool_bytes: u64,
    pub buffers_in_use: u64,
    pub receives_posted: u64,
    pub queues: u64,
    pub commands: u64,
}

impl From<&engine::Counters> for Counters {
    fn from(counters: &engine::Counters) -> Self {
        let buckets = counters.latency.iter().enumerate().filter(|(_, count)| **count > 0);
        let [fabric_ns, waiting_ns, disk_ns] = counters.stage_ns;
        Self {
            reads: counters.reads,
            read_bytes: counters.read_bytes,
            writes: counters.writes,
            written_bytes: counters.written_bytes,
            other_commands: counters.others,
            errors: counters.errors,
            fabric_ns,
            waiting_ns,
            disk_ns,
            latency: buckets
                .map(|(bucket, &count)| (engine::Counters::bucket_limit_ns(bucket), count))
                .collect(),
        }
    }
}

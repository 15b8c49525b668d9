//! The command line.

mod instance;
pub mod volumes;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use nvme::Nqn;

pub use instance::Instance;
use volumes::{Call, PoolCommand, SnapshotCommand, VolumeCommand};

/// A userspace NVMe-over-Fabrics target for files and NVMe devices, over RDMA and TCP.
#[derive(Parser)]
#[command(
    name = "nvmeofd",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad usage or configuration."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The least important messages to log
    #[arg(long, global = true, value_enum, default_value = "info", help_heading = "Logging")]
    pub log_level: LogLevel,
    /// How to write the log, which goes to standard error
    #[arg(long, global = true, value_enum, default_value = "terminal", help_heading = "Logging")]
    pub log_format: LogFormat,
    /// This process's part in an upgrade
    #[arg(long, global = true, value_enum, hide = true)]
    pub upgrade_role: Option<Role>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a configuration file, or one file or device, until SIGTERM or SIGINT
    Serve(Serve),
    /// Validate a configuration, changing nothing
    Check {
        file: PathBuf,
        /// Look at no store, key or device, as on another machine
        #[arg(long)]
        offline: bool,
    },
    /// Show listeners, subsystems, namespaces and connected hosts
    Status {
        #[command(flatten)]
        instance: Instance,
        /// Print JSON instead of tables
        #[arg(long)]
        json: bool,
    },
    /// Watch IOPS, bandwidth and latency by host and namespace
    Top {
        #[command(flatten)]
        instance: Instance,
        /// Seconds between updates
        #[arg(long, short = 'd', default_value = "1", value_parser = seconds)]
        interval: std::time::Duration,
        /// Stop after this many updates
        #[arg(long, short = 'n')]
        count: Option<u64>,
        /// Print one line of JSON for each update instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Apply the changes in the configuration file, and return once they are in force
    Reload {
        #[command(flatten)]
        instance: Instance,
        /// Print the plan, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Remove even what a host is using
        #[arg(long)]
        force: bool,
        /// Exit with 1 if a namespace or an included file is not served afterwards
        #[arg(long)]
        strict: bool,
        /// Print JSON instead of lines
        #[arg(long)]
        json: bool,
    },
    /// Move hosts to their other paths through ANA; a host that has none waits
    Drain {
        #[command(flatten)]
        instance: Instance,
        /// Only this listener, by name; may be repeated
        #[arg(long)]
        listener: Vec<String>,
        /// Seconds to wait for the hosts to notice
        #[arg(long, default_value = "30", value_parser = seconds)]
        timeout: std::time::Duration,
        /// Let the hosts back
        #[arg(long)]
        undo: bool,
    },
    /// Accept a namespace's present backing store, and clear its failed flush
    Confirm {
        #[command(flatten)]
        instance: Instance,
        nqn: Nqn,
        nsid: u32,
    },
    /// Make, share, change and delete volumes
    Volume(Call<VolumeCommand>),
    /// Take and delete snapshots of volumes
    Snapshot(Call<SnapshotCommand>),
    /// Show the pools that hold volumes
    Pool(Call<PoolCommand>),
    /// Hand over to the program that is now installed, with hosts connected
    Upgrade {
        #[command(flatten)]
        instance: Instance,
        /// Print JSON instead of a line
        #[arg(long)]
        json: bool,
    },
    /// Check this machine, and a configuration on it, and say how to cure what is wrong
    Doctor {
        file: Option<PathBuf>,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Connect this machine to itself through its NICs, verify data on a scratch file, and report
    Selftest(Selftest),
    /// The target that `selftest` starts
    #[command(hide = true)]
    SelftestTarget,
    /// Print the YAML for a saved nvmetcli or SPDK configuration, or for nvmet's configfs tree
    Import {
        #[arg(default_value = "/sys/kernel/config/nvmet")]
        source: PathBuf,
    },
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Print the OpenAPI document of the API for volumes
    Openapi,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}

#[derive(Args)]
pub struct Serve {
    /// The YAML file
    #[arg(
        long,
        short,
        value_name = "FILE",
        conflicts_with = "Quick",
        required_unless_present = "path"
    )]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub quick: Quick,
}

#[derive(Args)]
#[command(next_help_heading = "Without a configuration file")]
pub struct Quick {
    /// A file, a block device, or /dev/ngXnY for passthrough
    #[arg(requires = "listen")]
    pub path: Option<PathBuf>,
    /// Where hosts connect; may be repeated
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = config::parse_address)]
    pub listen: Vec<SocketAddr>,
    /// The transport [default: rdma]
    #[arg(long, value_enum, ignore_case = true)]
    pub transport: Option<Transport>,
    /// Create a sparse file of this size, or grow one
    #[arg(long, value_parser = config::parse_size)]
    pub size: Option<u64>,
    /// Take all of the file's room at once
    #[arg(long, conflicts_with = "read_only")]
    pub preallocate: bool,
    /// Drive an NVMe namespace by NVMe commands, whatever its path
    #[arg(long)]
    pub passthrough: bool,
    /// Serve the bytes as they are, even if they look like qcow2
    #[arg(long, value_parser = ["raw"])]
    pub format: Option<String>,
    /// The subsystem's name [default: derived from this machine and the path]
    #[arg(long)]
    pub nqn: Option<Nqn>,
    /// Refuse every write
    #[arg(long)]
    pub read_only: bool,
    /// Let only this host connect; may be repeated
    #[arg(long, value_name = "NQN")]
    pub allow_host: Vec<Nqn>,
    /// Holds identities and the admin socket [default: /var/lib/nvmeofd for root]
    #[arg(long, value_name = "FOLDER")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Selftest {
    /// A configuration whose addresses and device settings to test; its stores are not touched
    pub file: Option<PathBuf>,
    /// An address of this machine; may be repeated [default: the file's, or each RDMA device's]
    #[arg(long, value_name = "ADDR")]
    pub address: Vec<IpAddr>,
    /// Only this transport [default: the file's, or rdma]
    #[arg(long, value_enum, ignore_case = true)]
    pub transport: Option<Transport>,
    /// Where to put the scratch file of 32 MiB [default: $TMPDIR, or /tmp]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Seconds for each of the eight measurements
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub seconds: std::time::Duration,
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,
}

impl Selftest {
    pub fn folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(std::env::temp_dir)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Transport {
    Rdma,
    Tcp,
}

impl From<Transport> for controller::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Rdma => Self::Rdma,
            Transport::Tcp => Self::Tcp,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Terminal,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Relay,
    Successor,
}

fn seconds(text: &str) -> Result<std::time::Duration, String> {
    let number = text.trim_end_matches('s').parse().ok();
    let seconds = number.filter(|seconds| (0.05..=86_400.0).contains(seconds));
    seconds.map(std::time::Duration::from_secs_f64).ok_or("give seconds, from 0.05 to 86400".into())
}

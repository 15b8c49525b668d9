//! The commands for volumes, snapshots and pools.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::instance::Instance;

#[derive(Args)]
pub struct Call<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub instance: Instance,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// Make an empty volume, or a clone; it admits no host yet
    Create(Create),
    /// Show a volume, and how to connect to it
    Show(Named),
    /// List volumes
    List(Filter),
    /// Let a host use a volume
    Grant {
        #[command(flatten)]
        volume: Named,
        /// As in the host's /etc/nvme/hostnqn
        #[arg(value_name = "HOST_NQN")]
        host: String,
        /// Refuse this host's writes
        #[arg(long)]
        read_only: bool,
        /// The key that the host must have, from `nvme gen-dhchap-key`
        #[arg(long, value_name = "FILE")]
        dhchap_key_file: Option<PathBuf>,
        /// The key with which the target proves itself
        #[arg(long, value_name = "FILE", requires = "dhchap_key_file")]
        dhchap_ctrl_key_file: Option<PathBuf>,
        /// The key that the host must use for TLS, from `nvme gen-tls-key`
        #[arg(long, value_name = "FILE")]
        tls_key_file: Option<PathBuf>,
    },
    /// Take a volume from a host, and return once none of its writes can land
    Revoke {
        #[command(flatten)]
        volume: Named,
        #[arg(value_name = "HOST_NQN")]
        host: String,
    },
    /// Make a volume larger
    Grow {
        #[command(flatten)]
        volume: Named,
        /// The new size
        #[arg(long, value_parser = config::parse_size)]
        size: u64,
    },
    /// Change labels or limits; a limit of 0 is removed
    Update {
        #[command(flatten)]
        volume: Named,
        #[command(flatten)]
        settings: Settings,
        /// May be repeated
        #[arg(long, value_name = "KEY")]
        remove_label: Vec<String>,
    },
    /// Move a volume to another pool while hosts use it
    Move {
        #[command(flatten)]
        volume: Named,
        /// Where to
        #[arg(long, value_parser = name, required_unless_present = "cancel")]
        pool: Option<String>,
        /// Copy no faster than this, such as 200MB
        #[arg(long, value_parser = config::parse_byte_rate)]
        rate: Option<u64>,
        /// End the move that is under way, and leave the volume where it was
        #[arg(long, conflicts_with_all = ["pool", "rate"])]
        cancel: bool,
    },
    /// Give a volume that no host is using the contents of one of its snapshots
    Restore {
        #[command(flatten)]
        volume: Named,
        #[arg(long, value_name = "SNAPSHOT", value_parser = name)]
        from: String,
    },
    /// Delete a volume, but not its snapshots or clones
    Delete {
        #[command(flatten)]
        volume: Named,
        /// Even if a host is connected to it
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Create {
    #[arg(value_parser = name)]
    pub name: String,
    /// One of the configuration's `pools`
    #[arg(long, value_parser = name)]
    pub pool: String,
    /// Such as 100GiB [default for a clone: its source's]
    #[arg(long, value_parser = config::parse_size, required_unless_present_any = ["from", "from_volume"])]
    pub size: Option<u64>,
    /// Clone this snapshot
    #[arg(long, value_name = "SNAPSHOT", value_parser = name)]
    pub from: Option<String>,
    /// Clone this volume or, with --from, this one of that snapshot
    #[arg(long, value_name = "VOLUME", value_parser = name)]
    pub from_volume: Option<String>,
    /// 512 or 4096 [default: 4096]
    #[arg(long)]
    pub block_size: Option<u32>,
    /// Put it in this subsystem [default: one of its own]
    #[arg(long, value_name = "NQN")]
    pub subsystem: Option<String>,
    /// Refuse every write, as for a backup from a snapshot
    #[arg(long)]
    pub read_only: bool,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Settings {
    /// May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// The most commands a second, such as 50k
    #[arg(long, value_parser = count)]
    pub iops: Option<u64>,
    /// The most bytes a second, such as 500MB
    #[arg(long, value_parser = config::parse_byte_rate)]
    pub bandwidth: Option<u64>,
}

#[derive(Args)]
pub struct Named {
    /// Its name, or its UUID
    #[arg(value_parser = name)]
    pub name: String,
}

#[derive(Args)]
pub struct Filter {
    /// Only those in this pool
    #[arg(long, value_parser = name)]
    pub pool: Option<String>,
    /// Only those with this label
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Option<String>,
}

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot, with every write that has been acknowledged
    Create {
        #[arg(value_parser = name)]
        name: String,
        /// May be repeated, for several volumes of one pool at one instant
        #[arg(long, value_parser = name, required = true)]
        volume: Vec<String>,
        /// May be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
        label: Vec<(String, String)>,
    },
    /// Show a snapshot
    Show(Named),
    /// List snapshots
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only those that hold this volume
        #[arg(long, value_parser = name)]
        volume: Option<String>,
    },
    /// Delete a snapshot, but not its clones
    Delete(Named),
}

#[derive(Subcommand)]
pub enum PoolCommand {
    /// List pools, with their room
    List,
}

fn name(text: &str) -> Result<String, String> {
    config::check_name(text).map(|()| text.into())
}

fn label(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE".into())
}

fn count(text: &str) -> Result<u64, String> {
    config::parse_count(text).ok_or("write a number, such as 50000 or 50k".into())
}

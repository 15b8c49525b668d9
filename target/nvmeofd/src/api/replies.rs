//! What callers get. Fields are added, never changed or removed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use catalog::volumes::{SnapshotView, VolumeView};
use config::transport_name;
use controller::Transport;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Error;
use crate::doctor::Machine;
use crate::view::{Notice, Pool};

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub version: u32,
    pub name: String,
    pub pool: String,
    pub bytes: u64,
    /// The room that its file takes, with the blocks that it shares.
    pub allocated_bytes: u64,
    pub block_size: u32,
    pub nqn: String,
    pub nsid: u32,
    /// A Linux host has it at /dev/disk/by-id/nvme-uuid.UUID.
    pub uuid: String,
    /// The NQNs that have been granted.
    pub hosts: Vec<String>,
    pub grants: Vec<Grant>,
    /// Those of them that are connected.
    pub connected_hosts: Vec<String>,
    /// In a group, the target that serves it.
    pub owner: Option<String>,
    /// Each is a path for `nvme connect`.
    pub listeners: Vec<Listener>,
    pub read_only: bool,
    pub labels: BTreeMap<String, String>,
    pub limits: VolumeLimits,
    pub from_snapshot: Option<String>,
    pub from_volume: Option<String>,
    /// Seconds since 1970.
    pub created: u64,
    /// Its file.
    pub path: String,
    /// Why hosts cannot use it as they should.
    pub problem: Option<Notice>,
    pub moving: Option<Moving>,
    /// Why its last move failed, until the next or a restart.
    pub move_error: Option<Error>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VolumeLimits {
    pub iops: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub host: String,
    pub read_only: bool,
    /// The grant has a key.
    pub must_authenticate: bool,
    /// The grant has a TLS key.
    pub must_use_tls: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Listener {
    /// `rdma` or `tcp`.
    pub transport: String,
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub port: u16,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Moving {
    pub pool: String,
    /// How far the first pass has come, of the volume's `bytes`.
    pub done_bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub version: u32,
    pub name: String,
    pub uuid: String,
    pub pool: String,
    pub volumes: Vec<Member>,
    pub labels: BTreeMap<String, String>,
    /// Seconds since 1970.
    pub created: u64,
}

/// A volume as it was when the snapshot was taken.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub name: String,
    pub uuid: String,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Volumes {
    pub version: u32,
    pub volumes: Vec<Volume>,
    /// The `after` of the next page; null on the last.
    pub next: Option<String>,
    /// A pool cannot be read whole, so what is not listed may still exist.
    pub incomplete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Snapshots {
    pub version: u32,
    pub snapshots: Vec<Snapshot>,
    /// The `after` of the next page; null on the last.
    pub next: Option<String>,
    /// A pool cannot be read whole, so what is not listed may still exist.
    pub incomplete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pools {
    pub version: u32,
    pub pools: Vec<Pool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    pub version: u32,
    pub name: String,
    /// False if there was none.
    pub existed: bool,
}

impl From<VolumeView> for Volume {
    fn from(view: VolumeView) -> Self {
        let volume = &view.volume;
        let grants = volume.hosts.iter().map(|own| Grant {
            host: own.nqn.to_string(),
            read_only: own.read_only,
            must_authenticate: own.dhchap_key.is_some(),
            must_use_tls: own.tls_key.is_some(),
        });
        let listeners = view.listeners.iter().map(|(transport, address)| Listener {
            transport: transport_name(*transport).into(),
            address: address.ip(),
            port: address.port(),
        });
        Self {
            version: VERSION,
            name: volume.name.clone(),
            pool: view.pool,
            bytes: volume.bytes,
            allocated_bytes: view.allocated_bytes,
            block_size: volume.block_size,
            nqn: volume.nqn.to_string(),
            nsid: volume.nsid,
            uuid: volume.uuid.to_string(),
            hosts: volume.hosts.iter().map(|own| own.nqn.to_string()).collect(),
            grants: grants.collect(),
            connected_hosts: view.connected.iter().map(|own| own.to_string()).collect(),
            owner: view.owner.clone(),
            listeners: listeners.collect(),
            read_only: volume.read_only,
            labels: volume.labels.clone(),
            limits: VolumeLimits {
                iops: volume.limits.iops,
                bytes_per_second: volume.limits.bytes_per_second,
            },
            from_snapshot: volume.request.from_snapshot.clone(),
            from_volume: volume.request.from_volume.clone(),
            created: volume.created,
            path: view.path.display().to_string(),
            problem: view.problem.map(Notice::from),
            moving: view.moving.map(|(pool, done_bytes)| Moving { pool, done_bytes }),
            move_error: view.move_failure.map(Error::from),
        }
    }
}

impl From<SnapshotView> for Snapshot {
    fn from(SnapshotView { snapshot, pool, .. }: SnapshotView) -> Self {
        let members = snapshot.volumes.iter().map(|own| Member {
            name: own.name.clone(),
            uuid: own.uuid.to_string(),
            bytes: own.bytes,
        });
        Self {
            version: VERSION,
            name: snapshot.name.clone(),
            uuid: snapshot.uuid.to_string(),
            pool,
            volumes: members.collect(),
            labels: snapshot.labels.clone(),
            created: snapshot.created,
        }
    }
}

/// Puts the addresses that it stands for in the place of each wildcard. It reads sysfs.
pub fn resolve_wildcards(volumes: &mut [Volume]) {
    let (machine, mut known) = (std::cell::LazyCell::new(Machine::this), BTreeMap::new());
    let mut resolve = |own: Listener| {
        let find = || {
            let transport = if own.transport == "rdma" { Transport::Rdma } else { Transport::Tcp };
            let serves = |ip: &IpAddr| {
                let is_local = ip.is_loopback()
                    || matches!(ip, IpAddr::V6(own) if own.is_unicast_link_local());
                ip.is_ipv4() == own.address.is_ipv4()
                    && !is_local
                    && machine.address(transport, *ip).into_error().is_none()
            };
            Vec::from_iter(machine.interfaces.iter().map(|&(_, ip)| ip).filter(serves))
        };
        let addresses = match own.address.is_unspecified() {
            true => known.entry((own.transport.clone(), own.address)).or_insert_with(find).clone(),
            false => vec![own.address],
        };
        addresses.into_iter().map(move |address| Listener { address, ..own.clone() })
    };
    for volume in volumes {
        volume.listeners =
            std::mem::take(&mut volume.listeners).into_iter().flat_map(&mut resolve).collect();
    }
}

//! Volumes, snapshots and pools, for people.

use config::{format_size, printable};

use crate::api::replies::{Deleted, Pools, Snapshot, Snapshots, Volume, Volumes};
use crate::quick::connect_line;
use crate::view::{self, table};

pub fn volume(volume: &Volume) -> String {
    let read_only = |is| if is { ", read-only" } else { "" };
    let (size, allocated) = (format_size(volume.bytes), format_size(volume.allocated_bytes));
    let mut rows = vec![
        ("name", volume.name.clone()),
        ("pool", volume.pool.clone()),
        (
            "size",
            format!(
                "{size} in blocks of {} bytes{}",
                volume.block_size,
                read_only(volume.read_only)
            ),
        ),
        ("allocated", allocated),
        ("uuid", volume.uuid.clone()),
        ("nqn", volume.nqn.clone()),
        ("nsid", volume.nsid.to_string()),
    ];
    rows.extend(volume.owner.iter().map(|name| ("owner", name.clone())));
    rows.extend(volume.from_snapshot.iter().map(|name| ("clone of", format!("snapshot {name}"))));
    rows.extend(volume.from_volume.iter().map(|name| ("clone of", format!("volume {name}"))));
    rows.extend(volume.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
    rows.extend(volume.limits.iops.map(|iops| ("limit", format!("{iops} IOPS"))));
    rows.extend(
        volume.limits.bytes_per_second.map(|own| ("limit", format!("{}/s", format_size(own)))),
    );
    rows.extend(volume.grants.iter().map(|own| {
        let key = if own.must_authenticate { ", with a key" } else { "" };
        let connected = if volume.connected_hosts.contains(&own.host) { ", connected" } else { "" };
        let tls = if own.must_use_tls { ", with TLS" } else { "" };
        ("host", format!("{}{}{key}{tls}{connected}", own.host, read_only(own.read_only)))
    }));
    rows.extend(
        volume
            .grants
            .is_empty()
            .then(|| ("host", "none yet; `nvmeofd volume grant` admits one".into())),
    );
    rows.extend(volume.listeners.iter().map(|own| {
        ("connect", connect_line(&own.transport, &own.address.to_string(), own.port, &volume.nqn))
    }));
    rows.extend(volume.moving.as_ref().map(|_| ("state", state(volume))));
    rows.extend(
        volume.move_error.iter().map(|own| ("last move", format!("{}; {}", own.cause, own.cure))),
    );
    rows.extend(volume.problem.iter().map(|problem| ("problem", problem.to_string())));
    rows.iter().map(|(name, value)| format!("{name:11}{}\n", printable(value))).collect()
}

fn state(volume: &Volume) -> String {
    match (&volume.problem, &volume.moving) {
        (_, Some(own)) => {
            format!("moving to {}, {}%", own.pool, own.done_bytes * 100 / volume.bytes)
        }
        (Some(_), _) => "problem".into(),
        _ => "ok".into(),
    }
}

pub fn volumes(Volumes { volumes, incomplete, .. }: &Volumes) -> String {
    let row = |own: &Volume| {
        let sizes = [own.bytes, own.allocated_bytes].map(format_size);
        let hosts = [own.hosts.len(), own.connected_hosts.len()].map(|count| count.to_string());
        [&[own.name.clone(), own.pool.clone()][..], &sizes, &hosts, &[state(own)]].concat()
    };
    table(
        &["NAME", "POOL", "SIZE", "ALLOCATED", "HOSTS", "CONNECTED", "STATE"],
        volumes.iter().map(row),
    ) + gap(*incomplete)
}

fn gap(incomplete: bool) -> &'static str {
    if incomplete {
        "\nwarning: a pool may hold more; `nvmeofd pool list` gives the cause\n"
    } else {
        ""
    }
}

pub fn snapshot(snapshot: &Snapshot) -> String {
    snapshot_table(std::slice::from_ref(snapshot))
}

pub fn snapshots(all: &Snapshots) -> String {
    snapshot_table(&all.snapshots) + gap(all.incomplete)
}

fn snapshot_table(snapshots: &[Snapshot]) -> String {
    let row = |own: &Snapshot| {
        let names: Vec<_> = own.volumes.iter().map(|own| own.name.as_str()).collect();
        let size = format_size(own.volumes.iter().map(|own| own.bytes).sum());
        let taken = std::time::UNIX_EPOCH + std::time::Duration::from_secs(own.created);
        vec![
            own.name.clone(),
            own.pool.clone(),
            size,
            httpdate::fmt_http_date(taken),
            names.join(", "),
        ]
    };
    table(&["NAME", "POOL", "SIZE", "TAKEN", "VOLUMES"], snapshots.iter().map(row))
}

pub fn pools(Pools { pools, .. }: &Pools) -> String {
    let problems = pools.iter().flat_map(|own| &own.problems);
    let problems = problems.map(|own| format!("\nproblem: {}\n", printable(&own.to_string())));
    view::pools(pools) + &String::from_iter(problems)
}

pub fn deleted(Deleted { name, existed, .. }: &Deleted) -> String {
    format!("{} `{}`.\n", if *existed { "Deleted" } else { "There is no" }, printable(name))
}

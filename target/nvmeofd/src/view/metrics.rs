//! The status in Prometheus's text format.

use std::fmt::{Display, Write};

use super::{Counters, Group, Namespace, Pool, Reactor, Status};

/// The histogram's buckets end at these powers of two of nanoseconds: about 8 µs to 17 s.
const BUCKET_SHIFTS: std::ops::RangeInclusive<u32> = 13..=34;

/// A label's value, and the figure that goes with it.
type Part = (&'static str, fn(&Counters) -> f64);

const COMMANDS: &[Part] = &[
    ("read", |counters| counters.reads as f64),
    ("write", |counters| counters.writes as f64),
    ("other", |counters| counters.other_commands as f64),
    ("failed", |counters| counters.errors as f64),
];
const BYTES: &[Part] = &[
    ("read", |counters| counters.read_bytes as f64),
    ("write", |counters| counters.written_bytes as f64),
];
const STAGES: &[Part] = &[
    ("fabric", |counters| counters.fabric_ns as f64 / 1e9),
    ("waiting", |counters| counters.waiting_ns as f64 / 1e9),
    ("disk", |counters| counters.disk_ns as f64 / 1e9),
];

#[derive(Default)]
struct Page(String);

impl Page {
    fn header(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP nvmeofd_{name} {help}\n# TYPE nvmeofd_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = writeln!(self.0, "nvmeofd_{name}{{{labels}}} {value}");
    }

    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        self.header(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    fn counters(&mut self, prefix: &str, all: &[(String, &Counters)]) {
        let mut by = |name: &str, help, label: &str, parts: &[Part]| {
            let samples = all.iter().flat_map(|(own, counters)| {
                parts.iter().map(move |(part, value)| {
                    (format!("{own},{label}=\"{part}\""), value(counters))
                })
            });
            self.family(&format!("{prefix}_{name}"), help, samples);
        };
        by("commands_total", "Commands completed.", "kind", COMMANDS);
        by("bytes_total", "Bytes moved.", "kind", BYTES);
        by("stage_seconds_total", "Where the sampled commands spent their time.", "stage", STAGES);
        let name = format!("{prefix}_latency_seconds");
        self.header(&name, "histogram", "The latency of the sampled commands.");
        all.iter().for_each(|(labels, counters)| self.histogram(&name, labels, counters));
    }

    fn histogram(&mut self, name: &str, labels: &str, counters: &Counters) {
        let within = |ns: u64| -> u64 {
            counters.latency.iter().filter(|(limit, _)| *limit <= ns).map(|(_, count)| count).sum()
        };
        let bucket = format!("{name}_bucket");
        for ns in BUCKET_SHIFTS.map(|shift| 1u64 << shift) {
            self.sample(&bucket, &format!("{labels},le=\"{}\"", ns as f64 / 1e9), within(ns));
        }
        self.sample(&bucket, &format!("{labels},le=\"+Inf\""), within(u64::MAX));
        let seconds: f64 = STAGES.iter().map(|(_, part)| part(counters)).sum();
        self.sample(&format!("{name}_sum"), labels, seconds);
        self.sample(&format!("{name}_count"), labels, within(u64::MAX));
    }
}

fn label(name: &str, value: impl Display) -> String {
    format!(
        "{name}=\"{}\"",
        config::printable(&value.to_string()).replace('\\', r"\\").replace('"', "\\\"")
    )
}

pub fn metrics(status: &Status) -> String {
    let (mut namespaces, mut flows) = (Vec::new(), Vec::new());
    for subsystem in &status.subsystems {
        let labels =
            |nsid| format!("{},{}", label("subsystem", &subsystem.nqn), label("nsid", nsid));
        namespaces.extend(subsystem.namespaces.iter().map(|own| (labels(own.id), own)));
        for controller in &subsystem.controllers {
            let (host, cntlid) =
                (label("host", &controller.host), label("cntlid", controller.cntlid));
            for flow in &controller.namespaces {
                flows.push((format!("{},{host},{cntlid}", labels(flow.id)), &flow.counters));
            }
        }
    }
    let mut page = Page::default();
    add_target(&mut page, status);
    add_namespaces(&mut page, &namespaces);
    add_pools(&mut page, &status.pools);
    status.group.iter().for_each(|group| add_group(&mut page, group));
    page.single("skipped_files", "Included files that are not served.", status.skipped_files.len());
    let counters = namespaces.into_iter().map(|(labels, namespace)| (labels, &namespace.counters));
    page.counters("namespace", &counters.collect::<Vec<_>>());
    page.counters("host", &flows);
    page.0
}

fn add_target(page: &mut Page, status: &Status) {
    let version = label("version", &status.program_version);
    page.family("info", "The version that is running.", [(version, 1)]);
    page.single("uptime_seconds", "Time since the start.", status.uptime_seconds);
    let dropped = status.dropped_log_lines;
    page.single("dropped_log_lines_total", "Log lines that nobody read in time.", dropped);
    let listeners = (status.listeners.iter())
        .map(|own| (label("listener", &own.name), u8::from(own.state == "listening")));
    page.family("listener_up", "Whether a listener is bound and not drained.", listeners);
    let counts = status.connections;
    let outcomes =
        [("accepted", counts.accepted), ("lost", counts.lost), ("refused", counts.refused)];
    page.family(
        "connections_total",
        "Controllers accepted, and connections lost or refused.",
        outcomes.map(|(outcome, count)| (label("outcome", outcome), count)),
    );
    let refusals = status.refused_hosts.iter().map(|own| {
        let [host, subsystem] =
            [&own.host, &own.subsystem].map(|name| name.as_deref().unwrap_or(""));
        (
            [label("address", own.address), label("host", host), label("subsystem", subsystem)]
                .join(","),
            own.count,
        )
    });
    page.family(
        "refused_host_attempts_total",
        "Refusals of a host since it last connected.",
        refusals,
    );
    let controllers =
        status.subsystems.iter().map(|own| (label("subsystem", &own.nqn), own.controllers.len()));
    page.family("controllers", "Connected controllers.", controllers);
    let total = |value: fn(&Reactor) -> u64| status.reactors.iter().map(value).sum::<u64>();
    page.single("queues", "Open queues.", total(|own| own.queues));
    page.single("pool_bytes", "The size of the buffer pools.", total(|own| own.pool_bytes));
    page.single("buffers_in_use", "Buffers that commands hold.", total(|own| own.buffers_in_use));
}

fn add_namespaces(page: &mut Page, namespaces: &[(String, &Namespace)]) {
    let mut add = |name: &str, help, value: fn(&Namespace) -> Option<u64>| {
        let samples =
            namespaces.iter().filter_map(|(labels, own)| Some((labels.clone(), value(own)?)));
        page.family(name, help, samples);
    };
    let is_up = |own: &Namespace| Some(matches!(&*own.state, "ok" | "standby").into());
    add("namespace_up", "Whether a namespace is served, with no failed flush.", is_up);
    let is_owned = |own: &Namespace| own.owner.as_ref().map(|_| (own.state == "ok").into());
    add("namespace_owned", "Whether it is this target of the group that serves it.", is_owned);
    add("namespace_size_bytes", "The size of a namespace.", |own| own.size_bytes);
    let allocated = |own: &Namespace| own.allocated_bytes;
    add("namespace_allocated_bytes", "The room that a namespace's file takes.", allocated);
    add("namespace_free_bytes", "The room left on a namespace's file system.", |own| {
        own.free_bytes
    });
    add("namespace_full", "Whether writes fail for want of room.", |own| Some(own.full.into()));
    add("namespace_stalled", "Whether a store does not answer.", |own| Some(own.stalled.into()));
    let volumes = namespaces.iter().filter_map(|(labels, own)| {
        Some((format!("{labels},{}", label("volume", own.volume.as_ref()?)), 1))
    });
    page.family("volume_info", "The name of the volume that a namespace is.", volumes);
}

fn add_group(page: &mut Page, group: &Group) {
    page.single(
        "group_up",
        "Whether this target takes full part in its group.",
        u8::from(group.is_member),
    );
    let serving = group.members.iter().filter(|own| own.state == "serving");
    page.single("group_targets", "The targets that take namespaces.", serving.count());
    page.single(
        "group_problems",
        "Problems, such as a host that cannot reach an owner.",
        group.problems.len(),
    );
    let failover = group.last_failover.iter().map(|own| (String::new(), own.time));
    page.family(
        "group_last_failover_timestamp_seconds",
        "When a target was last fenced.",
        failover,
    );
}

fn add_pools(page: &mut Page, pools: &[Pool]) {
    let mut add = |name: &str, help, value: fn(&Pool) -> u64| {
        let samples = pools.iter().map(|own| (label("pool", &own.name), value(own)));
        page.family(&format!("volume_pool_{name}"), help, samples);
    };
    add("up", "Whether a pool has no problem.", |own| own.problems.is_empty().into());
    add("size_bytes", "The size of a pool's file system.", |own| own.bytes);
    add("free_bytes", "The room left on a pool's file system.", |own| own.free_bytes);
    add("promised_bytes", "The sizes of a pool's volumes, added up.", |own| own.promised_bytes);
    add("volumes", "The volumes in a pool.", |own| own.volumes);
    add("snapshots", "The snapshots in a pool.", |own| own.snapshots);
}

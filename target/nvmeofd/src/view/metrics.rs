//! The status in Prometheus's text format.

use std::fmt::{Display, Write};

use super::{Counters, Status};

/// The histogram's buckets end at these powers of two of nanoseconds: about 8 µs to 17 s.
const BUCKET_SHIFTS: std::ops::RangeInclusive<u32> = 13..=34;

/// A label's value, and the figure that goes with it.
type Part = (&'static str, fn(&Counters) -> f64);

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

    fn counters(&mut self, prefix: &str, all: &[(String, &Counters)]) {
        let mut by = |name: &str, help, label: &str, parts: &[Part]| {
            let samples = all.iter().flat_map(|(own, counters)| {
                parts.iter().map(move |(part, value)| {
                    (format!("{own},{label}=\"{part}\""), value(counters))
                })
            });
            self.family(&format!("{prefix}_{name}"), help, samples);
        };
        let commands: [Part; 4] = [
            ("read", |c| c.reads as f64),
            ("write", |c| c.writes as f64),
            ("other", |c| c.other_commands as f64),
            ("failed", |c| c.errors as f64),
        ];
        by("commands_total", "Commands completed.", "kind", &commands);
        by(
            "bytes_total",
            "Bytes moved.",
            "kind",
            &[("read", |c| c.read_bytes as f64), ("write", |c| c.written_bytes as f64)],
        );
        let stages: [Part; 3] = [
            ("fabric", |c| c.fabric_ns as f64 / 1e9),
            ("waiting", |c| c.waiting_ns as f64 / 1e9),
            ("disk", |c| c.disk_ns as f64 / 1e9),
        ];
        by("stage_seconds_total", "Where the sampled commands spent their time.", "stage", &stages);

        let name = format!("{prefix}_latency_seconds");
        self.header(&name, "histogram", "The latency of the sampled commands.");
        for (own, counters) in all {
            let within =
                |ns: u64| counters.latency.iter().filter(|b| b.0 <= ns).map(|b| b.1).sum::<u64>();
            for ns in BUCKET_SHIFTS.map(|shift| 1u64 << shift) {
                self.sample(
                    &format!("{name}_bucket"),
                    &format!("{own},le=\"{}\"", ns as f64 / 1e9),
                    within(ns),
                );
            }
            self.sample(&format!("{name}_bucket"), &format!("{own},le=\"+Inf\""), within(u64::MAX));
            self.sample(
                &format!("{name}_sum"),
                own,
                stages.iter().map(|(_, part)| part(counters)).sum::<f64>(),
            );
            self.sample(&format!("{name}_count"), own, within(u64::MAX));
        }
    }
}

fn label(name: &str, value: impl Display) -> String {
    format!(
        "{name}=\"{}\"",
        config::printable(&value.to_string()).replace('\\', r"\\").replace('"', "\\\"")
    )
}

pub fn metrics(status: &Status) -> String {
    let mut page = Page::default();
    page.family(
        "info",
        "The version that is running.",
        [(label("version", &status.program_version), 1)],
    );
    page.family(
        "uptime_seconds",
        "Time since the start.",
        [(String::new(), status.uptime_seconds)],
    );
    let listeners = status
        .listeners
        .iter()
        .map(|l| (label("listener", &l.name), u8::from(l.state == "listening")));
    page.family("listener_up", "Whether a listener is bound and not drained.", listeners);
    let counts = status.connections;
    let outcomes =
        [("accepted", counts.accepted), ("lost", counts.lost), ("refused", counts.refused)];
    page.family(
        "connections_total",
        "Controllers accepted, and connections lost or refused.",
        outcomes.map(|(o, n)| (label("outcome", o), n)),
    );
    let controllers =
        status.subsystems.iter().map(|s| (label("subsystem", &s.nqn), s.controllers.len()));
    page.family("controllers", "Connected controllers.", controllers);
    let total = |value: fn(&super::Reactor) -> u64| {
        [(String::new(), status.reactors.iter().map(value).sum::<u64>())]
    };
    page.family("queues", "Open queues.", total(|reactor| reactor.queues));
    page.family("pool_bytes", "The size of the buffer pools.", total(|reactor| reactor.pool_bytes));
    page.family(
        "buffers_in_use",
        "Buffers that commands hold.",
        total(|reactor| reactor.buffers_in_use),
    );

    let (mut namespaces, mut uses) = (Vec::new(), Vec::new());
    for subsystem in &status.subsystems {
        let own = |nsid| format!("{},{}", label("subsystem", &subsystem.nqn), label("nsid", nsid));
        namespaces.extend(subsystem.namespaces.iter().map(|ns| (own(ns.id), ns)));
        for c in &subsystem.controllers {
            let host = format!("{},{}", label("host", &c.host), label("cntlid", c.cntlid));
            uses.extend(
                c.namespaces.iter().map(|ns| (format!("{},{host}", own(ns.id)), &ns.counters)),
            );
        }
    }
    let up = namespaces.iter().map(|(own, ns)| (own.clone(), u8::from(ns.state == "ok")));
    page.family("namespace_up", "Whether a namespace is served, with no failed flush.", up);
    let sizes = namespaces.iter().filter_map(|(own, ns)| Some((own.clone(), ns.size_bytes?)));
    page.family("namespace_size_bytes", "The size of a namespace.", sizes);
    let each = |value: fn(&super::Namespace) -> Option<u64>| {
        namespaces.iter().filter_map(move |(own, ns)| Some((own.clone(), value(ns)?)))
    };
    page.family(
        "namespace_allocated_bytes",
        "The room that a namespace's file takes.",
        each(|ns| ns.allocated_bytes),
    );
    page.family(
        "namespace_free_bytes",
        "The room left on a namespace's file system.",
        each(|ns| ns.free_bytes),
    );
    page.family(
        "namespace_full",
        "Whether writes fail for want of room.",
        each(|ns| Some(ns.full.into())),
    );
    let skipped = [(String::new(), status.skipped_files.len())];
    page.family("skipped_files", "Included files that are not served.", skipped);
    page.counters(
        "namespace",
        &namespaces.into_iter().map(|(own, ns)| (own, &ns.counters)).collect::<Vec<_>>(),
    );
    page.counters("host", &uses);
    page.0
}

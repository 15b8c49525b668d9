//! `top`: what changed between two looks at the status.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use serde::Serialize;

use super::{Counters, Status, table};
use crate::admin::client;
use crate::cli::Instance;
use crate::failure::Result;
use crate::output::print;

const HEADER: &[&str] = &[
    "HOST",
    "SUBSYSTEM",
    "NSID",
    "READ/S",
    "WRITE/S",
    "READ MB/S",
    "WRITE MB/S",
    "ERR/S",
    "P50",
    "P99",
    "P99.9",
    "FABRIC",
    "WAITING",
    "DISK",
];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// One line of `top --json`. Fields are added, never changed or removed.
#[derive(Serialize)]
struct Frame<'a> {
    version: u32,
    interval_seconds: f64,
    /// The busiest first.
    flows: Vec<Flow<'a>>,
}

/// One host's use of one namespace, through all its controllers.
#[derive(Serialize)]
struct Flow<'a> {
    host: &'a str,
    subsystem: &'a str,
    nsid: u32,
    reads_per_second: f64,
    writes_per_second: f64,
    read_bytes_per_second: f64,
    written_bytes_per_second: f64,
    errors_per_second: f64,
    /// The commands that were timed, from which the rest comes.
    samples: u64,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    p999_ns: Option<u64>,
    fabric_ns: u64,
    waiting_ns: u64,
    disk_ns: u64,
}

pub fn top(instance: &Instance, interval: Duration, count: Option<u64>, json: bool) -> Result<()> {
    let mut before = client::status(instance)?;
    for _ in 0..count.unwrap_or(u64::MAX) {
        std::thread::sleep(interval);
        let now = client::status(instance)?;
        let frame = frame(&before, &now);
        print(&match json {
            true => serde_json::to_string(&frame).expect("keys are strings") + "\n",
            false => fit(table(HEADER, frame.flows.iter().map(row))),
        })?;
        before = now;
    }
    Ok(())
}

/// A screen shows as many rows as fit, in place of the last table.
fn fit(text: String) -> String {
    if !std::io::stdout().is_terminal() {
        return text + "\n";
    }
    let height = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_row);
    let room = if height > 1 { usize::from(height) - 1 } else { usize::MAX };
    [CLEAR_SCREEN].into_iter().chain(text.split_inclusive('\n').take(room)).collect()
}

/// A host, a subsystem and a namespace.
type Names<'a> = (&'a str, &'a str, u32);

/// By their names and their controller.
fn uses(status: &Status) -> BTreeMap<(Names<'_>, u16), &Counters> {
    let mut all = BTreeMap::new();
    for subsystem in &status.subsystems {
        for controller in &subsystem.controllers {
            for flow in &controller.namespaces {
                let names = (controller.host.as_str(), subsystem.nqn.as_str(), flow.id);
                all.insert((names, controller.cntlid), &flow.counters);
            }
        }
    }
    all
}

/// Growth over an interval: reads, writes, their bytes, errors, and the three stages.
#[derive(Default)]
struct Change {
    sums: [u64; 8],
    latency: BTreeMap<u64, u64>,
}

fn sums(counters: &Counters) -> [u64; 8] {
    [
        counters.reads,
        counters.writes,
        counters.read_bytes,
        counters.written_bytes,
        counters.errors,
        counters.fabric_ns,
        counters.waiting_ns,
        counters.disk_ns,
    ]
}

fn frame<'a>(before: &Status, now: &'a Status) -> Frame<'a> {
    let (old, nothing) = (uses(before), Counters::default());
    let mut changes: BTreeMap<_, Change> = BTreeMap::new();
    for (key, new) in uses(now) {
        let (old, change) =
            (old.get(&key).copied().unwrap_or(&nothing), changes.entry(key.0).or_default());
        for ((sum, new), old) in change.sums.iter_mut().zip(sums(new)).zip(sums(old)) {
            *sum += new.saturating_sub(old);
        }
        for &(limit, count) in &new.latency {
            let earlier =
                old.latency.iter().find(|bucket| bucket.0 == limit).map_or(0, |bucket| bucket.1);
            *change.latency.entry(limit).or_default() += count.saturating_sub(earlier);
        }
    }
    let seconds = (now.uptime_seconds - before.uptime_seconds).max(0.001);
    let mut changes: Vec<_> = changes.into_iter().collect();
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.sums[0] + change.sums[1]));
    let flows = changes.into_iter().map(|(names, change)| flow(names, &change, seconds));
    Frame { version: 1, interval_seconds: seconds, flows: flows.collect() }
}

fn flow<'a>((host, subsystem, nsid): Names<'a>, change: &Change, seconds: f64) -> Flow<'a> {
    let [reads, writes, read_bytes, written_bytes, errors, fabric_ns, waiting_ns, disk_ns] =
        change.sums;
    let rate = |count: u64| count as f64 / seconds;
    Flow {
        host,
        subsystem,
        nsid,
        reads_per_second: rate(reads),
        writes_per_second: rate(writes),
        read_bytes_per_second: rate(read_bytes),
        written_bytes_per_second: rate(written_bytes),
        errors_per_second: rate(errors),
        samples: change.latency.values().sum(),
        p50_ns: percentile(&change.latency, 0.5),
        p99_ns: percentile(&change.latency, 0.99),
        p999_ns: percentile(&change.latency, 0.999),
        fabric_ns,
        waiting_ns,
        disk_ns,
    }
}

fn row(flow: &Flow) -> Vec<String> {
    // An empty cell would shift the columns for a script.
    let host = if flow.host.is_empty() { "-" } else { flow.host };
    let mut row = vec![host.into(), flow.subsystem.into(), flow.nsid.to_string()];
    row.extend([flow.reads_per_second, flow.writes_per_second].map(|rate| format!("{rate:.0}")));
    let bandwidths = [flow.read_bytes_per_second, flow.written_bytes_per_second];
    row.extend(bandwidths.map(|rate| format!("{:.1}", rate / 1e6)));
    row.push(format!("{:.0}", flow.errors_per_second));
    row.extend([flow.p50_ns, flow.p99_ns, flow.p999_ns].map(|ns| ns.map_or("-".into(), time)));
    let stages = [flow.fabric_ns, flow.waiting_ns, flow.disk_ns];
    let percent = |ns: u64| (ns * 100).checked_div(stages.iter().sum());
    row.extend(stages.map(|ns| percent(ns).map_or("-".into(), |share| format!("{share}%"))));
    row
}

fn percentile(buckets: &BTreeMap<u64, u64>, share: f64) -> Option<u64> {
    let (rank, mut seen) =
        ((buckets.values().sum::<u64>() as f64 * share).ceil().max(1.0) as u64, 0);
    buckets.iter().find_map(|(&limit, count)| {
        seen += count;
        (seen >= rank).then_some(limit)
    })
}

fn time(ns: u64) -> String {
    match ns {
        ..1_000_000 => format!("{}us", ns / 1000),
        1_000_000..1_000_000_000 => format!("{:.1}ms", ns as f64 / 1e6),
        _ => format!("{:.1}s", ns as f64 / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_end_of_the_bucket_that_holds_its_rank() {
        let buckets = BTreeMap::from([(10, 98), (20, 1), (30, 1)]);
        assert_eq!(
            [0.5, 0.99, 0.999].map(|share| percentile(&buckets, share)),
            [Some(10), Some(20), Some(30)]
        );
        assert_eq!(percentile(&BTreeMap::from([(10, 0)]), 0.5), None);
    }
}

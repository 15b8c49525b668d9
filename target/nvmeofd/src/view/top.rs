//! `top`: what changed between two looks at the status.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use super::{Counters, Status, table};
use crate::admin::client;
use crate::cli::Instance;
use crate::commands::print;
use crate::failure::Result;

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

pub fn top(instance: &Instance, interval: Duration, count: Option<u64>) -> Result<()> {
    let live = std::io::stdout().is_terminal();
    let mut before = client::status(instance)?;
    for _ in 0..count.unwrap_or(u64::MAX) {
        std::thread::sleep(interval);
        let now = client::status(instance)?;
        let text = frame(&before, &now);
        // The busiest come first, and a screen shows as many as fit.
        let height = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_row);
        let lines = text.split_inclusive('\n').take(if height > 1 {
            usize::from(height) - 1
        } else {
            usize::MAX
        });
        print(&if live {
            CLEAR_SCREEN.to_owned() + &lines.collect::<String>()
        } else {
            text + "\n"
        })?;
        before = now;
    }
    Ok(())
}

/// By host, subsystem, namespace and controller.
fn uses(status: &Status) -> BTreeMap<((&str, &str, u32), u16), &Counters> {
    let controllers =
        status.subsystems.iter().flat_map(|s| s.controllers.iter().map(move |c| (s, c)));
    let all = controllers.flat_map(|(s, c)| {
        c.namespaces
            .iter()
            .map(move |ns| (((c.host.as_str(), s.nqn.as_str(), ns.id), c.cntlid), &ns.counters))
    });
    all.collect()
}

/// Growth over an interval: reads, writes, their bytes, errors, and the three stages.
#[derive(Default)]
struct Change {
    sums: [u64; 8],
    latency: BTreeMap<u64, u64>,
}

fn sums(c: &Counters) -> [u64; 8] {
    [
        c.reads,
        c.writes,
        c.read_bytes,
        c.written_bytes,
        c.errors,
        c.fabric_ns,
        c.waiting_ns,
        c.disk_ns,
    ]
}

fn frame(before: &Status, now: &Status) -> String {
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
    let rows = changes.into_iter().map(|((host, subsystem, nsid), Change { sums, latency })| {
        let mut row = vec![host.into(), subsystem.into(), nsid.to_string()];
        let rate = |index: usize| sums[index] as f64 / seconds;
        row.extend([0, 1].map(|index| format!("{:.0}", rate(index))));
        row.extend([2, 3].map(|index| format!("{:.1}", rate(index) / 1e6)));
        row.push(format!("{:.0}", rate(4)));
        row.extend(
            [0.5, 0.99, 0.999].map(|share| percentile(&latency, share).map_or("-".into(), time)),
        );
        let total: u64 = sums[5..].iter().sum();
        row.extend(
            sums[5..]
                .iter()
                .map(|ns| (ns * 100).checked_div(total).map_or("-".into(), |p| format!("{p}%"))),
        );
        row
    });
    table(HEADER, rows)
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

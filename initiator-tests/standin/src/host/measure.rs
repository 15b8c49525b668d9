//! Hosts that keep their queues full, and the figures that come of it.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::controller::Controller;
use super::stream::{Meter, Mix, Stream};
use crate::nic::completion_queue::CompletionQueue;
use crate::nic::manager::Listener;
use crate::nic::{forever, lock};
use crate::plan::{Load, PLAN};

pub fn run(listener: Listener, load: Load) -> Value {
    // One at a time, so that a target spreads the queues over its threads alike in each run.
    let hosts: Vec<_> = (0..PLAN.hosts).map(|host| Controller::connect(listener, host)).collect();
    require!(
        load.bytes as usize <= hosts[0].max_transfer_bytes,
        "the target takes no transfer so large"
    );
    let mix = forever(Mix::new(load, hosts[0].in_capsule_bytes));
    let pairs: Vec<_> = hosts.iter().flat_map(|host| &host.io).map(|queue| queue.pair()).collect();
    for key in &pairs {
        key.with(|pair, _| pair.stream = Some(Stream::new(mix)));
    }
    for cid in 0..PLAN.depth {
        for key in &pairs {
            key.with(|pair, wire| pair.send_command(cid, wire));
        }
    }

    let mut queues: Vec<_> = pairs.iter().map(|key| key.queue).collect();
    queues.sort_by_key(|queue| std::ptr::from_ref(*queue));
    queues.dedup_by_key(|queue| std::ptr::from_ref(*queue));
    let read_after = |milliseconds| {
        std::thread::sleep(Duration::from_millis(milliseconds));
        let take =
            |queue| std::mem::replace(&mut lock::<CompletionQueue>(queue).meter, Meter::new());
        (queues.iter().copied().map(take).collect::<Vec<_>>(), Instant::now(), processor_time())
    };
    let (_, start, busy_before) = read_after(load.milliseconds / 5);
    let (meters, end, busy) = read_after(load.milliseconds);

    let commands = meters.iter().map(|meter| meter.commands).sum::<u64>() as f64;
    let retries = meters.iter().map(|meter| meter.retries).sum::<u64>() as f64;
    let mut latencies_ns: Vec<_> = meters.into_iter().flat_map(|own| own.latencies_ns).collect();
    require!(!latencies_ns.is_empty(), "too few commands were answered to measure");
    latencies_ns.sort_unstable();
    let percentile_us =
        |percent: usize| latencies_ns[latencies_ns.len() * percent / 100] as f64 / 1e3;
    json!({
        "iops": commands / (end - start).as_secs_f64(),
        "processor_ns": (busy - busy_before).as_nanos() as f64 / commands,
        "retries": retries / commands,
        "p50_us": percentile_us(50),
        "p99_us": percentile_us(99),
    })
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("it is not negative")
}

//! The hosts, which connect as Linux does. `exchange` and `stream` are their ends of a connection,
//! which the device runs; the rest runs on threads of its own.

mod controller;
pub mod exchange;
mod measure;
pub mod payload;
mod queue;
pub mod stream;
mod verify;

use std::time::Duration;

use crate::nic::manager::Listener;
use crate::plan::{PLAN, Task};
use crate::report;

/// Hosts that connect or work at the same time.
const THREADS: usize = 8;

pub fn start(listener: Listener) {
    let run = move || {
        std::thread::sleep(Duration::from_millis(PLAN.start_after_ms));
        let measured = match PLAN.task {
            Task::Verify { teardowns } => {
                verify::run(listener, teardowns);
                serde_json::Value::Null
            }
            Task::Measure(load) => measure::run(listener, load),
        };
        report::write(&PLAN.report, measured);
    };
    if PLAN.hosts > 0 {
        std::thread::Builder::new().name("standin".into()).spawn(run).expect("a thread starts");
    }
}

/// Maps the items, several at a time.
fn in_parallel<T: Send, R: Send>(mut items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let share = items.len().div_ceil(THREADS);
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        while !items.is_empty() {
            let own: Vec<T> = items.drain(..share.min(items.len())).collect();
            threads.push(scope.spawn(|| own.into_iter().map(&work).collect::<Vec<R>>()));
        }
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.flat_map(|results| results.unwrap_or_else(|_| fail!("a host panicked"))).collect()
    })
}

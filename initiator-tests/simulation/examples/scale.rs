//! `scale CONTROLLERS IO_QUEUES` prints what they cost the engine, for `make bench-scale`.

use std::time::Instant;

use simulation::rig::Crowd;

/// The reads that wait on each I/O queue when its host leaves.
const DEPTH: usize = 32;

fn resident_kib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn main() {
    let numbers: Vec<u16> = std::env::args().skip(1).map(|word| word.parse().unwrap()).collect();
    let [controllers, io_queues] = numbers[..] else { panic!("give CONTROLLERS IO_QUEUES") };
    let (mut crowd, memory_before) = (Crowd::default(), resident_kib());
    let connect = seconds(|| (1..=controllers).for_each(|own| crowd.connect(own, io_queues)));
    let queues = f64::from(controllers) * f64::from(1 + io_queues);
    let memory = (resident_kib() - memory_before) / queues;
    crowd.load(DEPTH);
    let disconnect = seconds(|| crowd.disconnect());
    let figures = serde_json::json!({
        "connect": connect,
        "disconnect": disconnect,
        "memory for each queue": memory,
    });
    println!("{figures}");
}

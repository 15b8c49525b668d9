//! `tcp_load ADDRESS NQN QUEUES DEPTH BYTES WRITE_PERCENT SPAN_BYTES SECONDS [sleep]` is the TCP host of
//! `make bench-peer` where there is no SPDK. It prints the rate and the 99th percentile as JSON.
//!
//! One thread polls all queues, and gives them the DEPTH commands in turn. They go to random places
//! in namespace 1, which must have blocks of 4096 bytes. With `sleep` it does not spin, for a target that
//! needs every processor.

mod connect;
mod queue;

use std::time::{Duration, Instant};

use wire::commands::{READ, WRITE, blocks};

const BLOCK_BYTES: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let numbers: Vec<u64> = words.iter().skip(2).map_while(|word| word.parse().ok()).collect();
    let [
        queues @ (1..),
        depth @ 1..=127,
        bytes @ (BLOCK_BYTES..),
        write_percent,
        span_bytes,
        seconds,
    ] = numbers[..]
    else {
        panic!("give ADDRESS NQN QUEUES DEPTH BYTES WRITE_PERCENT SPAN_BYTES SECONDS")
    };
    let (_admin, mut queues) = connect::controller(&words[0], &words[1], queues as u16);
    let (mut random, count) = (fastrand::Rng::new(), bytes / BLOCK_BYTES);
    let payload: Vec<u8> = (0..bytes).map(|_| random.u8(..)).collect();

    let sleeps = words.last().is_some_and(|word| word == "sleep");
    let period = Duration::from_secs(seconds);
    let start = Instant::now() + period / 5;
    let (mut sent_at, mut latencies) = (vec![start; depth as usize], Vec::with_capacity(1 << 22));
    let (mut idle, mut turns) = (Vec::from_iter(0..depth as u16), (0..queues.len()).cycle());
    let mut now = Instant::now();
    while now < start + period {
        for (cid, turn) in idle.drain(..).zip(&mut turns) {
            let opcode = if random.u64(..100) < write_percent { WRITE } else { READ };
            let first_block = random.u64(..span_bytes / bytes) * count;
            queues[turn].submit(cid, blocks(opcode, 1, first_block, count as u32), bytes as u32);
            sent_at[usize::from(cid)] = now;
        }
        queues.iter_mut().for_each(|queue| queue.advance(&payload, &mut idle));
        if sleeps && idle.is_empty() {
            let mut awaited = Vec::from_iter(queues.iter().map(queue::Queue::readiness));
            rustix::event::poll(&mut awaited, Some(&PATIENCE.try_into().unwrap())).unwrap();
        }
        now = Instant::now();
        if now >= start {
            latencies.extend(idle.iter().map(|&cid| now - sent_at[usize::from(cid)]));
        }
    }

    assert!(!latencies.is_empty(), "no command was answered");
    latencies.sort_unstable();
    let iops = latencies.len() as f64 / (now - start).as_secs_f64();
    let p99_us = latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e6;
    println!(r#"{{"iops": {iops}, "p99_us": {p99_us}}}"#);
}

//! Measures the shipped reactor and ring on the in-process fabric, and prints one line of JSON.
//!
//! `core COMMANDS [queues=N] [counting=off] [file=PATH] [write=on]`

use std::time::{Duration, Instant};

use controller::VolumeId;
use engine::{Backing, Medium, Uring};
use nvme::{Sgl, SglKind};
use simulation::rig::{Rig, file, geometry, keyed};
use wire::commands::{READ, WRITE};

const DEPTH: usize = 32;

fn option(name: &str) -> Option<String> {
    std::env::args().find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into()))
}

fn main() {
    if option("counting").is_some() { measure::<false>() } else { measure::<true>() }
}

/// All that the target does, in one function for callgrind to count.
#[inline(never)]
fn target_turn<const COUNTING: bool>(rig: &mut Rig<Uring, COUNTING>) {
    rig.reactor.step();
}

fn measure<const COUNTING: bool>() {
    let commands: usize =
        std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("a count");
    let queues = option("queues").map_or(1, |count| count.parse().expect("a count"));
    let (backing, geometry) = match option("file") {
        None => (Backing::new(VolumeId(1), Medium::Null), geometry(1 << 40)),
        Some(path) => file(&path),
    };
    let mut rig = Rig::<_, COUNTING>::new(backing, geometry, queues, |pool, index, handle| {
        Uring::new(pool, index, handle).unwrap()
    });
    let (mut rng, write) = (fastrand::Rng::with_seed(1), option("write").is_some());
    let mut command = keyed(if write { WRITE } else { READ }, 0, 1);
    if write {
        command.sgl = Sgl::unkeyed(SglKind::IN_CAPSULE, 0, 4096);
    }

    // With several queues, the depth goes to each in turn: a burst of four at a time.
    let (mut sent, mut done, mut target_time) = (0, 0, Duration::ZERO);
    let (start, calls) = (Instant::now(), rig.reactor.ring().system_calls());
    while done < commands {
        while sent < commands.min(done + DEPTH) {
            command.set_slba(rng.u64(..geometry.blocks));
            rig.send(
                rig.queues[sent / 4 % rig.queues.len()],
                &command,
                if write { 4096 } else { 0 },
            );
            sent += 1;
        }
        let before = Instant::now();
        target_turn(&mut rig);
        target_time += before.elapsed();
        done += rig.answers(|_| {});
    }
    let rate = |time: Duration| commands as f64 / time.as_secs_f64();
    let calls = (rig.reactor.ring().system_calls() - calls) as f64 / commands as f64;
    println!(
        "{}",
        serde_json::json!({"target_rate": rate(target_time), "whole_rate": rate(start.elapsed()), "calls": calls})
    );
}

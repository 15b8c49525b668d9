//! Runs the simulation for many seeds: `soak COUNT [FIRST]`.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

fn main() -> ExitCode {
    let argument = |index| {
        std::env::args().nth(index).map(|text: String| text.parse::<u64>().expect("a number"))
    };
    let (count, first) = (argument(1).unwrap_or(100_000), argument(2).unwrap_or(0));
    let (next, commands, failed) =
        (AtomicU64::new(first), AtomicU64::new(0), AtomicBool::new(false));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&seed| seed < first + count && !failed.load(Relaxed))
        {
            match std::panic::catch_unwind(|| simulation::run(seed)) {
                Ok(tally) => _ = commands.fetch_add(tally.statuses.values().sum(), Relaxed),
                Err(_) => {
                    println!("seed {seed} failed; run it alone with `make soak SEEDS='1 {seed}'`");
                    failed.store(true, Relaxed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from))
            .for_each(|_| _ = scope.spawn(work))
    });
    if failed.into_inner() {
        return ExitCode::FAILURE;
    }
    println!("{count} seeds passed, with {} commands", commands.into_inner());
    ExitCode::SUCCESS
}

//! Runs the simulations for many seeds: `soak COUNT [FIRST [SIMULATION]]`.

use std::any::Any;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Runs a seed, and returns the number of commands that it answered.
type Simulation = fn(u64) -> u64;

const SIMULATIONS: &[(&str, Simulation)] = &[
    ("engine", |seed| simulation::run(seed).statuses.values().sum()),
    ("catalog", |seed| simulation::catalog::run(seed).commands),
    ("volumes", |seed| simulation::volumes::run(seed).commands),
    ("group", |seed| simulation::group::run(seed).commands),
];

fn main() -> ExitCode {
    let number = |index| std::env::args().nth(index).map(|text| text.parse().expect("a number"));
    let (count, first): (u64, u64) = (number(1).unwrap_or(100_000), number(2).unwrap_or(0));
    let only = std::env::args().nth(3);
    let is_chosen = |name: &str| only.as_ref().is_none_or(|only| only == name);
    assert!(SIMULATIONS.iter().any(|(name, _)| is_chosen(name)), "no simulation has that name");
    for &(name, simulation) in SIMULATIONS.iter().filter(|(name, _)| is_chosen(name)) {
        match soak(simulation, first..first + count) {
            Ok(commands) => println!("{name}: {count} seeds passed, with {commands} commands"),
            Err((seed, why)) => {
                println!("seed {seed}: {why}");
                println!("run it alone with `make soak SEEDS='1 {seed} {name}'`");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

/// Fails with the lowest seed that does, however the threads are scheduled.
fn soak(simulation: Simulation, seeds: Range<u64>) -> Result<u64, (u64, String)> {
    let (next, commands) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let failures = Mutex::new(Vec::new());
    let work = || {
        while failures.lock().unwrap().is_empty() {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= seeds.end {
                return;
            }
            match std::panic::catch_unwind(|| simulation(seed)) {
                Ok(count) => _ = commands.fetch_add(count, Relaxed),
                Err(panic) => failures.lock().unwrap().push((seed, message(&*panic))),
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    failures.into_inner().unwrap().into_iter().min().map_or(Ok(commands.into_inner()), Err)
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().into()
}

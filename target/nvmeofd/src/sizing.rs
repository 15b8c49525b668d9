//! How many reactors there are, and how much memory each has.

use config::{Diagnostic, Engine, format_size};
use engine::limits::{MAX_POOL_BYTES, MIN_POOL_BYTES};

const DEFAULT_POOL_BYTES: u64 = 64 << 20;
const MAX_DEFAULT_REACTORS: usize = 8;

/// One reactor. The first is for admin queues.
#[derive(Clone, Copy)]
pub struct Size {
    pub cpu: Option<usize>,
    pub pool_bytes: u64,
}

pub fn reactors(engine: &Engine) -> Result<Vec<Size>, Diagnostic> {
    let fit = engine
        .memory
        .map_or(usize::MAX, |bytes| (bytes / MIN_POOL_BYTES).saturating_sub(1) as usize);
    let cpus: Vec<_> = match &engine.cpus {
        Some(cpus) => cpus.iter().copied().map(Some).collect(),
        // Half of the machine, unpinned: the kernel's side of the I/O needs processors too.
        None => {
            let half = std::thread::available_parallelism().map_or(1, |count| count.get() / 2);
            vec![None; half.min(MAX_DEFAULT_REACTORS).min(fit).max(1)]
        }
    };
    if cpus.len() > fit {
        let least = format_size(MIN_POOL_BYTES * (cpus.len() as u64 + 1));
        let cause =
            format!("`memory` is too small for {} reactors and the admin queues", cpus.len());
        return Err(
            Diagnostic::new(cause, format!("give at least {least}")).at(engine.location.clone())
        );
    }
    let share = |bytes: u64| ((bytes - MIN_POOL_BYTES) / cpus.len() as u64).min(MAX_POOL_BYTES);
    // Whole huge pages, so that rounding up never passes the bound.
    let pool_bytes = engine.memory.map_or(DEFAULT_POOL_BYTES, share) >> 21 << 21;
    let admin = Size { cpu: None, pool_bytes: MIN_POOL_BYTES };
    Ok([admin].into_iter().chain(cpus.into_iter().map(|cpu| Size { cpu, pool_bytes })).collect())
}

//! How many reactors there are, how much memory each has, and how many hosts fit.

use config::{Diagnostic, Engine, Loaded, format_size};
use engine::limits::{MAX_POOL_BYTES, MIN_POOL_BYTES};

use crate::cgroup::memory_limits;
use crate::shortage::descriptor_limit;

const DEFAULT_POOL_BYTES: u64 = 64 << 20;
const MAX_DEFAULT_REACTORS: usize = 8;
/// The machine's memory for each controller. One with 17 idle queues takes about half of it.
const CONTROLLER_BYTES: u64 = 512 << 10;
/// As many as there are controller IDs.
const MAX_CONTROLLERS: u64 = nvme::Cntlid::MAX as u64;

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

/// Raises the limits on hosts that the file leaves open to what this machine can hold.
pub fn fit_limits(loaded: &mut Loaded) {
    let (limits, options) = (&mut loaded.config.engine.limits, loaded.engine_options);
    if !options.own_max_controllers {
        let fit = (memory_bytes() / CONTROLLER_BYTES).min(MAX_CONTROLLERS);
        limits.max_controllers = limits.max_controllers.max(fit as u32);
    }
    if !options.own_max_pending_queues {
        // After a restart all hosts come at once, and Linux opens all its queues before Connect.
        let all = u64::from(limits.max_controllers) * (u64::from(limits.max_queues_per_host) + 1);
        // Connections that stay silent must leave descriptors for those that do not.
        let fit = all.min(descriptor_limit() / 2);
        limits.max_pending_queues = limits.max_pending_queues.max(fit as u32);
    }
}

/// The machine's, or what this process's control group may have.
fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    let limits = memory_limits().into_iter().map(|limit| limit.bytes);
    limits.fold(info.totalram * u64::from(info.mem_unit), u64::min)
}

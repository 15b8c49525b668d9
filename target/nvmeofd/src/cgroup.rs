//! The limits on memory of this process's control group, and of those above it.

use std::path::{Path, PathBuf};

/// An eighth of a limit, and at most this, is kept for the hosts that are there already.
const MAX_RESERVE_BYTES: u64 = 256 << 20;

pub struct MemoryLimit {
    group: PathBuf,
    pub bytes: u64,
}

pub fn memory_limits() -> Vec<MemoryLimit> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        let group = Path::new("/sys/fs/cgroup").join(group);
        Some(MemoryLimit { bytes: number(&group.join("memory.max"))?, group })
    };
    Path::new(group).ancestors().filter_map(limit).collect()
}

impl MemoryLimit {
    /// At the limit itself no allocation fails: the kernel kills the process.
    pub fn is_near(&self) -> bool {
        let most = self.bytes - MAX_RESERVE_BYTES.min(self.bytes / 8);
        let used = number(&self.group.join("memory.current")).unwrap_or(0);
        used > most && used.saturating_sub(self.reclaimable_bytes()) > most
    }

    fn reclaimable_bytes(&self) -> u64 {
        let figures = std::fs::read_to_string(self.group.join("memory.stat")).unwrap_or_default();
        let cache = |line: &str| match line.split_once(' ')? {
            ("active_file" | "inactive_file" | "slab_reclaimable", bytes) => {
                bytes.parse::<u64>().ok()
            }
            _ => None,
        };
        figures.lines().filter_map(cache).sum()
    }
}

fn number(file: &Path) -> Option<u64> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

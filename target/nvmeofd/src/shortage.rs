//! Running out of descriptors, memory or threads: logged once, and once more when it is over.

use std::cell::Cell;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use engine::{MEMORY_SHORTAGE, THREAD_SHORTAGE};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use slog::{Logger, error, info};

use crate::cgroup::{MemoryLimit, memory_limits};

/// Longer than hosts wait between two tries, so that these count as one shortage.
const OVER_AFTER: Duration = Duration::from_secs(30);
/// Descriptors that neither hosts nor stores get, for `status`, metrics and the state folder.
const MAX_RESERVE: u64 = 256;
/// How long to wait after a failure, which would otherwise come again at once.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a look at the control group's memory holds. A crowd takes a few MiB in that time.
const LOOK_LIFE: Duration = Duration::from_millis(20);
/// So many queues are let in however tight that is, or a small limit would keep every host out.
const FEW_QUEUES: usize = 32;

#[derive(Clone, Copy)]
pub enum Lack {
    Descriptors,
    Memory,
    Threads,
}

impl Lack {
    const ALL: [Self; 3] = [Self::Descriptors, Self::Memory, Self::Threads];

    pub fn of(error: &io::Error) -> Option<Self> {
        match error.raw_os_error()? {
            libc::EMFILE | libc::ENFILE => Some(Self::Descriptors),
            libc::ENOMEM | libc::ENOBUFS => Some(Self::Memory),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Descriptors => "file descriptors",
            Self::Memory => "memory",
            Self::Threads => "threads",
        }
    }

    pub fn cure(self) -> &'static str {
        match self {
            Self::Descriptors => "raise the limit on open files (LimitNOFILE, `ulimit -Hn`)",
            Self::Memory => "raise MemoryMax or `ulimit -v`, or lower engine.max_controllers",
            Self::Threads => "raise TasksMax or `ulimit -u`, free memory, or repair stalled disks",
        }
    }
}

pub struct Shortages {
    log: Logger,
    last_met: [Cell<Option<Instant>>; Lack::ALL.len()],
    /// When the control group was last looked at, and whether it was near its limit.
    last_look: Cell<Option<(Instant, bool)>>,
}

impl Shortages {
    pub fn new(log: Logger) -> Self {
        Self { log, last_met: Default::default(), last_look: Cell::default() }
    }

    /// Fails if one more than these `queues` must be refused. The reactors watch the address space.
    pub fn check_memory(&self, queues: usize) -> io::Result<()> {
        let look = || (Instant::now(), memory_limits().iter().any(MemoryLimit::is_near));
        let is_near = || {
            let fresh = self.last_look.get().filter(|(when, _)| when.elapsed() < LOOK_LIFE);
            let look = fresh.unwrap_or_else(look);
            self.last_look.set(Some(look));
            look.1
        };
        if queues < FEW_QUEUES || !is_near() {
            return Ok(());
        }
        self.note(Lack::Memory);
        Err(io::Error::from_raw_os_error(libc::ENOMEM))
    }

    pub fn note(&self, lack: Lack) {
        if self.last_met[lack as usize].replace(Some(Instant::now())).is_none() {
            error!(self.log, "out of {}; what needs more is refused, or waits", lack.name();
                "cure" => lack.cure());
        }
    }

    /// For a call that is to be made again.
    pub async fn pause(&self, lack: Option<Lack>) {
        lack.inspect(|&lack| self.note(lack));
        tokio::time::sleep(PAUSE).await;
    }

    pub fn each_second(&self) {
        let of_reactors = [(Lack::Memory, &MEMORY_SHORTAGE), (Lack::Threads, &THREAD_SHORTAGE)];
        of_reactors.iter().filter(|(_, met)| met.take()).for_each(|&(lack, _)| self.note(lack));
        for (lack, last_met) in Lack::ALL.into_iter().zip(&self.last_met) {
            if last_met.get().is_some_and(|when| when.elapsed() >= OVER_AFTER) {
                last_met.set(None);
                info!(self.log, "no longer out of {}", lack.name());
            }
        }
    }
}

pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Fails for a new descriptor that is of the reserve. The kernel gives the lowest that is free, so
/// its number tells how many are taken.
pub fn keep_reserve(new: &impl AsRawFd) -> io::Result<()> {
    let limit = descriptor_limit();
    match (new.as_raw_fd() as u64) < limit - MAX_RESERVE.min(limit / 4) {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::EMFILE)),
    }
}

/// Fails if the next descriptor would be of the reserve.
pub fn check_descriptors() -> io::Result<()> {
    keep_reserve(&eventfd(0, EventfdFlags::CLOEXEC)?)
}

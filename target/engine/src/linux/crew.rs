//! Threads for the operations that a [`Route`] keeps from the ring. Each failure domain has its own
//! crew on each reactor, so one that stalls holds up no other. For a store whose library has threads
//! of its own, the crew only starts each operation, and the library's thread reports its end.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use backend::{Clear, Library, Op, Route};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use memory::Memory;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};

use crate::ring::{Done, Source};
use crate::shortage::THREAD_SHORTAGE;

const RESULTS: usize = 1024;
const IDLE_LIFE: Duration = Duration::from_secs(10);
const STACK_BYTES: usize = 128 << 10;

/// How a crew reaches a store.
pub enum Way {
    File(Arc<File>),
    Library(Arc<dyn Library>),
}

pub struct Errand {
    pub request: u32,
    pub way: Arc<Way>,
    pub op: Op,
}

/// A reactor's crews.
pub struct Crews {
    by_domain: FxHashMap<u64, Crew>,
    base: Arc<Base>,
    results: Receiver<(u64, Done)>,
    at_libraries: usize,
}

/// What the threads have of their reactor.
struct Base {
    pool: Memory,
    results: Sender<(u64, Done)>,
    bell: OwnedFd,
    rung: AtomicBool,
}

struct Crew {
    errands: Sender<Errand>,
    shift: Arc<Shift>,
    backlog: VecDeque<Errand>,
    most_threads: u32,
    /// The errands that may be open. The rest wait on the reactor, within its pool.
    depth: u32,
    stores: u32,
    /// Its stores are reached through a library.
    only_starts: bool,
}

/// What one crew's threads share.
struct Shift {
    domain: u64,
    errands: Receiver<Errand>,
    threads: AtomicU32,
    /// Errands that have been handed over, and whose results have not been reaped. While there is
    /// one, so is a thread.
    open: AtomicU32,
}

impl Crews {
    pub fn new(pool: &Memory) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (sender, results) = bounded(RESULTS);
        let base = Base { pool: pool.clone(), results: sender, bell, rung: false.into() };
        Ok(Self { by_domain: FxHashMap::default(), base: base.into(), results, at_libraries: 0 })
    }

    /// It has an edge whenever [`reap`](Self::reap) may have more.
    pub fn descriptor(&self) -> RawFd {
        self.base.bell.as_raw_fd()
    }

    #[inline]
    pub fn at_libraries(&self) -> usize {
        self.at_libraries
    }

    pub fn add_store(&mut self, route: Route) {
        let crew = self.by_domain.entry(route.failure_domain()).or_insert_with(|| {
            let (errands, taken) = bounded(route.depth().into());
            let (domain, (threads, open, backlog)) = (route.failure_domain(), Default::default());
            let shift = Shift { domain, errands: taken, threads, open }.into();
            Crew {
                errands,
                shift,
                backlog,
                most_threads: 0,
                depth: route.depth().into(),
                stores: 0,
                only_starts: false,
            }
        });
        crew.most_threads = crew.most_threads.max(route.threads().into());
        crew.stores += 1;
    }

    pub fn remove_store(&mut self, route: Route) {
        let crew = self.by_domain.get_mut(&route.failure_domain()).expect("it was added");
        crew.stores -= 1;
        if crew.stores == 0 {
            self.by_domain.remove(&route.failure_domain());
        }
    }

    /// Returns false if its crew has no thread, and none can be had.
    pub fn start(&mut self, route: Route, errand: Errand) -> bool {
        let crew = self.by_domain.get_mut(&route.failure_domain()).expect("it was added");
        crew.only_starts = matches!(*errand.way, Way::Library(_));
        self.at_libraries += usize::from(crew.only_starts);
        if crew.shift.open.load(SeqCst) == crew.depth {
            crew.backlog.push_back(errand);
            return true;
        }
        let open = crew.shift.open.fetch_add(1, SeqCst) + 1;
        if crew.shift.threads.load(SeqCst) < open.min(crew.most_threads) && !crew.hire(&self.base) {
            crew.shift.open.fetch_sub(1, SeqCst);
            self.at_libraries -= usize::from(crew.only_starts);
            return false;
        }
        crew.hand_over(errand);
        true
    }

    /// Adds as many results as `into` holds. Returns whether there may be more.
    pub fn reap(&mut self, into: &mut Vec<Done>) -> bool {
        self.base.rung.store(false, SeqCst);
        while into.len() < into.capacity() {
            let Ok((domain, done)) = self.results.try_recv() else { return false };
            into.push(done);
            let crew = self.by_domain.get_mut(&domain).expect("its store waits for it");
            self.at_libraries -= usize::from(crew.only_starts);
            match crew.backlog.pop_front() {
                // It takes the other's place, and so needs no new thread.
                Some(next) => crew.hand_over(next),
                None => _ = crew.shift.open.fetch_sub(1, SeqCst),
            }
        }
        true
    }
}

impl Crew {
    /// It has been counted as open.
    fn hand_over(&self, errand: Errand) {
        self.errands.try_send(errand).expect("it has room");
    }

    /// Returns whether it has any thread now.
    #[cold]
    fn hire(&self, base: &Arc<Base>) -> bool {
        let (shift, base) = (self.shift.clone(), base.clone());
        self.shift.threads.fetch_add(1, SeqCst);
        let thread = std::thread::Builder::new().name("store".into()).stack_size(STACK_BYTES);
        thread.spawn(move || shift.work(&base)).inspect_err(|_| THREAD_SHORTAGE.note()).is_ok()
            || self.shift.threads.fetch_sub(1, SeqCst) > 1
    }
}

impl Shift {
    fn work(&self, base: &Arc<Base>) {
        // It has inherited its reactor's one processor.
        let all = rustix::thread::sched_getaffinity(Some(rustix::process::getpid()));
        let _ = all.and_then(|all| rustix::thread::sched_setaffinity(None, &all));
        loop {
            match self.errands.recv_timeout(IDLE_LIFE) {
                Ok(errand) => self.run(errand, base),
                Err(RecvTimeoutError::Timeout) if !self.leave() => {}
                Err(_) => return,
            }
        }
    }

    /// The reactor raises `open` and then reads `threads`, so one of the two sees the other.
    fn leave(&self) -> bool {
        let needed = self.threads.fetch_sub(1, SeqCst) <= self.open.load(SeqCst);
        self.threads.fetch_add(needed.into(), SeqCst);
        !needed
    }

    fn run(&self, Errand { request, way, op }: Errand, base: &Arc<Base>) {
        let domain = self.domain;
        match &*way {
            Way::File(file) => {
                let result = perform(file, op, &base.pool);
                // Before the store can be retired, so that its own thread is the one to close it.
                drop(way);
                base.report(domain, request, result);
            }
            Way::Library(library) => {
                let own = base.clone();
                let ending = Box::new(move |result| own.report(domain, request, result));
                library.start(op, &base.pool, ending);
            }
        }
    }
}

impl Base {
    fn report(&self, domain: u64, request: u32, result: i32) {
        let done = Done { source: Source::Disk(request), result, extra: 0 };
        if self.results.send((domain, done)).is_ok() && !self.rung.swap(true, SeqCst) {
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}

pub fn fallocate_mode(how: Clear) -> i32 {
    libc::FALLOC_FL_KEEP_SIZE
        | match how {
            Clear::PunchHole => libc::FALLOC_FL_PUNCH_HOLE,
            Clear::ZeroRange => libc::FALLOC_FL_ZERO_RANGE,
        }
}

/// Returns what the ring would.
fn perform(file: &File, op: Op, pool: &Memory) -> i32 {
    let fd = file.as_raw_fd();
    let vector = |span: memory::Span| libc::iovec {
        iov_base: pool.pointer(span).cast(),
        iov_len: span.length as _,
    };
    // SAFETY: the file is open, and each span lies in the pool, which lends it to the kernel as it
    // would for the ring.
    let result = unsafe {
        match op {
            Op::Read { to, offset } => libc::preadv(fd, &vector(to), 1, offset as _) as i32,
            Op::Write { from, offset, durable } => {
                let flags = if durable { libc::RWF_DSYNC } else { 0 };
                libc::pwritev2(fd, &vector(from), 1, offset as _, flags) as i32
            }
            Op::Sync => libc::fdatasync(fd),
            Op::Clear(how, at) => {
                libc::fallocate(fd, fallocate_mode(how), at.offset as _, at.bytes as _)
            }
            Op::Nvme(..) => unreachable!("a device's commands go to the ring"),
        }
    };
    if result < 0 {
        -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
    } else {
        result
    }
}

//! Closes the process's descriptors once it has ended, however that came about.
//!
//! The kernel does so only when the last thread has gone, and one that waits for a stalled disk
//! cannot be killed. So a second process shares the descriptor table, and waits for the end of the
//! main thread. A call or a ring's request that is under way keeps its own file, with that file's
//! locks. Each store is therefore let go just when nothing more can reach it.
//!
//! The closer shares the memory too, since only from there can it unmap the rings. The threads die
//! with whatever they hold, so it must not allocate, lock, panic or use thread-local data.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use memory::{Memory, Span};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, StatxFlags, makedev};
use rustix::io::FdFlags;
use rustix::process::{self, Pid, Signal, WaitOptions};

/// Closing a file can wait for its file system, so each one that has stalled takes a sweeper.
const MAX_SWEEPERS: usize = 255;
const STACK_BYTES: usize = 64 << 10;
/// A sweeper that stands still for this many polls is left behind.
const STUCK_AFTER: u32 = 20;
const SWEEP_POLL: Duration = Duration::from_millis(1);
const THREAD_POLL: Duration = Duration::from_millis(20);
/// Threads that can be changing folders at once. Any more wait.
const MAX_CHANGERS: usize = 1024;
const NO_DOMAIN: u64 = u64::MAX;
const SWEPT: RawFd = RawFd::MAX;

static PLAN: OnceLock<Plan> = OnceLock::new();
static ENDED: AtomicBool = AtomicBool::new(false);
static LAST_DESCRIPTOR: AtomicI32 = AtomicI32::new(0);
static SWEEPERS: [Sweeper; MAX_SWEEPERS] = [const { Sweeper::new() }; MAX_SWEEPERS];
static CHANGERS: [Changer; MAX_CHANGERS] = [const { Changer::new() }; MAX_CHANGERS];

struct Plan {
    parent: Pid,
    /// Gives SIGUSR1 to whoever reads it.
    bell: OwnedFd,
    /// Takes each descriptor's place, so that a late call fails, and cannot reach another file.
    inert: OwnedFd,
    /// The closer's, and then the sweepers'.
    stacks: Memory,
}

struct Sweeper {
    descriptor: AtomicI32,
    /// The file system or device of which it is closing a file.
    domain: AtomicU64,
}

/// A place for a thread that is changing a folder.
struct Changer {
    /// 0 if it is free.
    thread: AtomicI32,
    /// That folder's file system. If it is not known, it may be any.
    domain: AtomicU64,
}

/// The process that closes this one's descriptors, other than those that it inherited.
pub struct Closer(Pid);

impl Closer {
    /// Fails but on the main thread, or the second time. The limit on open files must be final.
    pub fn start() -> io::Result<Self> {
        let parent = process::getpid();
        let inert = rustix::fs::open(c"/", OFlags::PATH, Mode::empty())?;
        let stacks = Memory::new((1 + MAX_SWEEPERS) * STACK_BYTES)?;
        let plan = Plan { parent, bell: bell()?, inert, stacks };
        if rustix::thread::gettid() != parent || PLAN.set(plan).is_err() {
            return Err(io::Error::other("only the main thread can, and only once"));
        }
        // SAFETY: the sets are valid. The closer inherits the full one, and so runs no handler.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let closer = spawn(outlive, 0).ok_or_else(io::Error::last_os_error);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            closer.map(Self)
        }
    }

    /// If the process ends during `work`, its folders stay open and locked until this thread has gone.
    pub fn changing_folder<T>(work: impl FnOnce() -> T) -> T {
        Changer::run(NO_DOMAIN, work)
    }

    /// As [`changing_folder`](Self::changing_folder), but only those on this file's file system stay.
    pub fn changing_file<T>(file: &Path, work: impl FnOnce() -> T) -> T {
        let folder = file.parent().and_then(|own| rustix::fs::stat(own).ok());
        Changer::run(folder.map_or(NO_DOMAIN, |own| own.st_dev), work)
    }

    /// For an end that nothing can hold up. All is then closed by the time of the exit status.
    pub fn dismiss(self) {
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = process::waitpid(Some(self.0), WaitOptions::from_bits_retain(libc::__WALL as u32));
    }
}

fn bell() -> io::Result<OwnedFd> {
    // SAFETY: the set is valid, and nothing else has the new descriptor.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGUSR1);
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Starts a process with this one's memory and descriptors. It gets `number`, and that stack.
///
/// # Safety
///
/// No other process may have that number, and `entry` must keep to the module's rules.
unsafe fn spawn(entry: extern "C" fn(*mut c_void) -> c_int, number: usize) -> Option<Pid> {
    let top =
        PLAN.get()?.stacks.pointer(Span { offset: ((number + 1) * STACK_BYTES) as u32, length: 0 });
    // With no signal at its end nothing else reaps it, so its ID stays its own.
    let flags = libc::CLONE_VM | libc::CLONE_FILES;
    // SAFETY: the stack is never unmapped, and the caller answers for the rest.
    let pid =
        unsafe { libc::clone(entry, top.cast(), flags, std::ptr::without_provenance_mut(number)) };
    Pid::from_raw(pid.max(0))
}

extern "C" fn outlive(_: *mut c_void) -> c_int {
    let Some(plan) = PLAN.get() else { return 1 };
    // So that a kill by name or of the process group spares it.
    let _ = (rustix::thread::set_name(c"closer"), process::setsid());
    if !await_end(plan) {
        return 1;
    }
    ENDED.store(true, SeqCst);
    LAST_DESCRIPTOR.store(last_descriptor().unwrap_or(1 << 20), SeqCst);
    for (number, sweeper) in (1..).zip(&SWEEPERS) {
        // SAFETY: each number comes once, and `sweep` makes only system calls.
        if unsafe { spawn(sweep, number) }.is_none() {
            sweeper.sweep(plan);
        }
        if sweeper.finishes() {
            break;
        }
    }
    unmap_rings();
    let mut before = usize::MAX;
    while before > 0 {
        let left = CHANGERS.iter().filter(|own| own.is_alive(plan)).count();
        match std::mem::replace(&mut before, left) == left {
            true => sleep(THREAD_POLL),
            false => close_folders(plan),
        }
    }
    0
}

/// All but those that a thread may still be changing.
fn close_folders(plan: &Plan) {
    for fd in 0..=LAST_DESCRIPTOR.load(SeqCst) {
        let Some(Open::Folder { domain }) = inspect(fd) else { continue };
        let holds = |own: &Changer| {
            [domain, NO_DOMAIN].contains(&own.domain.load(SeqCst)) && own.is_alive(plan)
        };
        if !CHANGERS.iter().any(holds) {
            revoke(plan, fd);
        }
    }
}

impl Changer {
    const fn new() -> Self {
        Self { thread: AtomicI32::new(0), domain: AtomicU64::new(NO_DOMAIN) }
    }

    fn run<T>(domain: u64, work: impl FnOnce() -> T) -> T {
        let thread = rustix::thread::gettid().as_raw_pid();
        let take = |place: &&Self| place.thread.compare_exchange(0, thread, SeqCst, SeqCst).is_ok();
        loop {
            let place = CHANGERS.iter().find(take).inspect(|own| own.domain.store(domain, SeqCst));
            // The closer sets `ENDED` and then reads the places, so one of the two sees the other.
            if let Some(place) = place.filter(|_| !ENDED.load(SeqCst)) {
                return (work(), place.thread.store(0, SeqCst)).0;
            }
            std::thread::sleep(THREAD_POLL);
        }
    }

    fn is_alive(&self, plan: &Plan) -> bool {
        exists(plan.parent, self.thread.load(SeqCst))
    }
}

/// Returns whether the main thread has ended, which it does only with all others killed.
fn await_end(plan: &Plan) -> bool {
    const SENDER: usize = std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid);
    let asked = process::set_parent_process_death_signal(Some(Signal::USR1)).is_ok();
    if !asked || process::getppid() != Some(plan.parent) {
        return false;
    }
    let mut signal = [0; size_of::<libc::signalfd_siginfo>()];
    while rustix::io::retry_on_intr(|| rustix::io::read(&plan.bell, &mut signal)).is_ok() {
        if signal[SENDER..].starts_with(&plan.parent.as_raw_pid().to_ne_bytes()) {
            return true;
        }
    }
    false
}

extern "C" fn sweep(number: *mut c_void) -> c_int {
    if let Some((plan, sweeper)) = PLAN.get().zip(SWEEPERS.get(number.addr() - 1)) {
        sweeper.sweep(plan);
    }
    0
}

impl Sweeper {
    const fn new() -> Self {
        Self { descriptor: AtomicI32::new(0), domain: AtomicU64::new(NO_DOMAIN) }
    }

    /// Closes all but the folders, and what another sweeper that waits for its domain will come to.
    fn sweep(&self, plan: &Plan) {
        for fd in 0..=LAST_DESCRIPTOR.load(SeqCst) {
            self.descriptor.store(fd, SeqCst);
            let Some(Open::Other { domain }) = inspect(fd) else { continue };
            let will_come = |other: &Self| {
                other.domain.load(SeqCst) == domain && other.descriptor.load(SeqCst) <= fd
            };
            if !SWEEPERS.iter().any(will_come) {
                self.domain.store(domain, SeqCst);
                revoke(plan, fd);
                self.domain.store(NO_DOMAIN, SeqCst);
            }
        }
        self.descriptor.store(SWEPT, SeqCst);
    }

    /// Waits for as long as it moves.
    fn finishes(&self) -> bool {
        let (mut last, mut still) = (0, 0);
        while last != SWEPT && still < STUCK_AFTER {
            sleep(SWEEP_POLL);
            let now = self.descriptor.load(SeqCst);
            (last, still) = (now, if now == last { still + 1 } else { 0 });
        }
        last == SWEPT
    }
}

#[derive(PartialEq, Eq)]
enum Open {
    Folder { domain: u64 },
    Other { domain: u64 },
}

fn borrow(fd: RawFd) -> ManuallyDrop<OwnedFd> {
    // SAFETY: its owner is dead. If it is not open, each call fails.
    ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// `None` unless the process opened it: an inherited descriptor cannot have been close-on-exec, and
/// a revoked one is not.
fn inspect(fd: RawFd) -> Option<Open> {
    let (fd, cached) = (borrow(fd), AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC);
    rustix::io::fcntl_getfd(&*fd).ok().filter(|flags| flags.contains(FdFlags::CLOEXEC))?;
    let Ok(file) = rustix::fs::statx(&*fd, c"", cached, StatxFlags::TYPE) else {
        return Some(Open::Other { domain: 0 });
    };
    let device = makedev(file.stx_rdev_major, file.stx_rdev_minor);
    Some(match FileType::from_raw_mode(file.stx_mode.into()) {
        FileType::Directory => {
            Open::Folder { domain: makedev(file.stx_dev_major, file.stx_dev_minor) }
        }
        FileType::BlockDevice => Open::Other { domain: device },
        FileType::CharacterDevice => Open::Other { domain: device | 1 << 63 },
        _ => Open::Other { domain: makedev(file.stx_dev_major, file.stx_dev_minor) },
    })
}

fn revoke(plan: &Plan, fd: RawFd) {
    let _ = rustix::io::dup2(&plan.inert, &mut borrow(fd));
}

fn last_descriptor() -> Option<RawFd> {
    let folder = rustix::fs::open(c"/proc/self/fd", OFlags::DIRECTORY, Mode::empty()).ok()?;
    let (mut buffer, mut last) = ([MaybeUninit::uninit(); 4096], None);
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next() {
        last = last.max(entry.ok()?.file_name().to_str().ok()?.parse().ok());
    }
    last
}

/// A mapping keeps its ring open. And an open ring that nobody enters keeps the files of the
/// requests that have ended, and the sockets that it waits on.
fn unmap_rings() {
    let Ok(maps) = rustix::fs::open(c"/proc/self/maps", OFlags::RDONLY, Mode::empty()) else {
        return;
    };
    // With this much room the kernel gives whole lines.
    let mut buffer = [0; 16 << 10];
    while let Ok(bytes @ 1..) = rustix::io::read(&maps, &mut buffer) {
        let lines = buffer[..bytes].split(|&byte| byte == b'\n');
        for line in lines.filter(|line| line.ends_with(b" anon_inode:[io_uring]")) {
            let address = |word| usize::from_str_radix(str::from_utf8(word).ok()?, 16).ok();
            let mut addresses = line.split(|byte| b"- ".contains(byte)).map_while(address);
            if let Some((start, end)) = addresses.next().zip(addresses.next()) {
                // SAFETY: only a reactor uses its ring, and that has been killed.
                let _ = unsafe {
                    rustix::mm::munmap(std::ptr::without_provenance_mut(start), end - start)
                };
            }
        }
    }
}

fn exists(process: Pid, thread: i32) -> bool {
    // SAFETY: the signal 0 is not sent.
    thread != 0 && unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread, 0) } == 0
}

/// The C library's would touch the main thread's data.
fn sleep(time: Duration) {
    let _ = time.try_into().map(|time| rustix::thread::nanosleep(&time));
}

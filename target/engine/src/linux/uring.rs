//! The [`Ring`] on io_uring.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use backend::{NOT_BEGUN, Op, Route, Store};
use io_uring::squeue::Entry128;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode};
use memory::{Memory, Span};
use zerocopy::IntoBytes;

use super::crew::{Crews, Errand, Way, fallocate_mode};
use super::linger::{Linger, Lingering};
use super::polled::Polled;
use super::socket::Socket;
use crate::message::ReactorHandle;
use crate::platform::Platform;
use crate::ring::{Done, Place, Ring, Source, Tls};
use crate::shortage::THREAD_SHORTAGE;

const SUBMISSION_ENTRIES: u32 = 512;
/// The kernel keeps what overflows, so this is for speed alone.
const COMPLETION_ENTRIES: u32 = 4096;
/// Kernel threads for operations that block. A stalled disk must not be able to take them all.
const MAX_WORKERS: u32 = 16_384;
const ENTER_GETEVENTS: u32 = 1;
/// The first part of a batch that goes ahead to idle disks, and how much larger each next one is.
const FIRST_LEAD: u32 = 2;
const LEAD_GROWTH: u32 = 4;
/// How long an operation waits when no thread can be had for it.
static POSTPONEMENT: Timespec = Timespec::new().nsec(100_000_000);

// The high half of an entry's user data; the low half is an index.
const DISK: u64 = 0;
const RECEIVE: u64 = 1 << 32;
const SEND: u64 = 2 << 32;
const DEVICE: u64 = 3 << 32;
const MAILBOX: u64 = 4 << 32;
const CREWS: u64 = 5 << 32;
const IGNORED: u64 = 6 << 32;
const POSTPONED: u64 = 7 << 32;
const LINGER_WATCH: u64 = 8 << 32;
const LINGER_TIMER: u64 = 9 << 32;
/// A loan's number is the top byte.
const LOAN_SHIFT: u32 = 56;

/// The clock of every reactor and of the control plane.
pub fn monotonic() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    // From a day before, so that no deadline or allowance is cut short at zero.
    START.elapsed() + Duration::from_secs(86_400)
}

/// Must be made on the thread that uses it.
pub struct Uring {
    ring: IoUring<Entry128, cqueue::Entry32>,
    pool: Memory,
    /// The part of the pool that is registered.
    fixed_bytes: u32,
    system_calls: u64,
    /// Operations on stores that the rings have, and those that are pushed and not yet submitted.
    at_disks: u32,
    for_disks: u32,
    reactor: usize,
    mailbox: RawFd,
    /// For each store, its data file and then the one to flush.
    files: Vec<Attached>,
    crews: Crews,
    crews_have_results: bool,
    polled: Polled,
    devices: Vec<Option<RawFd>>,
    sockets: Vec<Option<Box<Socket>>>,
    lingering: Lingering,
}

/// It is not registered, so the ring holds it, and its lock, only while a request is at it. One that
/// stalled would otherwise keep every store of the reactor from being closed.
struct Attached {
    fd: Fd,
    route: Route,
    /// Only if it may need a crew.
    way: Option<Arc<Way>>,
    /// Its drive among those that are polled.
    polled: Option<u8>,
}

impl Attached {
    fn none() -> Self {
        Self { fd: Fd(-1), route: Route::default(), way: None, polled: None }
    }
}

impl Uring {
    pub fn new<P: Platform>(
        pool: &Memory,
        reactor: usize,
        handle: &ReactorHandle<P>,
    ) -> io::Result<Self> {
        let ring: IoUring<Entry128, cqueue::Entry32> = IoUring::builder()
            .setup_cqsize(COMPLETION_ENTRIES)
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(SUBMISSION_ENTRIES)?;
        let whole =
            libc::iovec { iov_base: pool.pointer(Span::default()).cast(), iov_len: pool.bytes() };
        // The first reactor has only admin queues. Without the lockable memory, I/O still works.
        // SAFETY: the kernel pins the pages, and the ring keeps the mapping.
        let fixed = reactor > 0 && unsafe { ring.submitter().register_buffers(&[whole]) }.is_ok();
        ring.submitter().register_iowq_max_workers(&mut [MAX_WORKERS, 0])?;
        let (files, devices, sockets) = Default::default();
        let mailbox = handle.mailbox.as_raw_fd();
        let mut uring = Self {
            ring,
            pool: pool.clone(),
            fixed_bytes: if fixed { pool.bytes() as u32 } else { 0 },
            crews: Crews::new(pool)?,
            crews_have_results: false,
            polled: Polled::default(),
            system_calls: 0,
            at_disks: 0,
            for_disks: 0,
            reactor,
            mailbox,
            files,
            devices,
            sockets,
            lingering: Lingering::new(handle.lingering.clone()),
        };
        uring.poll(mailbox, MAILBOX);
        uring.poll(uring.crews.descriptor(), CREWS);
        Ok(uring)
    }

    /// Whether the pool is registered; if not, the kernel pins pages for each operation.
    pub fn has_fixed_buffers(&self) -> bool {
        self.fixed_bytes > 0
    }

    /// Those that it has made to enter the ring or to give way.
    pub fn system_calls(&self) -> u64 {
        self.system_calls
    }

    fn poll(&mut self, fd: RawFd, data: u64) {
        self.queue(opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build(), data);
    }

    #[cold]
    fn cancel(&mut self, data: u64) {
        self.queue(opcode::AsyncCancel::new(data).build(), IGNORED);
    }

    #[inline(always)]
    fn queue(&mut self, entry: impl Into<Entry128>, data: u64) {
        let entry = entry.into().user_data(data);
        // SAFETY: entries point only to a static, into the pool, or into a socket's boxed state
        // and staging, which `close_socket` and `drop` do not free while the kernel may use them.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            let _ = self.ring.submit();
        }
    }

    fn socket(&mut self, queue: u32) -> &mut Socket {
        self.sockets[queue as usize].as_mut().expect("the socket is open")
    }

    fn set_file(&mut self, place: usize, own: Option<(RawFd, Way, Route)>) {
        self.files.resize_with(self.files.len().max(place + 1), Attached::none);
        let (fd, route) = own.as_ref().map_or((-1, Route::default()), |own| (own.0, own.2));
        let way = own.filter(|_| route.threads() > 0).map(|(_, way, _)| Arc::new(way));
        way.iter().for_each(|_| self.crews.add_store(route));
        let ring = self.ring.as_raw_fd();
        let polled = route.is_polled().then(|| self.polled.add_store(route.failure_domain(), ring));
        let new = Attached { fd: Fd(fd), route, way, polled: polled.flatten() };
        let old = std::mem::replace(&mut self.files[place], new);
        old.polled.inspect(|&drive| self.polled.remove_store(drive));
        old.way.inspect(|_| self.crews.remove_store(old.route));
    }

    #[inline(never)]
    fn hand_to_crew(&mut self, request: u32, place: usize, op: Op) {
        let Attached { route, way, .. } = &self.files[place];
        let way = way.clone().expect("its route has threads");
        if !self.crews.start(*route, Errand { request, way, op }) {
            self.postpone(request);
        }
    }

    #[inline(never)]
    fn push_polled(&mut self, request: u32, (drive, fd): (u8, Fd), op: Op) {
        let fixed_bytes = if self.polled.drive(drive).has_pool { self.fixed_bytes } else { 0 };
        let entry = self.entry(fd, op, fixed_bytes).user_data(DISK | u64::from(request));
        // SAFETY: an operation points only into the pool.
        unsafe { self.polled.queue(drive, &entry) };
    }

    /// `fixed_bytes` of the pool are registered with the ring that gets it.
    #[inline(always)]
    fn entry(&self, fd: Fd, op: Op, fixed_bytes: u32) -> Entry128 {
        match op {
            Op::Read { to, offset } => {
                let (fixed, length) = (to.offset < fixed_bytes, to.length);
                let to = self.pool.pointer(to);
                match fixed {
                    true => opcode::ReadFixed::new(fd, to, length, 0).offset(offset).build().into(),
                    false => opcode::Read::new(fd, to, length).offset(offset).build().into(),
                }
            }
            Op::Write { from, offset, durable } => {
                let (fixed, length) = (from.offset < fixed_bytes, from.length);
                let from = self.pool.pointer(from);
                let flags = if durable { libc::RWF_DSYNC } else { 0 };
                match fixed {
                    true => opcode::WriteFixed::new(fd, from, length, 0)
                        .offset(offset)
                        .rw_flags(flags)
                        .build()
                        .into(),
                    false => opcode::Write::new(fd, from, length)
                        .offset(offset)
                        .rw_flags(flags)
                        .build()
                        .into(),
                }
            }
            Op::Sync => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build().into(),
            Op::Clear(how, extent) => {
                let clear = opcode::Fallocate::new(fd, extent.bytes).offset(extent.offset);
                clear.mode(fallocate_mode(how)).build().into()
            }
            Op::Nvme(mut command, data) => {
                let has_data = data.length > 0;
                command.addr = if has_data { self.pool.pointer(data) as u64 } else { 0 };
                let metadata =
                    Span { offset: command.metadata as u32, length: command.metadata_len };
                command.data_len = data.length;
                command.metadata =
                    if metadata.length > 0 { self.pool.pointer(metadata) as u64 } else { 0 };
                let mut bytes = [0; 80];
                bytes[..size_of_val(&command)].copy_from_slice(command.as_bytes());
                let passthrough = opcode::UringCmd80::new(fd, nvme_sys::NVME_URING_CMD_IO);
                let fixed = has_data && data.offset < fixed_bytes;
                passthrough.cmd(bytes).buf_index(fixed.then_some(0)).build()
            }
        }
    }

    /// The kernel shows a disk none of a batch until it has prepared all of it. So that idle disks
    /// work meanwhile, growing parts go ahead.
    #[inline(never)]
    fn submit_leads(&mut self) {
        let mut lead = FIRST_LEAD;
        // What ends within its call, as a read of the page cache does, has no disk to wait for.
        while self.ring.submission().len() as u32 >= 2 * lead && self.ring.completion().is_empty() {
            // SAFETY: passes no argument.
            let _ = unsafe { self.ring.submitter().enter::<libc::sigset_t>(lead, 0, 0, None) };
            self.system_calls += 1;
            lead *= LEAD_GROWTH;
        }
    }

    /// Returns until when the reactor may still sleep.
    #[inline(never)]
    fn poll_drives(&mut self, sleep_until_ns: Option<u64>) -> Option<u64> {
        self.system_calls += self.polled.poll();
        let (wished_ns, now_ns) = (sleep_until_ns?, self.now_ns());
        Some(wished_ns.min(self.polled.may_sleep_until(now_ns)?))
    }

    #[cold]
    fn postpone(&mut self, request: u32) {
        THREAD_SHORTAGE.note();
        self.queue(opcode::Timeout::new(&POSTPONEMENT).build(), POSTPONED | u64::from(request));
    }

    /// Passes on a run of the disks' successes. Returns the entry after it, if `into` has room.
    #[inline(always)]
    fn reap_disks(&mut self, into: &mut Vec<Done>) -> Option<cqueue::Entry32> {
        let mut queue = self.ring.completion();
        while into.len() < into.capacity() {
            let entry = queue.next()?;
            let (Ok(index), result @ 0..) = (u32::try_from(entry.user_data()), entry.result())
            else {
                return Some(entry);
            };
            into.push(Done { source: Source::Disk(index), result, extra: entry.big_cqe()[0] });
            self.at_disks -= 1;
        }
        None
    }

    /// Passes a completion on, or renews a watch that the kernel has ended.
    #[inline]
    fn done(&mut self, entry: &cqueue::Entry32) -> Option<Done> {
        let (data, index, result) = (entry.user_data(), entry.user_data() as u32, entry.result());
        let more = cqueue::more(entry.flags());
        self.at_disks -= u32::from(data >> 32 == DISK);
        let (source, extra) = match data & (0xff << 32) {
            // Nothing here cancels one, so the kernel could not start a worker for it.
            DISK if result == -libc::ECANCELED => {
                self.postpone(index);
                return None;
            }
            DISK => (Source::Disk(index), entry.big_cqe()[0]),
            POSTPONED => {
                return Some(Done { source: Source::Disk(index), result: -NOT_BEGUN, extra: 0 });
            }
            RECEIVE => {
                self.socket(index).received(result);
                (Source::Receive(index), 0)
            }
            SEND if cqueue::notif(entry.flags()) => {
                self.sockets[index as usize].iter_mut().for_each(|socket| socket.returned(result));
                (Source::Returned(index), data >> LOAN_SHIFT)
            }
            SEND => {
                self.socket(index).sent(more);
                (Source::Send(index), more.into())
            }
            DEVICE => {
                let fd = self.devices[index as usize]?;
                if !more && result >= 0 {
                    self.poll(fd, data);
                }
                (Source::Device(index), 0)
            }
            MAILBOX if !more && result >= 0 => {
                self.poll(self.mailbox, data);
                return None;
            }
            CREWS => {
                self.crews_have_results = true;
                if !more && result >= 0 {
                    self.poll(self.crews.descriptor(), data);
                }
                return None;
            }
            LINGER_WATCH => {
                self.lingering.end();
                self.cancel(LINGER_TIMER | u64::from(index));
                return None;
            }
            LINGER_TIMER if result != -libc::ECANCELED => {
                self.cancel(LINGER_WATCH | u64::from(index));
                return None;
            }
            _ => return None,
        };
        Some(Done { source, result, extra })
    }
}

fn set<T>(table: &mut Vec<Option<T>>, index: u32, value: T) {
    if table.len() <= index as usize {
        table.resize_with(index as usize + 1, || None);
    }
    table[index as usize] = Some(value);
}

impl Ring for Uring {
    type Socket = OwnedFd;

    #[inline]
    fn now_ns(&mut self) -> u64 {
        monotonic().as_nanos() as u64
    }

    fn attach(&mut self, store: u32, shared: &Store) {
        for (place, file) in (store as usize * 2..).zip(shared.files(self.reactor).iter().flatten())
        {
            self.set_file(
                place,
                Some((file.as_raw_fd(), Way::File(Arc::clone(file)), shared.route())),
            );
        }
        if let Some(library) = shared.library() {
            self.set_file(store as usize * 2, Some((-1, Way::Library(library), shared.route())));
        }
    }

    fn detach(&mut self, store: u32) {
        self.set_file(store as usize * 2, None);
        self.set_file(store as usize * 2 + 1, None);
    }

    #[inline(always)]
    fn push(&mut self, request: u32, store: u32, op: Op) {
        let place = store as usize * 2 + usize::from(matches!(op, Op::Sync));
        let Attached { fd, route, polled, .. } = self.files[place];
        if route.needs_thread(&op) {
            return self.hand_to_crew(request, place, op);
        }
        self.for_disks += 1;
        if let Some(drive) = polled.filter(|_| op.is_plain_transfer()) {
            return self.push_polled(request, (drive, fd), op);
        }
        let entry = self.entry(fd, op, self.fixed_bytes);
        self.queue(entry, DISK | u64::from(request));
    }

    fn watch(&mut self, device: u32, fd: RawFd) {
        set(&mut self.devices, device, fd);
        self.poll(fd, DEVICE | u64::from(device));
    }

    fn unwatch(&mut self, device: u32) {
        self.devices[device as usize] = None;
        // PollRemove fails while the poll has a wake-up pending, and its file would pin the device.
        self.cancel(DEVICE | u64::from(device));
    }

    fn open_socket(&mut self, queue: u32, fd: OwnedFd, staging: &Memory) {
        set(&mut self.sockets, queue, Socket::new(fd, staging, &self.pool, self.fixed_bytes));
    }

    fn set_tls(&mut self, queue: u32, tls: Box<dyn Tls>) {
        self.socket(queue).set_tls(tls);
    }

    fn take_record(&mut self, queue: u32) -> Option<Result<bool, &'static str>> {
        self.socket(queue).take_record()
    }

    fn receive(&mut self, queue: u32, to: Place, whole: bool) {
        let entry = self.socket(queue).receive(to, whole);
        self.queue(entry, RECEIVE | u64::from(queue));
    }

    fn send(&mut self, queue: u32, parts: &[Place]) {
        let loan = if let Place::Lent(_, loan) = parts[0] { loan } else { 0 };
        let entry = self.socket(queue).send(parts);
        self.queue(entry, u64::from(loan) << LOAN_SHIFT | SEND | u64::from(queue));
    }

    fn shut_down(&mut self, queue: u32, farewell: &[u8]) {
        self.socket(queue).shut_down(farewell);
        self.cancel(RECEIVE | u64::from(queue));
    }

    fn close_socket(&mut self, queue: u32) {
        let socket = self.sockets[queue as usize].take().expect("the socket is open");
        assert!(!socket.is_busy());
        if let Some(Linger { number, watch, timer, close }) =
            self.lingering.begin(socket.into_descriptor())
        {
            self.queue(watch, LINGER_WATCH | u64::from(number));
            self.queue(timer, LINGER_TIMER | u64::from(number));
            self.queue(close, IGNORED);
        }
    }

    fn give_way(&mut self) {
        std::thread::yield_now();
        self.system_calls += 1;
    }

    #[inline]
    fn has_unsubmitted(&mut self) -> bool {
        !self.ring.submission().is_empty()
    }

    #[inline]
    fn awaits_disks(&self) -> bool {
        self.at_disks + self.for_disks > 0
    }

    #[inline]
    fn at_libraries(&self) -> usize {
        self.crews.at_libraries()
    }

    #[inline]
    fn enter(&mut self, mut sleep_until_ns: Option<u64>) {
        if self.at_disks == 0 && self.for_disks >= 2 * FIRST_LEAD {
            self.submit_leads();
        }
        self.at_disks += std::mem::take(&mut self.for_disks);
        if self.polled.is_busy() {
            sleep_until_ns = self.poll_drives(sleep_until_ns);
        }
        // An error is a timeout, a signal or a passing lack of memory: the next turn tries again.
        let _ = match sleep_until_ns {
            Some(u64::MAX) => self.ring.submit_and_wait(1),
            Some(until) => {
                let timeout =
                    Timespec::from(Duration::from_nanos(until.saturating_sub(self.now_ns())));
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
            None => {
                let queue = self.ring.submission();
                let (count, owed) = (queue.len() as u32, queue.taskrun() || queue.cq_overflow());
                drop(queue);
                if count == 0 && !owed {
                    return;
                }
                // SAFETY: passes no argument.
                unsafe {
                    self.ring.submitter().enter::<libc::sigset_t>(count, 0, ENTER_GETEVENTS, None)
                }
            }
        };
        self.system_calls += 1;
    }

    #[inline]
    fn reap(&mut self, into: &mut Vec<Done>) {
        while let Some(entry) = self.reap_disks(into) {
            if let Some(done) = self.done(&entry) {
                into.push(done);
            }
        }
        while self.polled.is_busy() && into.len() < into.capacity() {
            let Some(entry) = self.polled.take_ended() else { break };
            into.extend(self.done(&entry));
        }
        if self.crews_have_results {
            self.crews_have_results = self.crews.reap(into);
        }
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // The kernel ends a ring's operations after it is closed, so a busy socket's memory stays.
        let busy = self.sockets.drain(..).flatten().filter(|socket| socket.is_busy());
        busy.for_each(std::mem::forget);
    }
}

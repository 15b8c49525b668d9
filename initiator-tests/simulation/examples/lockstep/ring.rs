//! The shipped ring, with all that depends on timing taken out.

use std::fs;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use engine::*;

/// Each reading of the clock is this much later than the last. The reactor then paces itself and
/// samples latencies as it does under load, however slowly valgrind runs it.
const TICK_NS: u64 = 10_000;

pub struct Lockstep {
    ring: Uring,
    /// Where the kernel tells how full the completion queue is, which `Uring` does only by emptying it.
    fdinfo: PathBuf,
    now_ns: u64,
    /// The completions that are sure to come before the next turn.
    due: u32,
    receiving: bool,
    pub entered: bool,
}

impl Lockstep {
    pub fn new<P: Platform>(pool: &Memory, index: usize, handle: &ReactorHandle<P>) -> Self {
        let others = rings();
        let ring = Uring::new(pool, index, handle).expect("an io_uring");
        assert!(index == 0 || ring.has_fixed_buffers(), "`ulimit -l` must allow 64 MiB or more");
        let fdinfo = rings().into_iter().find(|own| !others.contains(own)).unwrap();
        let now_ns = monotonic().as_nanos() as u64;
        Self { ring, fdinfo, now_ns, due: 0, receiving: false, entered: false }
    }

    /// The socket has data, so a receive that waits will end.
    pub fn expect_receive(&mut self) {
        self.due += u32::from(std::mem::take(&mut self.receiving));
    }

    /// Waits for every completion that is due, and returns whether there is any.
    pub fn settle(&mut self) -> bool {
        let start = Instant::now();
        while self.completions() < self.due {
            assert!(start.elapsed() < Duration::from_secs(30), "an operation never ended");
            self.ring.enter(None);
        }
        self.due > 0
    }

    /// The next turn takes all that has ended.
    pub fn begin_turn(&mut self) {
        (self.due, self.entered) = (0, false);
    }

    fn completions(&self) -> u32 {
        let text = fs::read_to_string(&self.fdinfo).unwrap();
        let [head, tail] = ["CqHead:", "CqTail:"].map(|name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name));
            value.and_then(|value| value.trim().parse::<u32>().ok()).expect(name)
        });
        tail.wrapping_sub(head)
    }
}

/// The fdinfo file of each io_uring that this process has.
fn rings() -> Vec<PathBuf> {
    let is_ring = |target: PathBuf| target.as_os_str() == "anon_inode:[io_uring]";
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors
        .filter(|fd| fs::read_link(fd.path()).is_ok_and(is_ring))
        .map(|fd| PathBuf::from("/proc/self/fdinfo").join(fd.file_name()))
        .collect()
}

// A method left to its default would go uncounted.
#[deny(clippy::missing_trait_methods)]
impl Ring for Lockstep {
    type Socket = OwnedFd;

    #[inline]
    fn now_ns(&mut self) -> u64 {
        std::hint::black_box(self.ring.now_ns());
        self.now_ns += TICK_NS;
        self.now_ns
    }

    fn attach(&mut self, disk: u32, backing: &Backing) {
        self.ring.attach(disk, backing);
    }

    fn detach(&mut self, disk: u32) {
        self.ring.detach(disk);
    }

    #[inline(always)]
    fn push(&mut self, request: u32, disk: u32, op: Op) {
        self.due += 1;
        self.ring.push(request, disk, op);
    }

    fn watch(&mut self, device: u32, fd: RawFd) {
        self.ring.watch(device, fd);
    }

    fn set_tls(&mut self, queue: u32, tls: Box<dyn engine::Tls>) {
        self.ring.set_tls(queue, tls);
    }

    fn take_record(&mut self, queue: u32) -> Option<Result<bool, &'static str>> {
        self.ring.take_record(queue)
    }

    fn unwatch(&mut self, device: u32) {
        self.ring.unwatch(device);
    }

    fn open_socket(&mut self, queue: u32, socket: OwnedFd, staging: &Memory) {
        self.ring.open_socket(queue, socket, staging);
    }

    #[inline(always)]
    fn receive(&mut self, queue: u32, to: Place, whole: bool) {
        self.receiving = true;
        self.ring.receive(queue, to, whole);
    }

    #[inline(always)]
    fn send(&mut self, queue: u32, parts: &[Place]) {
        self.due += 1;
        self.ring.send(queue, parts);
    }

    fn shut_down(&mut self, queue: u32, farewell: &[u8]) {
        self.ring.shut_down(queue, farewell);
    }

    fn close_socket(&mut self, queue: u32) {
        self.ring.close_socket(queue);
    }

    fn give_way(&mut self) {
        self.ring.give_way();
    }

    #[inline(always)]
    fn has_unsubmitted(&mut self) -> bool {
        self.ring.has_unsubmitted()
    }

    #[inline(always)]
    fn awaits_disks(&self) -> bool {
        self.ring.awaits_disks()
    }

    #[inline(always)]
    fn at_libraries(&self) -> usize {
        self.ring.at_libraries()
    }

    /// Never sleeps, since the host is on this thread.
    #[inline(always)]
    fn enter(&mut self, _: Option<u64>) {
        self.entered = true;
        self.ring.enter(None);
    }

    #[inline(always)]
    fn reap(&mut self, into: &mut Vec<Done>) {
        self.ring.reap(into);
    }
}

//! One reactor and a host that answers at once, on a fabric that costs next to nothing.

mod crowd;
mod tcp;

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use controller::{Geometry, Transport, Volume, VolumeId};
use engine::storage::{Cache, Spec};
use engine::*;
use nvme::{Command, Completion, Qid, Sgl, SglKind};
use wire::commands::*;
use zerocopy::{IntoBytes, transmute};

pub use self::crowd::Crowd;
pub use self::tcp::TcpHost;
use crate::system::{Settings, origin, topology};

const SEND_ENTRIES: u32 = 64;
/// Reserved in each list, so that the rig itself allocates nothing as it runs.
const ROOM: usize = 1024;

/// The platform of a rig, with any ring.
pub struct Rigged<R, const COUNTING: bool>(PhantomData<R>);

impl<R: Ring, const COUNTING: bool> Platform for Rigged<R, COUNTING> {
    type Fabric = Wire;
    type Ring = R;
    const COUNTING: bool = COUNTING;
}

/// What the device has, between the target's turns and the host's.
#[derive(Default)]
pub struct Device {
    receives: std::collections::VecDeque<(u64, [Span; 2])>,
    completions: Vec<WorkCompletion>,
    /// With their queue pairs.
    responses: Vec<(u32, [u8; 16])>,
    /// The span that the device last filled or sent, for a command's data.
    pub payload: Span,
}

impl Device {
    /// Whether the target's next turn will find a completion.
    pub fn has_work(&self) -> bool {
        !self.completions.is_empty()
    }
}

pub struct Wire {
    device: Rc<RefCell<Device>>,
    last: u64,
    payload: Option<Span>,
    signalled: Vec<u64>,
    messages: Vec<[u8; 16]>,
}

impl Fabric for Wire {
    type Qp = u32;

    fn traits(&self) -> FabricTraits {
        FabricTraits {
            shared_receives: 1024,
            cq_entries: 1 << 23,
            send_with_invalidate: true,
            loses_receives: false,
        }
    }

    fn qp_number(qp: &u32) -> u32 {
        *qp
    }

    #[inline]
    fn poll(&mut self, into: &mut Vec<WorkCompletion>) {
        let completions = &mut self.device.borrow_mut().completions;
        into.clear();
        into.extend(completions.drain(..completions.len().min(into.capacity())));
    }

    #[inline]
    fn post_receives(
        &mut self,
        _: Option<&u32>,
        receives: impl Iterator<Item = (u64, [Span; 2])>,
    ) -> io::Result<()> {
        self.device.borrow_mut().receives.extend(receives);
        Ok(())
    }

    #[inline]
    fn write(&mut self, id: u64, from: Span, _: Remote) {
        (self.last, self.payload) = (id, Some(from));
    }

    #[inline]
    fn read(&mut self, id: u64, to: Span, _: Remote) {
        (self.last, self.payload) = (id, Some(to));
    }

    #[inline]
    fn send(&mut self, id: u64, message: [u8; 16], _: Option<u32>) {
        self.last = id;
        self.messages.push(message);
    }

    #[inline]
    fn signal(&mut self) {
        self.signalled.push(self.last);
    }

    #[inline]
    fn post(&mut self, qp: &mut u32) -> io::Result<()> {
        let device = &mut *self.device.borrow_mut();
        device.payload = self.payload.take().unwrap_or(device.payload);
        device.responses.extend(self.messages.drain(..).map(|message| (*qp, message)));
        device
            .completions
            .extend(self.signalled.drain(..).map(|id| WorkCompletion::new(id, 0, *qp, 0)));
        Ok(())
    }

    fn fail(&mut self, _: &u32) {
        panic!("the target dropped a connection");
    }

    fn arm(&mut self) {}

    fn acknowledge(&mut self) {}

    fn descriptor(&self) -> i32 {
        -1
    }
}

pub struct Rig<R: Ring, const COUNTING: bool> {
    pub reactor: Reactor<Rigged<R, COUNTING>>,
    pub device: Rc<RefCell<Device>>,
    /// The queue pairs of the I/O queues.
    pub queues: Vec<u32>,
    memory: Memory,
}

impl<R: Ring, const COUNTING: bool> Rig<R, COUNTING> {
    /// The control plane, the admin reactor and the I/O reactor, serving one namespace to nobody.
    fn unconnected(
        backing: Backing,
        geometry: Geometry,
        ring: impl Fn(&Memory, usize, &ReactorHandle<Rigged<R, COUNTING>>) -> R,
    ) -> (Control<Rigged<R, COUNTING>>, [Self; 2]) {
        let (events, handles) =
            (Mailbox::new().unwrap(), [0, 1].map(|_| ReactorHandle::new().unwrap()));
        let mut control = Control::new([0; 32], handles.to_vec(), events.clone());
        let rigs = [0, 1].map(|index| {
            let (pool, device) = (Pool::new(64 << 20).unwrap(), Rc::<RefCell<Device>>::default());
            device.borrow_mut().completions.reserve(ROOM);
            device.borrow_mut().responses.reserve(ROOM);
            control.add_device(
                index,
                DeviceId(1),
                Wire {
                    device: device.clone(),
                    last: 0,
                    payload: None,
                    signalled: Vec::with_capacity(ROOM),
                    messages: Vec::with_capacity(ROOM),
                },
            );
            let (memory, handle) = (pool.memory().clone(), handles[index].clone());
            Self {
                reactor: Reactor::new(
                    index,
                    ring(&memory, index, &handle),
                    pool,
                    handle,
                    events.clone(),
                ),
                device,
                queues: Vec::new(),
                memory,
            }
        });
        let backing = Arc::new(backing);
        control.set_volume(&backing, geometry, Rate::default());
        control.apply(
            topology(&Settings::default(), Some(Volume { id: backing.id, geometry })),
            [].into(),
            monotonic(),
        );
        (control, rigs)
    }

    /// Connects one host with this many I/O queues, through the shipped control plane.
    pub fn new(
        backing: Backing,
        geometry: Geometry,
        queues: u16,
        ring: impl Fn(&Memory, usize, &ReactorHandle<Rigged<R, COUNTING>>) -> R,
    ) -> Self {
        let (mut control, mut rigs) = Self::unconnected(backing, geometry, ring);
        for qid in 0..=queues {
            let (index, hello) = (usize::from(qid > 0), hello(qid));
            let (rig, queue) = (
                &mut rigs[index],
                control.target.admit(origin(Transport::Rdma, &hello), monotonic()).unwrap(),
            );
            assert_eq!(control.place(DeviceId(1), Qid(qid), SEND_ENTRIES, |_| true), Some(index));
            let qp = queue.0 as u32;
            control.open_rdma(
                queue,
                index,
                RdmaQueue {
                    device: DeviceId(1),
                    qp,
                    entries: 128,
                    send_entries: SEND_ENTRIES,
                    receives: 0,
                    max_reads: 16,
                },
            );
            rig.reactor.turn();
            rig.queues.push(qp);
            for (mut command, data) in opening(&hello) {
                command.sgl = Sgl::unkeyed(SglKind::IN_CAPSULE, 0, data.len() as u32);
                let buffer = rig.send(qp, &command, data.len() as u32);
                rig.memory.write(buffer.offset, &data);
                while rig.answers(|_| {}) == 0 {
                    rig.reactor.turn();
                    control.turn(monotonic());
                }
            }
        }
        let [_, rig] = rigs;
        rig
    }

    /// Delivers a capsule, and returns where its data has landed.
    #[inline]
    pub fn send(&mut self, qp: u32, command: &Command, in_capsule: u32) -> Span {
        let device = &mut *self.device.borrow_mut();
        let (id, [head, data]) = device.receives.pop_front().expect("a receive is posted");
        self.memory.write(head.offset, command.as_bytes());
        device.completions.push(WorkCompletion::new(id, 0, qp, 64 + in_capsule));
        data.part(0, in_capsule)
    }

    /// Calls `each` with the queue pair of every answer, which must be a success, and counts them.
    #[inline]
    pub fn answers(&mut self, mut each: impl FnMut(u32)) -> usize {
        let responses = &mut self.device.borrow_mut().responses;
        let count = responses.len();
        for (qp, message) in responses.drain(..) {
            let completion: Completion = transmute!(message);
            assert!(completion.status().is_success(), "{completion:?}");
            each(qp);
        }
        count
    }
}

fn hello(qid: u16) -> Hello {
    Hello { entries: 128, ..Hello::admin(1).io(if qid == 0 { 0xffff } else { 1 }, qid) }
}

/// The commands that make a queue ready, with their data.
fn opening(hello: &Hello) -> impl Iterator<Item = (Command, Vec<u8>)> {
    [hello.connect()].into_iter().chain((hello.qid == 0).then(|| (configure(ENABLE), Vec::new())))
}

/// A Read or Write as the kernel's host sends it, with blocks of 4096 bytes.
#[inline]
pub fn keyed(opcode: u8, slba: u64, count: u32) -> Command {
    Command {
        sgl: Sgl::keyed(SglKind::KEYED_INVALIDATE, 0x1000, count << 12, 1),
        ..blocks(opcode, 1, slba, count)
    }
}

pub fn geometry(bytes: u64) -> Geometry {
    Geometry { blocks: bytes >> 12, block_shift: 12, ..Geometry::default() }
}

/// Opens a file as the daemon does by default, with blocks of 4096 bytes.
pub fn file(path: &str) -> (Backing, Geometry) {
    let spec = Spec {
        path: path.into(),
        size: None,
        block_size: Some(4096),
        cache: Cache::Direct,
        read_only: false,
        shared: false,
    };
    let (survey, deadline) =
        (storage::survey(&spec).unwrap(), Instant::now() + Duration::from_secs(5));
    let opened = storage::open(&spec, &survey, VolumeId(1), 2, deadline).unwrap();
    opened.backing.anchor(&spec, opened.geometry.blocks << 12).unwrap();
    (opened.backing, opened.geometry)
}

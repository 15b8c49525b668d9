//! One run of the target: the shipped control and reactors, with the daemon's part played here.

use std::collections::BTreeMap;
use std::sync::Arc;

use controller::*;
use engine::*;
use nvme::{Nsid, Qid};
use wire::commands::Hello;
use wire::tcp::Protocol;

use crate::disk::{BLOCK, BLOCKS, CONTROL};
use crate::firmware::{self, Call};
use crate::nic::{Nic, Pair, Qp};
use crate::ring::{FIRST_STUCK_STORE, SimRing, Socket};
use crate::world::{Node, Shared};

const DEVICE: DeviceId = DeviceId(1);

pub struct Sim;

impl Platform for Sim {
    type Fabric = Nic;
    type Ring = SimRing;
}

/// What a seed decides once.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub reactors: usize,
    pub buffers: [u32; 3],
    pub traits: FabricTraits,
    /// What shared receives may grow to.
    pub most_receives: u32,
    /// Without shared receives, whether a pair's own hold only commands.
    pub command_receives: bool,
    /// With those, each pair's window, as on iWARP.
    pub window_bytes: usize,
    pub send_entries: u32,
    pub max_reads: u8,
    pub medium: Medium,
    /// Every host must authenticate.
    pub keyed: bool,
    /// Namespaces from 2 on, whose stores never answer.
    pub stuck_stores: u32,
    /// Each flow is made at its first command.
    pub lazy: bool,
    pub stall_deadline: Option<Time>,
    /// Crews make, fail and destroy the pairs, as in the daemon. Not so in every embedding.
    pub crews: bool,
}

impl Hardware {
    pub const PLAIN: Self = Self {
        reactors: 2,
        buffers: [64, 4, 2],
        traits: FabricTraits {
            shared_receives: 16,
            cq_entries: 4096,
            send_with_invalidate: true,
            loses_receives: false,
        },
        most_receives: 0,
        command_receives: false,
        window_bytes: 0,
        send_entries: 64,
        max_reads: 16,
        medium: Medium::File { direct: true },
        keyed: false,
        stuck_stores: 0,
        lazy: false,
        stall_deadline: None,
        crews: true,
    };
}

/// What a reload can change.
#[derive(Clone, Default)]
pub struct Settings {
    pub absent: bool,
    pub read_only: bool,
    pub ana: AnaState,
    pub banned: Option<u8>,
    pub key: Option<nvme::DhchapKey>,
    pub rate: Rate,
    /// For host 1.
    pub host_rate: Rate,
}

pub struct System {
    pub world: Shared,
    pub hardware: Hardware,
    pub control: Control<Sim>,
    pub reactors: Vec<Reactor<Sim>>,
    pub tasks: Vec<(Task, u64)>,
    pub snapshot: Option<Snapshot>,
    firmware: Vec<Call<Sim>>,
    backing: Option<Arc<Backing>>,
    /// The reload after which the disk must not change.
    freezing: Option<u64>,
    reloads: u64,
}

/// One subsystem with one namespace, on an RDMA port and a TCP port.
pub fn topology(settings: &Settings, volume: Option<Volume>) -> Topology {
    let port = |id, transport| Port {
        id: PortId(id),
        transport,
        address: ([192, 0, 2, 1], 4420).into(),
        ana: [(1, settings.ana)].into(),
    };
    let host = |n| Host {
        dhchap_key: settings.key.clone(),
        ..Host::new(wire::host_nqn(n).parse().unwrap())
    };
    let namespace = volume.map(|volume| Namespace {
        id: Nsid::new(1).unwrap(),
        uuid: [1; 16],
        nguid: [1; 16],
        eui64: [0; 8],
        ana_group: 1,
        read_only: settings.read_only,
        shared: false,
        volume: Some(volume),
        stored_reservations: None,
    });
    let subsystem = Subsystem {
        nqn: wire::NQN.parse().unwrap(),
        serial: "SIM".into(),
        model: "simulation".into(),
        ports: vec![PortId(1), PortId(2)],
        hosts: Some(
            (1..=u8::MAX).take(64).filter(|&n| Some(n) != settings.banned).map(host).collect(),
        ),
        cntlids: 1..=999,
        namespaces: namespace.into_iter().collect(),
    };
    let limits =
        Limits { max_queues_per_host: 1024, max_pending_queues: 4096, ..Limits::default() };
    Topology {
        ports: vec![port(1, Transport::Rdma), port(2, Transport::Tcp)],
        subsystems: vec![subsystem],
        referrals: Vec::new(),
        limits,
    }
}

pub fn origin(transport: Transport, hello: &Hello) -> Origin {
    let (local, peer) = (([192, 0, 2, 1], 4420).into(), ([192, 0, 2, hello.host], 1).into());
    match transport {
        Transport::Rdma => Origin {
            port: PortId(1),
            transport,
            local,
            peer,
            agreed: Some((Qid(hello.qid), hello.entries)),
        },
        Transport::Tcp => Origin { port: PortId(2), transport, local, peer, agreed: None },
    }
}

impl System {
    pub fn start(world: &Shared, hardware: Hardware) -> Self {
        let (events, mut nodes) = (Mailbox::new().unwrap(), Vec::new());
        let handles: Vec<_> =
            (0..=hardware.reactors).map(|_| ReactorHandle::new().unwrap()).collect();
        let mut control = Control::new([7; 32], handles.clone(), events.clone());
        control.set_stall_deadline(hardware.stall_deadline);
        if hardware.lazy {
            control.target.attach_on_demand(0);
        }
        if hardware.crews {
            control.delegate_chores();
        }
        let reactors = handles.into_iter().enumerate().map(|(node, handle)| {
            let pool = Pool::with_counts(hardware.buffers).unwrap();
            nodes.push(Node::new(pool.memory().clone()));
            control.add_device(
                node,
                DEVICE,
                Nic {
                    world: world.clone(),
                    node,
                    traits: hardware.traits,
                    most_receives: hardware.most_receives,
                    chain: Vec::new(),
                },
            );
            Reactor::new(
                node,
                SimRing {
                    world: world.clone(),
                    node,
                    sockets: BTreeMap::new(),
                    stuck: <_>::default(),
                },
                pool,
                handle,
                events.clone(),
            )
        });
        let reactors = reactors.collect();
        world.borrow_mut().nodes = nodes;
        let (world, tasks) = (world.clone(), Vec::new());
        let mut system = Self {
            world,
            hardware,
            control,
            reactors,
            tasks,
            snapshot: None,
            firmware: Vec::new(),
            backing: None,
            freezing: None,
            reloads: 0,
        };
        system.reload(&Settings::default());
        system
    }

    pub fn now(&self) -> Time {
        Time::from_nanos(self.world.borrow().now_ns)
    }

    pub fn reload(&mut self, settings: &Settings) {
        self.reloads += 1;
        self.world.borrow_mut().disk.frozen &= settings.read_only;
        let geometry = Geometry {
            blocks: BLOCKS,
            block_shift: BLOCK.ilog2() as u8,
            discard_bytes: BLOCK as u32,
            ..Geometry::default()
        };
        let recorded = self.world.borrow().disk.flush_failure_recorded;
        let backing = self.backing.get_or_insert_with(|| {
            let mut drive = backend::DriveTraits::default();
            (drive.multipath, drive.piece_bytes) = (true, Some(8 << 10));
            let backing =
                Backing::new(VolumeId(self.reloads), self.hardware.medium).with_drive(drive);
            backing.set_recorded_flush_failure(recorded);
            Arc::new(backing)
        });
        self.control.set_volume(backing, geometry, settings.rate);
        let key = self.hardware.keyed.then(|| wire::auth::KEY.parse().unwrap());
        let settings = &Settings { key: settings.key.clone().or(key), ..settings.clone() };
        // A namespace that is masked keeps its store, as the lock on a real one would make it.
        let mut topology = topology(settings, Some(Volume { id: backing.id, geometry }));
        topology.subsystems[0]
            .hosts
            .iter_mut()
            .flatten()
            .for_each(|host| host.namespaces = settings.absent.then(Vec::new));
        for number in 2..2 + self.hardware.stuck_stores {
            let id = StoreId(FIRST_STUCK_STORE + u64::from(number));
            let store = Arc::new(Backing::new(id, self.hardware.medium));
            self.control.set_store(&store, geometry, Rate::default());
            let namespaces = &mut topology.subsystems[0].namespaces;
            let (uuid, volume) = (u128::from(number).to_le_bytes(), Some(Volume { id, geometry }));
            let id = Nsid::new(number).unwrap();
            namespaces.push(Namespace { id, uuid, nguid: uuid, volume, ..namespaces[0].clone() });
        }
        let rates = [(
            (wire::NQN.parse().unwrap(), wire::host_nqn(1).parse().unwrap()),
            settings.host_rate,
        )];
        let change = self.control.apply(topology, rates.into(), self.now());
        self.freezing = settings.read_only.then(|| self.freezing.unwrap_or(change));
    }

    pub fn open(&mut self, transport: Transport, hello: &Hello, digests: u8) -> QueueId {
        self.try_open(transport, hello, digests).unwrap()
    }

    pub fn try_open(
        &mut self,
        transport: Transport,
        hello: &Hello,
        digests: u8,
    ) -> Result<QueueId, Refusal> {
        let Hardware { traits, send_entries, max_reads, crews, .. } = self.hardware;
        let queue = self.control.target.admit(origin(transport, hello), self.now())?;
        if transport == Transport::Tcp {
            let mut socket = Socket::default();
            socket.host = Protocol::new(digests);
            self.world.borrow_mut().sockets.insert(queue, socket);
            self.control.open_tcp(queue, queue);
            return Ok(queue);
        }
        let (mut pair, shared) = (Pair::default(), traits.shared_receives > 0);
        let mut receives = if shared { 0 } else { 4 };
        if !shared && self.hardware.command_receives {
            self.control.target.forbid_in_capsule_data(queue);
            (pair.commands, pair.window) = (Some([].into()), vec![0; self.hardware.window_bytes]);
            (pair.posted_commands, receives) = (hello.entries.into(), 0);
        }
        let claim = send_entries + receives + pair.posted_commands;
        pair.node = self.control.place(DEVICE, Qid(hello.qid), claim, |_| true).unwrap();
        (pair.shared_receives, pair.loses_receives) = (shared, traits.loses_receives);
        (pair.send_entries, pair.max_reads) = (send_entries as usize, max_reads.into());
        pair.delegated = crews;
        let (qp, entries) = (Qp(self.world.clone(), queue), hello.entries);
        let made = RdmaQueue { device: DEVICE, qp, entries, send_entries, receives, max_reads };
        if crews {
            self.control.reserve_rdma(queue, pair.node, DEVICE, claim);
            self.firmware.push(Call::Make(queue, pair.node, made));
        } else {
            self.control.open_rdma(queue, pair.node, made);
        }
        self.world.borrow_mut().pairs.insert(queue, pair);
        Ok(queue)
    }

    /// Returns whether anything came of it.
    pub fn turn_control(&mut self) -> bool {
        self.control.turn(self.now());
        let mut any = false;
        while let Some(output) = self.control.next_output() {
            let world = &mut *self.world.borrow_mut();
            match output {
                Output::Accept(queue) => world.pairs.get_mut(&queue).unwrap().accepted = true,
                Output::HangUp(queue) => world.known_dead.push(queue),
                Output::Task(task) => self.tasks.push((task, world.disk.version)),
                Output::Counted(_, snapshot) => self.snapshot = Some(snapshot),
                Output::Settled(change, in_time) => {
                    world.disk.frozen |= in_time && self.freezing == Some(change)
                }
                Output::Gone(_) | Output::Report(_) | Output::Retired(_) => {}
            }
            any = true;
        }
        any
    }

    /// Ends one call that waits for firmware. Returns whether there was any.
    pub fn run_firmware(&mut self) -> bool {
        firmware::finish_one(&mut self.firmware, &mut self.control, &self.world)
    }

    /// Delivers the event that a failed pair owes, unless it goes missing.
    pub fn last_wqe(&mut self, queue: QueueId) -> bool {
        let mut world = self.world.borrow_mut();
        let owed =
            world.pairs.get_mut(&queue).is_some_and(|pair| std::mem::take(&mut pair.owes_last_wqe));
        if owed && !world.fault(8) {
            self.control.last_wqe_reached(queue);
        }
        owed
    }

    /// Finishes one piece of blocking work. Returns whether there was any.
    pub fn run_task(&mut self) -> bool {
        let world = &mut *self.world.borrow_mut();
        if self.tasks.is_empty() || world.disk.stalled {
            return false;
        }
        let (task, version) = self.tasks.remove(world.rng.usize(..self.tasks.len()));
        let fails = world.fault(5);
        match task {
            Task::Job(id, backing, job) => {
                match job {
                    Job::RecordFlushFailure => {
                        let is_drive = matches!(backing.medium, Medium::Nvme(_));
                        let known = world.disk.flush_failure_recorded
                            || world.disk.has_unrecorded_failure();
                        assert!(known || !is_drive, "a reset failed the flushes");
                        world.disk.flush_failure_recorded = true;
                        backing.set_recorded_flush_failure(true);
                    }
                    _ if fails => {
                        return (self.control.job_done(id, Err(libc::EOPNOTSUPP)), true).1;
                    }
                    Job::Discard(extent) => world.disk.write(
                        extent.offset,
                        &vec![0; extent.bytes as usize],
                        false,
                        false,
                    ),
                    Job::Copy { from, to } => {
                        world.disk.write(to, &world.disk.read(from), false, true)
                    }
                }
                self.control.job_done(id, Ok(()));
            }
            Task::Store { ticket, .. } => self.control.target.stored(ticket, !fails),
            Task::Flush(ticket, _) => {
                self.control.target.flushed(ticket, world.disk.sync(CONTROL, version, false))
            }
            Task::Health(ticket, health, _) => self.control.target.health(ticket, &health),
        }
        true
    }

    /// Gives everything one turn; the disks only if asked. Returns whether anything happened.
    pub fn round(&mut self, disks: bool) -> bool {
        let mut any = self.turn_control() | self.run_task();
        while self.run_firmware() {
            any = true;
        }
        let queues: Vec<_> = {
            let world = self.world.borrow();
            world.pairs.keys().chain(world.sockets.keys()).copied().collect()
        };
        for queue in queues {
            any |= self.last_wqe(queue);
            let mut world = self.world.borrow_mut();
            while world.deliver(queue) | world.work(queue) | world.serve_socket(queue) {
                any = true;
            }
        }
        for (node, reactor) in self.reactors.iter_mut().enumerate() {
            while disks && self.world.borrow_mut().serve_disk(node, false) {}
            while self.world.borrow_mut().return_loan(node) {}
            any |= reactor.turn();
        }
        any
    }
}

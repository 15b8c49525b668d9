//! A target's state, for the life of one client of the cluster, and its way to the board.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use group::{Board, Member, Papers, Want, Wishes};
use uuid::Uuid;

use super::board::Visit;
use super::cluster::{Disk, Record};
use super::configuration::{Configuration, POOL, SUBSYSTEM};
use super::machine::{HOSTS, Machine};
use super::world::World;

/// Those that run. One that has been taken out is dead.
pub type Processes = Rc<RefCell<Vec<Rc<Process>>>>;

pub struct Process {
    pub world: Rc<World>,
    pub machine: Rc<Machine>,
    pub all: Processes,
    pub client: usize,
    pub member: RefCell<Member>,
    pub state: RefCell<State>,
    /// Calls the member, after any change of the state.
    pub drive: fn(&Rc<Process>),
}

#[derive(Default)]
pub struct State {
    pub is_dead: bool,
    /// It has yet to fence the client before it.
    pub is_connecting: bool,
    pub is_leaving: bool,
    pub papers: Arc<Papers>,
    pub declared: BTreeMap<Uuid, Disk>,
    /// By the machine's clock.
    pub lease_until: Duration,
    pub alarm: Option<Duration>,
    pub orders: u64,
    pub stores: BTreeMap<Uuid, Rc<Store>>,
    /// `None` until they have been read.
    pub records: Option<BTreeMap<String, Record>>,
    pub is_reading_records: bool,
    pub calls: BTreeMap<u64, BTreeSet<String>>,
    pub calls_under_way: usize,
    /// The names that a call here has, which keep out other calls here.
    pub locked: BTreeSet<String>,
    pub claims: BTreeMap<Uuid, Disk>,
    /// The volumes that a call keeps closed.
    pub shut: BTreeSet<Uuid>,
    pub announcements: u64,
}

pub struct Store {
    pub uuid: Uuid,
    pub disk: Disk,
    pub tenure: u64,
    pub stage: Cell<Stage>,
    pub workers: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Opening,
    Open,
    Closing,
}

impl State {
    pub fn configure(&mut self, configuration: Configuration) {
        (self.papers, self.declared) = (configuration.papers().into(), configuration.disks());
    }

    pub fn volumes(&self) -> impl Iterator<Item = (Uuid, Disk)> {
        self.records.iter().flat_map(|own| own.values()).filter_map(|own| own.volume)
    }

    pub fn disk(&self, uuid: Uuid) -> Option<Disk> {
        let volume = || Some(self.volumes().find(|own| own.0 == uuid)?.1);
        self.declared.get(&uuid).copied().or_else(volume)
    }

    /// A slow read must not undo what a call here has changed since.
    pub fn learn(&mut self, records: impl IntoIterator<Item = (String, Record)>) {
        let known = self.records.get_or_insert_default();
        for (name, record) in records {
            let own = known.entry(name).or_default();
            *own = if record.version > own.version { record } else { *own };
        }
    }
}

impl Process {
    pub fn time(&self) -> Duration {
        self.machine.time(&self.world)
    }

    /// The client's, which guards its stores.
    pub fn has_lease(&self) -> bool {
        self.time() < self.state.borrow().lease_until
    }

    /// The member's, which guards calls.
    pub fn member_has_lease(&self) -> bool {
        self.member.borrow().has_lease(self.time())
    }

    pub fn is_fenced(&self) -> bool {
        self.world.cluster.borrow().is_fenced(self.client)
    }

    pub fn serves(&self, uuid: Uuid) -> bool {
        let state = self.state.borrow();
        state.stores.get(&uuid).is_some_and(|own| own.stage.get() == Stage::Open)
            && self.has_lease()
    }

    pub fn others(&self) -> Vec<Rc<Process>> {
        self.all.borrow().iter().filter(|own| own.client != self.client).cloned().collect()
    }

    pub fn change<T>(self: &Rc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.borrow_mut());
        (self.drive)(self);
        result
    }

    /// What it has sent may still arrive.
    pub fn kill(&self) {
        let mut state = self.state.borrow_mut();
        (state.is_dead, state.lease_until) = (true, Duration::ZERO);
        self.all.borrow_mut().retain(|own| own.client != self.client);
    }

    /// A task calls this before it acts as the process. For a dead one it never returns.
    pub async fn wake(&self) {
        self.machine.spells.frozen.wait_out(&self.world).await;
        if self.state.borrow().is_dead {
            std::future::pending::<()>().await;
        }
    }

    pub async fn until(&self, is_so: impl Fn() -> bool) {
        self.wake().await;
        while !is_so() {
            self.world.pause(5..15).await;
            self.wake().await;
        }
    }

    pub fn wishes(&self) -> Wishes {
        let (state, mut wishes) = (self.state.borrow(), Wishes::default());
        let volumes = state.volumes().map(|own| own.0).chain(state.claims.keys().copied());
        let declared = state.declared.keys().map(|&uuid| (uuid, None));
        for (uuid, pool) in declared.chain(volumes.map(|uuid| (uuid, Some(POOL.into())))) {
            let mut want = Want::default();
            (want.subsystem, want.pool) = (SUBSYSTEM.into(), pool);
            want.size = state.stores.get(&uuid).map(|_| (1 << 30, 512));
            wishes.wanted.insert(uuid, want);
        }
        let hosts = (0..HOSTS).filter(|&host| self.machine.hosts.get()[host]);
        wishes.guests.insert(SUBSYSTEM.into(), hosts.map(|host| host.to_string()).collect());
        wishes.loaded_pools.extend(state.records.as_ref().map(|_| POOL.into()));
        wishes.papers = state.papers.clone();
        (wishes.draining, wishes.leaving) = (self.machine.is_draining.get(), state.is_leaving);
        wishes.claims = state.claims.keys().copied().collect();
        wishes.busy = state.stores.keys().copied().collect();
        (wishes.calls, wishes.announcements) = (state.calls.clone(), state.announcements);
        wishes
    }

    /// Does blocking work on the board, as another thread would.
    pub async fn visit<T>(&self, work: impl FnOnce(&dyn Board) -> T) -> T {
        let (world, machine, began) = (&*self.world, &*self.machine, self.time());
        let has_arrived = machine.try_travel(world).await;
        let earlier = world.cluster.borrow().keys.clone();
        let has_arrived = machine.try_travel(world).await && has_arrived;
        let faults = machine.faults(world, has_arrived);
        let (result, sequel) = {
            let mut cluster = world.cluster.borrow_mut();
            let visit = Visit::new(&mut cluster, self.client, earlier, faults);
            (work(&visit), visit.end())
        };
        if sequel.notifies {
            self.others().into_iter().for_each(|other| world.executor.spawn(other.be_notified()));
        }
        if sequel.needs_monitors {
            self.ask_monitors(sequel.fence, faults.lacks_monitors).await;
        }
        machine.try_travel(world).await;
        self.wake().await;
        if let Some(lease) = sequel.lease {
            self.state.borrow_mut().lease_until = began + lease;
        }
        result
    }

    async fn ask_monitors(&self, fence: Option<usize>, is_in_vain: bool) {
        let world = &*self.world;
        if is_in_vain {
            world.count("the monitors are out of reach");
            if !self.machine.fails_fast.get() {
                self.machine.spells.without_monitors.wait_out(world).await;
            }
            return;
        }
        // The monitors gather changes for up to a second.
        world.pause(if fence.is_some() { 50..1200 } else { 2..50 }).await;
        fence.into_iter().for_each(|client| world.cluster.borrow_mut().fence(client));
        self.others().iter().for_each(|other| other.check_lease());
        let epoch = world.cluster.borrow().blocklist.len();
        self.machine.travel(world).await;
        let known = &mut world.cluster.borrow_mut().clients[self.client].epoch;
        *known = epoch.max(*known);
    }

    pub fn check_lease(&self) {
        if self.is_fenced() && (self.has_lease() || self.member_has_lease()) {
            assert!(self.world.has_wild_clocks, "a target is fenced while it has a lease");
            self.world.count("a wild clock keeps a lease past its fence");
        }
    }

    async fn be_notified(self: Rc<Self>) {
        if !self.machine.try_travel(&self.world).await {
            return;
        }
        if self.machine.spells.deaf.is_on(&self.world) {
            return self.world.count("a notification is lost");
        }
        self.wake().await;
        self.member.borrow_mut().nudge();
        (self.drive)(&self);
    }
}

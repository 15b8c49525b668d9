//! What outlasts a process: a clock, a way to the cluster, a file, and the hosts that reach it.

use std::cell::Cell;
use std::time::Duration;

use super::board::Faults;
use super::configuration::Configuration;
use super::world::World;

pub const HOSTS: usize = 2;

/// A fault that lasts until some true time.
#[derive(Default)]
pub struct Spell(Cell<Duration>);

#[derive(Default)]
pub struct Spells {
    pub frozen: Spell,
    pub cut_off: Spell,
    pub without_monitors: Spell,
    pub read_only: Spell,
    pub slow: Spell,
    pub flaky: Spell,
    /// It misses notifications.
    pub deaf: Spell,
}

pub struct Machine {
    pub name: String,
    pub configuration: Cell<Configuration>,
    pub is_draining: Cell<bool>,
    pub hosts: Cell<[bool; HOSTS]>,
    pub spells: Spells,
    /// Whether a call fails or waits while the machine is cut off.
    pub fails_fast: Cell<bool>,
    clock: Cell<Clock>,
}

#[derive(Clone, Copy)]
struct Clock {
    set_at: Duration,
    set_to: Duration,
    rate: f64,
}

impl Spell {
    pub fn cast(&self, world: &World, time: Duration) {
        self.0.set(world.now() + time);
    }

    pub fn is_on(&self, world: &World) -> bool {
        world.now() < self.0.get()
    }

    pub async fn wait_out(&self, world: &World) {
        while self.is_on(world) {
            world.pause(1..200).await;
        }
    }
}

impl Machine {
    pub fn new(world: &World, name: String, configuration: Configuration) -> Self {
        let set_to = world.milliseconds(0..if world.one_in(2) { 1 } else { 1 << 32 });
        let machine = Self {
            name,
            configuration: configuration.into(),
            is_draining: false.into(),
            hosts: [true; HOSTS].into(),
            spells: Spells::default(),
            fails_fast: false.into(),
            clock: Clock { set_at: world.now(), set_to, rate: 1.0 }.into(),
        };
        machine.heal(world);
        machine
    }

    /// The fastest clock is then at most 30% ahead of the slowest.
    pub fn heal(&self, world: &World) {
        let Spells { frozen, cut_off, without_monitors, read_only, slow, flaky, deaf } =
            &self.spells;
        for spell in [frozen, cut_off, without_monitors, read_only, slow, flaky, deaf] {
            spell.cast(world, Duration::ZERO);
        }
        self.hosts.set([true; HOSTS]);
        self.is_draining.set(false);
        self.set_rate(world, [0.87, 1.0, 1.131][world.below(3)]);
    }

    pub fn set_rate(&self, world: &World, rate: f64) {
        self.clock.set(Clock { set_at: world.now(), set_to: self.time(world), rate });
    }

    pub fn time(&self, world: &World) -> Duration {
        let Clock { set_at, set_to, rate } = self.clock.get();
        set_to + (world.now() - set_at).mul_f64(rate)
    }

    /// In short steps, since the clock's rate may change meanwhile.
    pub async fn sleep_until(&self, world: &World, time: Duration) {
        while self.time(world) < time {
            let rest = (time - self.time(world)).div_f64(self.clock.get().rate);
            let step = rest.clamp(Duration::from_micros(1), Duration::from_millis(200));
            world.executor.sleep(step).await;
        }
    }

    /// One message's way to the cluster or back. It does not get through a partition.
    pub async fn travel(&self, world: &World) {
        self.lag(world).await;
        self.spells.cut_off.wait_out(world).await;
    }

    /// The same for a call that may time out instead. Returns whether it got through.
    pub async fn try_travel(&self, world: &World) -> bool {
        self.lag(world).await;
        if !self.fails_fast.get() {
            self.spells.cut_off.wait_out(world).await;
        }
        !self.spells.cut_off.is_on(world)
    }

    pub fn faults(&self, world: &World, has_arrived: bool) -> Faults {
        let is_flaky = self.spells.flaky.is_on(world);
        Faults {
            loses_request: !has_arrived || is_flaky && world.one_in(6),
            loses_answer: is_flaky && world.one_in(4),
            refuses_changes: self.spells.read_only.is_on(world),
            lacks_monitors: self.spells.without_monitors.is_on(world),
        }
    }

    async fn lag(&self, world: &World) {
        match self.spells.slow.is_on(world) {
            true => world.delay([3, 3, 3, 30, 30, 300, 1000, 5000][world.below(8)]).await,
            false => world.pause(0..3).await,
        }
    }
}

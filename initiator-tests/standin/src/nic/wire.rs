//! What is on its way to one completion queue, and what has arrived there.

use std::collections::VecDeque;

use rustix::time::{ClockId, clock_gettime};

use super::interrupts::Interrupts;
use crate::plan::PLAN;

pub fn clock_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[derive(Clone, Copy)]
pub enum Cargo {
    Command {
        cid: u16,
    },
    /// The host sends again the commands that found no receive.
    Retry,
    /// The pair's oldest work is carried out.
    Work,
    /// Work that was carried out when it was posted is acknowledged.
    Acknowledgement {
        id: u64,
        count: u32,
        opcode: u8,
    },
}

#[derive(Clone, Copy)]
pub struct Packet {
    pub due_ns: u64,
    pub pair: u32,
    pub cargo: Cargo,
}

#[derive(Clone, Copy)]
pub struct Completion {
    pub id: u64,
    pub pair_number: u32,
    pub bytes: u32,
    /// The pair whose send queue it frees when it is polled, and up to what count of work.
    pub frees: (u32, u32),
    pub opcode: u8,
    pub status: u8,
}

impl Completion {
    pub const FREES_NOTHING: (u32, u32) = (u32::MAX, 0);
}

pub struct Wire {
    /// In the order in which they are due, since all take one round trip.
    pub packets: VecDeque<Packet>,
    pub completions: VecDeque<Completion>,
    pub entries: usize,
    /// When what is sent now arrives.
    due_ns: u64,
    round_trip_ns: u64,
    /// With the queue's name there.
    interrupts: Option<(&'static Interrupts, usize)>,
    armed: bool,
}

impl Wire {
    pub fn new(entries: usize, interrupts: Option<(&'static Interrupts, usize)>) -> Self {
        Self {
            packets: VecDeque::new(),
            completions: VecDeque::new(),
            entries,
            due_ns: 0,
            round_trip_ns: PLAN.round_trip_ns,
            interrupts,
            armed: false,
        }
    }

    /// Returns the time. Without a round trip it stands still, which spares reading the clock.
    #[inline]
    pub fn tick(&mut self) -> u64 {
        let now_ns = if self.round_trip_ns == 0 { 0 } else { clock_ns() };
        self.due_ns = now_ns + self.round_trip_ns;
        now_ns
    }

    /// After `tick`.
    #[inline]
    pub fn launch(&mut self, pair: u32, cargo: Cargo) {
        self.packets.push_back(Packet { due_ns: self.due_ns, pair, cargo });
        if self.armed {
            self.interrupt(self.due_ns);
        }
    }

    #[inline]
    pub fn complete(&mut self, completion: Completion) {
        require!(self.completions.len() < self.entries, "a completion queue overflowed");
        self.completions.push_back(completion);
        if self.armed {
            self.interrupt(0);
        }
    }

    /// Completions that are there already raise no interrupt.
    pub fn arm(&mut self) {
        self.armed = true;
        if let Some(next) = self.packets.front() {
            self.interrupt(next.due_ns);
        }
    }

    #[cold]
    fn interrupt(&mut self, due_ns: u64) {
        self.armed = false;
        if let Some((interrupts, name)) = self.interrupts {
            interrupts.raise(due_ns, name);
        }
    }

    pub fn withdraw_interrupts(&self) {
        if let Some((interrupts, name)) = self.interrupts {
            interrupts.withdraw(name);
        }
    }
}

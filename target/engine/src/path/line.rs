//! The flows that have waiting requests, in the order of their turns.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use memory::{CLASSES, Class};

use super::index::{FlowIndex, Position};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Out,
    /// With the class that it last found none of.
    InLine(Option<Class>),
    /// It rejoins the line at this time.
    Resting(u64),
}

/// It may hold flows whose requests have been withdrawn, and even successors of those.
#[derive(Default)]
pub struct Line {
    turns: VecDeque<FlowIndex>,
    resting: BinaryHeap<Reverse<(u64, u32)>>,
    places: Vec<Place>,
    starving: [u32; CLASSES],
}

impl Line {
    /// So that waiting never allocates.
    pub fn reserve(&mut self, flows: usize) {
        self.places.resize(self.places.len().max(flows), Place::Out);
        self.turns.reserve(flows.saturating_sub(self.turns.len()));
        self.resting.reserve(flows.saturating_sub(self.resting.len()));
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.turns.len()
    }

    /// Newcomers must then wait their turn too.
    #[inline(always)]
    pub fn is_starved(&self, class: Class) -> bool {
        self.starving[class as usize] > 0
    }

    #[inline(always)]
    fn place(&mut self, flow: FlowIndex) -> &mut Place {
        &mut self.places[flow.number() as usize]
    }

    /// One that rests is woken.
    #[inline(always)]
    pub fn join(&mut self, flow: FlowIndex, starved_of: Option<Class>) {
        if !matches!(self.place(flow), Place::InLine(_)) {
            *self.place(flow) = Place::InLine(starved_of);
            starved_of.inspect(|&class| self.starving[class as usize] += 1);
            self.turns.push_back(flow);
        }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<FlowIndex> {
        let flow = self.turns.pop_front()?;
        if let Place::InLine(Some(class)) = std::mem::take(self.place(flow)) {
            self.starving[class as usize] -= 1;
        }
        Some(flow)
    }

    /// For one that has just had its turn.
    pub fn rest(&mut self, flow: FlowIndex, until_ns: u64) {
        *self.place(flow) = Place::Resting(until_ns);
        self.resting.push(Reverse((until_ns, flow.number())));
    }

    pub fn wake_at_ns(&self) -> u64 {
        self.resting.peek().map_or(u64::MAX, |&Reverse((until_ns, _))| until_ns)
    }

    /// Has the next that is due rejoin the line.
    pub fn wake(&mut self, now_ns: u64) -> Option<FlowIndex> {
        while self.wake_at_ns() <= now_ns {
            let Reverse((until_ns, number)) = self.resting.pop()?;
            let flow = FlowIndex::new(number);
            if *self.place(flow) == Place::Resting(until_ns) {
                self.join(flow, None);
                return Some(flow);
            }
        }
        None
    }
}

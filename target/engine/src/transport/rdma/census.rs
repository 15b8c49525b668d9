//! Finds out whether hosts use up a device's shared receives, as each then pauses and sends again.
//!
//! A reactor that keeps up has few commands waiting in its completion queues. One whose polls are
//! full takes all that are there now and then, to count them, and works through them as usual.

use std::collections::VecDeque;

use verbs::WorkCompletion;

use super::sends::sender;
use crate::fabric::Fabric;
use crate::limits::{CENSUS_PERIOD, LONG_POLL};

pub struct Census {
    /// Taken from the device, and yet to be seen.
    ahead: VecDeque<WorkCompletion>,
    full_polls_left: u32,
    /// Short after a shortage, since one count may come at the end of a burst and miss the next.
    period: u32,
    most: u32,
    /// The shared receives that the device should have.
    pub wanted: u32,
}

impl Census {
    pub fn new(fabric: &impl Fabric) -> Self {
        let (wanted, most) = (fabric.traits().shared_receives, fabric.max_shared_receives());
        // With as many sends. It is touched only under load.
        let ahead =
            VecDeque::with_capacity(if most > wanted { 2 * most as usize + LONG_POLL } else { 0 });
        Self { ahead, full_polls_left: 1, period: 1, most, wanted }
    }

    #[inline(always)]
    pub fn is_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    #[inline(never)]
    pub fn next_batch(&mut self, into: &mut Vec<WorkCompletion>) {
        into.clear();
        into.extend(self.ahead.drain(..self.ahead.len().min(LONG_POLL)));
    }

    /// A poll has filled `batch`, which holds the first completions afterwards too.
    #[inline(never)]
    pub fn polled_full(&mut self, fabric: &mut impl Fabric, batch: &mut Vec<WorkCompletion>) {
        self.full_polls_left -= 1;
        if self.full_polls_left > 0 {
            return;
        }
        self.period = (self.period + self.period.div_ceil(4)).min(CENSUS_PERIOD);
        self.full_polls_left = self.period;
        if self.wanted >= self.most {
            return;
        }
        while batch.len() == LONG_POLL && self.ahead.len() + LONG_POLL <= 2 * self.wanted as usize {
            self.ahead.extend(batch.drain(..));
            fabric.poll(batch);
        }
        self.ahead.extend(batch.drain(..));
        let commands = self.ahead.iter().filter(|own| sender(own).is_none()).count() as u32;
        if commands >= self.wanted / 8 * 7 {
            self.wanted = (self.wanted + self.wanted / 4).min(self.most);
            self.period = self.wanted.div_ceil(LONG_POLL as u32);
            self.full_polls_left = self.period;
        }
        self.next_batch(batch);
    }
}

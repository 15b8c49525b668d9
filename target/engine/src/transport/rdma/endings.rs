//! Steps of a queue's end that must wait until the completions now queued have been seen.

use std::collections::VecDeque;

use crate::path::index::QueueIndex;

#[derive(Clone, Copy)]
pub enum Ending {
    /// No more receives will complete, so its pair can be destroyed.
    Drained,
    Destroyed,
}

#[derive(Default)]
pub struct Endings {
    /// Each with the value of `seen` at which it is due.
    waiting: VecDeque<(QueueIndex, Ending, u64)>,
    seen: u64,
}

impl Endings {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// No more than `depth` completions are ahead of it.
    pub fn add(&mut self, queue: QueueIndex, ending: Ending, depth: u64) {
        let last = self.waiting.back().map_or(0, |&(.., due)| due);
        self.waiting.push_back((queue, ending, last.max(self.seen + depth)));
    }

    /// A poll that is not full leaves nothing ahead of any.
    #[cold]
    pub fn polled(&mut self, count: usize, full: bool) {
        self.seen = match self.waiting.back() {
            Some(&(.., due)) if !full => due.max(self.seen),
            _ => self.seen + count as u64,
        };
    }

    pub fn next_due(&mut self) -> Option<(QueueIndex, Ending)> {
        let &(queue, ending, _) = self.waiting.front().filter(|&&(.., due)| due <= self.seen)?;
        self.waiting.pop_front();
        Some((queue, ending))
    }
}

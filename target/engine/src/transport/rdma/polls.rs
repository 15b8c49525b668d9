//! How many completions one turn takes from a device.
//!
//! While the reactor keeps up it takes few, so that the first of a deep queue's commands are at the
//! disk, or answered, while it works on the rest. Once it falls behind it takes many, since each
//! turn costs a system call and a doorbell for each queue.

use verbs::WorkCompletion;

use crate::limits::{FULL_POLLS_BEHIND, LONG_POLL, SHORT_POLL};

pub struct Polls {
    /// Its capacity is the size of the poll.
    pub taken: Vec<WorkCompletion>,
    /// Of the other size.
    spare: Vec<WorkCompletion>,
    full_in_a_row: u32,
}

impl Default for Polls {
    fn default() -> Self {
        let [taken, spare] = [SHORT_POLL, LONG_POLL].map(Vec::with_capacity);
        Self { taken, spare, full_in_a_row: 0 }
    }
}

impl Polls {
    /// Returns whether the poll was full, so that the device may have more.
    #[inline(always)]
    pub fn take(&mut self, poll: impl FnOnce(&mut Vec<WorkCompletion>)) -> bool {
        if (self.full_in_a_row >= FULL_POLLS_BEHIND) != (self.taken.capacity() == LONG_POLL) {
            std::mem::swap(&mut self.taken, &mut self.spare);
        }
        poll(&mut self.taken);
        let full = self.taken.len() == self.taken.capacity();
        self.full_in_a_row = if full { self.full_in_a_row.saturating_add(1) } else { 0 };
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many each poll takes, until these are gone.
    fn work_off(polls: &mut Polls, mut queued: usize) -> Vec<usize> {
        let mut counts = Vec::new();
        loop {
            let full = polls.take(|into| {
                into.clear();
                into.resize_with(queued.min(into.capacity()), || WorkCompletion::new(0, 0, 0, 0));
            });
            queued -= polls.taken.len();
            counts.push(polls.taken.len());
            if !full {
                return counts;
            }
        }
    }

    #[test]
    fn polls_are_long_only_while_the_reactor_is_behind() {
        let mut polls = Polls::default();
        assert_eq!(work_off(&mut polls, 400), [33, 33, 33, 33, 128, 128, 12]);
        assert_eq!(work_off(&mut polls, 127), [33, 33, 33, 28]);
    }
}

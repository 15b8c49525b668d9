//! A reactor's queues, and those among them that need seeing to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use controller::QueueId;

use super::index::QueueIndex;
use super::queue::{Life, Queue};
use super::table::Table;

#[derive(Default)]
pub struct Queues {
    table: Table<QueueIndex, Queue>,
    /// Until their transports release them.
    by_id: BTreeMap<QueueId, QueueIndex>,
    /// Those for which their transport has work.
    dirty: Vec<QueueIndex>,
    lost: Vec<(QueueIndex, Cow<'static, str>)>,
}

impl Queues {
    pub fn insert(&mut self, queue: Queue) -> QueueIndex {
        let (id, index) = (queue.id(), self.table.insert(queue));
        self.dirty.reserve(self.table.indexes().len());
        self.by_id.insert(id, index);
        index
    }

    pub fn find(&self, id: QueueId) -> Option<QueueIndex> {
        self.by_id.get(&id).copied()
    }

    pub fn count(&self) -> usize {
        self.table.occupied()
    }

    #[inline(always)]
    pub fn mark_dirty(&mut self, index: QueueIndex) -> &mut Queue {
        let queue = &mut self.table[index];
        if !queue.set_dirty(true) {
            self.dirty.push(index);
        }
        queue
    }

    #[inline(always)]
    pub fn next_dirty(&mut self) -> Option<QueueIndex> {
        self.dirty.pop().inspect(|&index| _ = self.table[index].set_dirty(false))
    }

    /// Ends a queue for a reason that the control plane does not know yet.
    #[cold]
    pub fn lose(&mut self, index: QueueIndex, reason: impl Into<Cow<'static, str>>) {
        if self.table[index].reach(Life::Lost) {
            self.lost.push((index, reason.into()));
        }
    }

    #[inline(always)]
    pub fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    pub fn next_lost(&mut self) -> Option<(QueueIndex, Cow<'static, str>)> {
        self.lost.pop()
    }

    pub(super) fn release(&mut self, index: QueueIndex) {
        self.by_id.remove(&self.table[index].id());
        self.table[index].reach(Life::Released);
    }

    pub(super) fn remove_if_spent(&mut self, index: QueueIndex) -> Option<Queue> {
        self.table[index].is_spent().then(|| {
            if self.table[index].is_dirty() {
                self.dirty.retain(|&other| other != index);
            }
            self.lost.retain(|&(other, _)| other != index);
            self.table.remove(index)
        })
    }
}

impl Index<QueueIndex> for Queues {
    type Output = Queue;

    #[inline(always)]
    fn index(&self, index: QueueIndex) -> &Queue {
        &self.table[index]
    }
}

impl IndexMut<QueueIndex> for Queues {
    #[inline(always)]
    fn index_mut(&mut self, index: QueueIndex) -> &mut Queue {
        &mut self.table[index]
    }
}

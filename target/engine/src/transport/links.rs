use crate::path::index::{Position, QueueIndex};

/// A transport's state for each of a reactor's queues that is its own.
pub struct Links<T>(Vec<Option<T>>);

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Links<T> {
    pub fn insert(&mut self, queue: QueueIndex, link: T) {
        let place = queue.number() as usize;
        self.0.resize_with(self.0.len().max(place + 1), || None);
        self.0[place] = Some(link);
    }

    #[inline]
    pub fn get(&mut self, queue: QueueIndex) -> Option<&mut T> {
        self.0.get_mut(queue.number() as usize)?.as_mut()
    }

    pub fn remove(&mut self, queue: QueueIndex) -> Option<T> {
        self.0.get_mut(queue.number() as usize)?.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueIndex, &T)> {
        let all = (0..).map(QueueIndex::new).zip(&self.0);
        all.filter_map(|(queue, link)| Some((queue, link.as_ref()?)))
    }
}

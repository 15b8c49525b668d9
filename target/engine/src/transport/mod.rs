//! Transports: they turn bytes into commands for a reactor's core, and carry its answers back.

mod rdma;
mod tcp;

pub(crate) use rdma::Rdma;
pub(crate) use tcp::Tcp;

/// A transport's state for each of the core's queues that is its own.
struct Links<T>(Vec<Option<T>>);

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Links<T> {
    fn insert(&mut self, q: u32, link: T) {
        self.0.resize_with(self.0.len().max(q as usize + 1), || None);
        self.0[q as usize] = Some(link);
    }

    #[inline]
    fn get(&mut self, q: u32) -> Option<&mut T> {
        self.0.get_mut(q as usize)?.as_mut()
    }

    fn remove(&mut self, q: u32) -> Option<T> {
        self.0.get_mut(q as usize)?.take()
    }

    fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.0).filter_map(|(q, link)| Some((q, link.as_ref()?)))
    }
}

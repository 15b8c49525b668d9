//! Tasks on the control thread.

use std::io;
use std::os::fd::AsRawFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{AbortHandle, spawn_local};

/// A task that ends when this is dropped.
pub struct Running(AbortHandle);

impl Running {
    pub fn new(task: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(task).abort_handle())
    }

    /// Calls `ready`, which must take all there is, each time that `source` becomes readable.
    pub fn watch<T: AsRawFd + 'static>(
        source: T,
        mut ready: impl FnMut() + 'static,
    ) -> io::Result<Self> {
        let source = register(source, Interest::READABLE)?;
        Ok(Self::new(async move {
            while let Ok(mut guard) = source.readable().await {
                guard.clear_ready();
                ready();
            }
        }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `source` must own its descriptor for as long as it lives.
#[allow(deprecated, reason = "its successor is unsafe only to state that same rule")]
pub fn register<T: AsRawFd>(source: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(source, interest)
}

//! The open files of one store.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::route::Route;
use crate::problem::Problem;
use crate::spec::Spec;

pub struct Descriptors {
    data: Arc<File>,
    route: Route,
    /// The block device of a passthrough namespace, held so that nothing mounts it.
    claim: Option<Arc<File>>,
    /// In buffered mode, one for each reactor: the kernel tells each open file of a lost write
    /// only once, so a shared one would let a second flush succeed.
    for_flushes: Vec<Arc<File>>,
}

impl Descriptors {
    /// `flushers` is the number of reactors that need a file of their own to flush.
    pub fn new(
        spec: &Spec,
        data: File,
        claim: Option<File>,
        bytes: u64,
        flushers: usize,
    ) -> Result<Self, Problem> {
        let failed = |error| Problem::io(&spec.path, &error);
        let flushers = if spec.read_only { 0 } else { flushers };
        let for_flushes =
            (0..flushers).map(|_| reopen(&data).map(Arc::new)).collect::<io::Result<_>>();
        let (for_flushes, route) =
            (for_flushes.map_err(failed)?, Route::of(&data).map_err(failed)?);
        let own = Self { for_flushes, route, data: data.into(), claim: claim.map(Arc::new) };
        // Hosts would be drawn back from the other target, only to fail here again.
        if spec.shared && !answers(own.blocks(), bytes) {
            return Err(failed(io::Error::from_raw_os_error(libc::EIO)));
        }
        Ok(own)
    }

    pub fn polled(self, polled: bool) -> Self {
        Self { route: self.route.polled(polled), ..self }
    }

    pub fn data(&self) -> &File {
        &self.data
    }

    /// The one that takes plain reads and syncs.
    pub fn blocks(&self) -> &File {
        self.claim.as_ref().unwrap_or(&self.data)
    }

    pub fn route(&self) -> Route {
        self.route
    }

    /// The one for data, and the one for flushes.
    pub fn for_reactor(&self, reactor: usize) -> [&Arc<File>; 2] {
        [&self.data, self.for_flushes.get(reactor).or(self.claim.as_ref()).unwrap_or(&self.data)]
    }

    /// Returns whether all succeeded.
    pub fn sync(&self, everywhere: bool) -> bool {
        let others = self.for_flushes.iter().filter(|_| everywhere).map(Arc::as_ref);
        let files = [self.blocks()].into_iter().chain(others);
        files.filter(|file| file.sync_data().is_err()).count() == 0
    }
}

/// A path that leads to an open file, whatever has become of its own.
pub fn own_link(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens the same store again, for reading.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(own_link(file))
}

/// Whether either end of a store can be read, which tells a bad block from a dead disk.
pub fn answers(file: &File, bytes: u64) -> bool {
    const UNIT: usize = memory::SCRATCH_BYTES as usize;
    let mut buffer = vec![0; 2 * UNIT];
    let skip = buffer.as_ptr().align_offset(UNIT);
    [0, bytes.saturating_sub(1) & !(UNIT as u64 - 1)].into_iter().any(|offset| {
        let read = rustix::io::pread(file, &mut buffer[skip..][..UNIT], offset);
        read.is_ok() || read == Err(rustix::io::Errno::INVAL)
    })
}

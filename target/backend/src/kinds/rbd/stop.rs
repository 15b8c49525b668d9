//! The end of the process.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

use super::access::Access;
use super::pools;
use super::session::locked;
use super::sessions::remove_note;

pub use ceph::exit_if_loaded;

/// What is not closed by then is fenced by the next process. In an upgrade, hosts wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each waits for the cluster a few times for each image.
const THREADS: usize = 16;

/// `None` once they are being closed.
static OPEN: Mutex<Option<Vec<Weak<Access>>>> = Mutex::new(Some(Vec::new()));

/// For an image whose lock is yet to be taken. Returns false if it is too late for that.
pub(super) fn enrol(access: &Arc<Access>) -> bool {
    let mut open = locked(&OPEN);
    let Some(open) = open.as_mut() else { return false };
    if open.len() == open.capacity() {
        open.retain(|other| other.strong_count() > 0);
    }
    open.push(Arc::downgrade(access));
    true
}

/// Closes every image, which releases its lock, and lets no other be opened. Returns whether that
/// was done in time.
pub fn close_all() -> bool {
    let (open, deadline) = (locked(&OPEN).take().unwrap_or_default(), Instant::now() + PATIENCE);
    let shares = open.chunks(open.len().div_ceil(THREADS).max(1)).map(<[_]>::to_vec);
    let close = |share: Vec<Weak<Access>>| {
        move || share.iter().filter_map(Weak::upgrade).for_each(|access| access.close())
    };
    finish_by(deadline, shares.map(close)) && finish_by(deadline, [leave].into_iter())
}

/// The note has the next process fence this one, and so take a pool that is still held.
fn leave() {
    if pools::release_all() {
        remove_note();
    }
}

fn finish_by<F: FnOnce() + Send + 'static>(
    deadline: Instant,
    tasks: impl Iterator<Item = F>,
) -> bool {
    let start = |task: F| {
        let (tell, told) = mpsc::sync_channel(1);
        let _ = std::thread::Builder::new().name("ceph close".into()).spawn(move || {
            task();
            tell.send(())
        });
        told
    };
    let ends: Vec<_> = tasks.map(start).collect();
    ends.iter()
        .all(|end| end.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok())
}

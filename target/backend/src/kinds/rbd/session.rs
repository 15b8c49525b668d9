//! One RADOS client, from its connection until it is blocklisted.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ceph::{Client, Pool};

use super::lease::{BootInstant, Lease};
use super::problems;
use super::settings::{CLIENT_OPTIONS, Settings};
use crate::problem::Problem;

/// To forget one costs only another request.
const REMEMBERED_FENCES: usize = 4096;

/// Dropping the last reference may block.
pub struct Session {
    client: Client,
    pub(super) lease: Arc<Lease>,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    fenced: Mutex<VecDeque<String>>,
    predecessor: Mutex<Option<String>>,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Session {
    pub(super) fn connect(settings: &Settings) -> Result<Self, Problem> {
        let client = Client::connect(&settings.config, &settings.user, CLIENT_OPTIONS);
        let client = client.map_err(|error| problems::connecting(settings, &error))?;
        let (pools, fenced, predecessor) = Default::default();
        Ok(Self { client, lease: Lease::new(settings.leased).into(), pools, fenced, predecessor })
    }

    /// As blocklists and the owners of locks spell it.
    pub fn address(&self) -> &str {
        self.client.address()
    }

    pub fn fsid(&self) -> &str {
        self.client.fsid()
    }

    /// The client that this one has replaced, and [fenced](Self::fence): the last of this process,
    /// or else that of a process which had the same state folder and did not stop cleanly.
    pub fn predecessor(&self) -> Option<String> {
        locked(&self.predecessor).clone()
    }

    pub(super) fn succeed(&self, address: &str) -> io::Result<()> {
        self.fence(address).map(|()| *locked(&self.predecessor) = Some(address.into()))
    }

    /// It may block.
    pub fn pool(&self, name: &str) -> Result<Arc<Pool>, Problem> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => problems::missing(
                format!("the Ceph pool `{name}` does not exist"),
                format!("correct the name, or run `ceph osd pool create {name}`"),
            ),
            _ => self.problem(format_args!("use the Ceph pool `{name}`"), &error),
        };
        // Another pool may have taken the name.
        let id = self.client.pool_id(name).map_err(failed)?;
        if let Some(pool) = locked(&self.pools).get(name).filter(|pool| pool.id() == id) {
            return Ok(pool.clone());
        }
        let pool = Arc::new(Pool::open(&self.client, name).map_err(failed)?);
        let _replaced = locked(&self.pools).insert(name.into(), pool.clone());
        Ok(pool)
    }

    /// Once this returns, no OSD takes a request of that client after one of ours. It may block.
    pub fn fence(&self, address: &str) -> io::Result<()> {
        if self.has_fenced(address) {
            return Ok(());
        }
        // The monitors would obey, and two clients could then blocklist each other.
        if self.is_expelled() {
            return Err(io::Error::from_raw_os_error(ceph::EBLOCKLISTED));
        }
        self.client.blocklist(address)?;
        self.refresh_map()?;
        let mut fenced = locked(&self.fenced);
        fenced.truncate(REMEMBERED_FENCES - 1);
        fenced.push_front(address.into());
        Ok(())
    }

    pub fn has_fenced(&self, address: &str) -> bool {
        locked(&self.fenced).iter().any(|fenced| fenced == address)
    }

    /// Learns of every blocklisting so far. It may block.
    pub fn refresh_map(&self) -> io::Result<()> {
        self.client.wait_for_latest_map()
    }

    /// It is blocklisted or abandoned, for good.
    pub fn is_expelled(&self) -> bool {
        self.lease.is_expelled()
    }

    /// Its images fail from now on, and the next [`session`](super::session()) is another.
    pub fn abandon(&self) {
        self.lease.expel();
    }

    /// Takes any error of a call through this client, to learn whether it is blocklisted.
    pub fn note_error(&self, error: &io::Error) {
        self.lease.note_error(error);
    }

    /// Notes the error, and explains it. `what` follows "cannot".
    pub fn problem(&self, what: impl Display, error: &io::Error) -> Problem {
        self.note_error(error);
        problems::failed(what, error)
    }

    /// `began` is from before the request that has renewed it was sent.
    pub fn extend_lease(&self, began: BootInstant, length: Duration) {
        self.lease.extend(began + length);
    }

    /// Whether its images may be served now.
    pub fn has_lease(&self) -> bool {
        self.lease.is_valid()
    }
}

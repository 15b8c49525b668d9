//! A pool of a cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::client::Client;
use crate::context::Context;
use crate::omap::{self, Change};
use crate::room::{self, Room};
use crate::watch::{Notices, Watch};

/// One pool, through one client. While it is full, what needs room fails and does not wait.
pub struct Pool {
    pub(crate) context: Arc<Context>,
    notices: Notices,
    name: String,
}

impl Pool {
    pub fn open(client: &Client, name: &str) -> io::Result<Self> {
        let context = Arc::new(Context::open(client, name)?);
        Ok(Self { notices: Notices::new(context.clone()), context, name: name.into() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> u64 {
        self.context.id
    }

    pub fn client(&self) -> &Client {
        &self.context.client
    }

    /// `None` if the pool has no quota and the cluster no manager, which is what counts its use.
    pub fn room(&self) -> io::Result<Option<Room>> {
        room::measure(self.client(), self.id())
    }

    /// The keys of `object` that start with `prefix`. Each 1,024 are read at one instant.
    /// An object that does not exist is `NotFound`.
    pub fn read_keys(&self, object: &str, prefix: &str) -> io::Result<BTreeMap<String, Vec<u8>>> {
        omap::read(&self.context, object, prefix)
    }

    /// Makes the whole change, and the object if need be. If a comparison fails, makes neither and
    /// returns false. It goes through on a full pool.
    pub fn change_keys(&self, object: &str, change: &Change) -> io::Result<bool> {
        omap::change(&self.context, object, change)
    }

    /// Calls `heard` after each notice on `object`, which must exist. The call is made on a thread
    /// of librados: it must not block, call Ceph, or drop anything of this crate.
    pub fn watch(
        &self,
        object: &str,
        heard: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Watch> {
        Watch::start(self.context.clone(), object, Box::new(heard))
    }

    /// Tells the watchers of `object`, and waits neither for them nor for the cluster.
    /// Fails with `WouldBlock` while too many notices are on their way.
    pub fn notify(&self, object: &str) -> io::Result<()> {
        self.notices.send(object)
    }
}

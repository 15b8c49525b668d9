//! The group's keys, in the omap of one RADOS object.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use backend::Problem;
use backend::rbd::{self, Session};
use catalog::{Cluster, Connection, Nudge};
use ceph::{Pool, Watch};
use group::{Board, Change};

pub struct Rados {
    group: config::Group,
    last: Mutex<Weak<Session>>,
}

/// The control thread may drop it, and must not wait for the cluster.
struct Object(Option<Parts>);

struct Parts {
    session: Arc<Session>,
    pool: Arc<Pool>,
    name: String,
    nudge: Nudge,
    watch: Mutex<Option<Watch>>,
}

impl Rados {
    pub fn new(group: config::Group) -> Self {
        Self { group, last: Mutex::default() }
    }
}

impl Cluster for Rados {
    fn connect(&self, nudge: Nudge) -> Result<Connection, Problem> {
        let mut last = self.last.lock().expect("a panic ends the process");
        last.upgrade().inspect(|session| session.abandon());
        let session = rbd::session()?;
        let (pool, predecessor) = (session.pool(&self.group.pool)?, session.predecessor());
        *last = Arc::downgrade(&session);
        let name = format!("nvmeofd.group.{}", self.group.name);
        let parts = Parts { session, pool, name, nudge, watch: None.into() };
        Ok(Connection::new(Arc::new(Object(Some(parts))), predecessor))
    }
}

impl Object {
    fn parts(&self) -> &Parts {
        self.0.as_ref().expect("only a drop takes them")
    }

    fn noted<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.parts().session.note_error(error))
    }

    /// Notices only make it quicker, since every member also looks by itself.
    fn keep_watching(&self) {
        let Parts { pool, name, nudge, watch, .. } = self.parts();
        if let Some(mut watch) =
            watch.try_lock().ok().filter(|own| own.as_ref().is_none_or(Watch::is_broken))
        {
            let nudge = nudge.clone();
            *watch = pool.watch(name, move || nudge.send()).ok();
        }
    }
}

impl Board for Object {
    fn address(&self) -> String {
        self.parts().session.address().into()
    }

    fn read(&self, prefix: &str) -> io::Result<BTreeMap<String, Vec<u8>>> {
        match self.noted(self.parts().pool.read_keys(&self.parts().name, prefix)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            other => other,
        }
    }

    fn change(&self, change: &Change) -> io::Result<bool> {
        let mut own = ceph::Change::default();
        (own.expect, own.set, own.remove) =
            (change.expect.clone(), change.set.clone(), change.remove.clone());
        self.noted(self.parts().pool.change_keys(&self.parts().name, &own))
    }

    fn renew(&self, change: &Change, lease: Duration) -> io::Result<bool> {
        let (began, made) = (rbd::now(), self.change(change)?);
        if made {
            self.parts().session.extend_lease(began, lease);
            self.keep_watching();
        }
        Ok(made)
    }

    fn notify(&self) {
        let _ = self.parts().pool.notify(&self.parts().name);
    }

    fn fence(&self, address: &str) -> io::Result<()> {
        self.noted(self.parts().session.fence(address))
    }

    fn learn_fences(&self) -> io::Result<()> {
        self.noted(self.parts().session.refresh_map())
    }

    fn is_expelled(&self) -> bool {
        self.parts().session.is_expelled()
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // Should no thread be had, they are left as they are.
        let mut parts = ManuallyDrop::new(self.0.take());
        let _ = std::thread::Builder::new()
            .name("ceph shutdown".into())
            .spawn(move || drop(parts.take()));
    }
}

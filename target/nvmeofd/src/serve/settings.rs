//! The configuration in force, and the file that it came from.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use config::{Api, Ceph, Config, Loaded, Pool, Tls};

use crate::nic::Wishes;

pub struct Settings {
    nics: Wishes,
    api: Option<Api>,
    ceph: Ceph,
    pools: RefCell<Vec<Pool>>,
    tls: RefCell<Rc<Tls>>,
    file: Option<PathBuf>,
    config: RefCell<Rc<Config>>,
    stall_timeout: Cell<Option<Duration>>,
}

impl Settings {
    pub fn new(loaded: &Loaded, file: Option<PathBuf>) -> Self {
        let file = file.map(|file| std::path::absolute(&file).unwrap_or(file));
        let stall_timeout = loaded.engine_options.stall_timeout.into();
        Self {
            file,
            config: Rc::new(loaded.config.clone()).into(),
            stall_timeout,
            nics: Wishes::new(loaded),
            api: loaded.api.clone(),
            ceph: loaded.ceph.clone(),
            tls: Rc::new(loaded.tls.clone()).into(),
            pools: loaded.pools.clone().into(),
        }
    }

    /// `None` for `serve PATH`.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn config(&self) -> Rc<Config> {
        self.config.borrow().clone()
    }

    /// As they were at the start.
    pub fn nics(&self) -> &Wishes {
        &self.nics
    }

    /// As it was at the start.
    pub fn api(&self) -> Option<&Api> {
        self.api.as_ref()
    }

    /// As it was at the start.
    pub fn ceph(&self) -> &Ceph {
        &self.ceph
    }

    pub fn pools(&self) -> Vec<Pool> {
        self.pools.borrow().clone()
    }

    pub fn tls(&self) -> Rc<Tls> {
        self.tls.borrow().clone()
    }

    pub fn stall_timeout(&self) -> Option<Duration> {
        self.stall_timeout.get()
    }

    pub fn replace(&self, loaded: &Loaded) {
        self.config.replace(Rc::new(loaded.config.clone()));
        self.tls.replace(Rc::new(loaded.tls.clone()));
        self.pools.replace(loaded.pools.clone());
        self.stall_timeout.set(loaded.engine_options.stall_timeout);
    }
}

/// Puts back what only a restart can change, and says which.
pub fn keep_fixed(
    old: &Config,
    nics: &Wishes,
    api: &Option<Api>,
    ceph: &Ceph,
    loaded: &mut Loaded,
) -> Vec<String> {
    fn keep<T: Clone + PartialEq>(name: &str, old: &T, new: &mut T) -> Option<String> {
        (std::mem::replace(new, old.clone()) != *old).then(|| name.into())
    }
    let new = &mut loaded.config;
    let kept = [
        keep("state_dir", &old.state_dir, &mut new.state_dir),
        keep("metrics", &old.metrics, &mut new.metrics),
        keep("api", api, &mut loaded.api),
        keep("ceph", ceph, &mut loaded.ceph),
        keep("engine.cpus", &old.engine.cpus, &mut new.engine.cpus),
        keep("engine.memory", &old.engine.memory, &mut new.engine.memory),
        keep(
            "engine.shared_receive_queues",
            &old.engine.no_shared_receives,
            &mut new.engine.no_shared_receives,
        ),
        keep("engine.rdma_devices", &nics.overrides, &mut loaded.rdma_overrides),
    ];
    loaded.mark_grouped();
    kept.into_iter().flatten().collect()
}

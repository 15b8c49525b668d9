//! What the reading of a configuration gives.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use nvme::{Nqn, Nsid};

use super::ceph::is_image;
use super::field::Result;
use crate::diagnostic::{Diagnostic, Location};
use crate::model::{Api, Ceph, Config, EngineOptions, Namespace, Options, Pool, Subsystem, Tls};

/// An included file that is not served.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    pub file: PathBuf,
    pub reason: Diagnostic,
}

/// A configuration, and what was noticed in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Diagnostic>,
    pub skipped: Vec<Skipped>,
    /// By subsystem and namespace ID.
    pub options: HashMap<(Nqn, Nsid), Options>,
    pub engine_options: EngineOptions,
    pub rdma_overrides: crate::RdmaOverrides,
    pub pools: Vec<Pool>,
    pub api: Option<Api>,
    pub tls: Tls,
    pub ceph: Ceph,
    pub(super) included: HashSet<PathBuf>,
}

impl From<Config> for Loaded {
    fn from(config: Config) -> Self {
        let (warnings, skipped, options, engine_options, rdma_overrides, included) =
            Default::default();
        let (pools, api, tls, ceph) = Default::default();
        Self {
            config,
            warnings,
            skipped,
            options,
            engine_options,
            rdma_overrides,
            pools,
            api,
            tls,
            ceph,
            included,
        }
    }
}

impl Loaded {
    /// Whether this place is in an included file.
    pub fn is_included(&self, location: Option<&Location>) -> bool {
        location.is_some_and(|location| self.included.contains(&*location.file))
    }

    /// Brings each namespace's and pool's `grouped` up to `ceph`.
    pub fn mark_grouped(&mut self) {
        let has_group = self.ceph.group.is_some();
        for (subsystem, namespace) in self.config.namespaces() {
            let options = self.options.entry((subsystem.nqn.clone(), namespace.id));
            options.and_modify(|own| own.grouped = has_group && is_image(namespace));
        }
        for pool in &mut self.pools {
            pool.grouped = has_group && backend::rbd::name_in(&pool.path).is_some();
        }
    }

    pub fn is_grouped(&self, subsystem: &Subsystem, namespace: &Namespace) -> bool {
        self.options.get(&(subsystem.nqn.clone(), namespace.id)).is_some_and(|own| own.grouped)
    }

    /// Takes out the included file that `reason` blames, or hands it back if it blames none.
    pub fn skip(&mut self, reason: Diagnostic) -> Result<()> {
        let file = reason.location.as_ref().map(|location| location.file.to_path_buf());
        let Some(file) = file.filter(|file| self.included.remove(file)) else { return Err(reason) };
        let elsewhere = |at: &Option<Location>| at.as_ref().is_none_or(|at| *at.file != *file);
        self.config.subsystems.retain(|subsystem| elsewhere(&subsystem.location));
        self.skipped.push(Skipped { file, reason });
        Ok(())
    }
}

//! From files to a [`Config`].

mod ceph;
mod engine;
mod field;
mod host;
mod include;
mod key_file;
mod listener;
mod loaded;
mod namespace;
mod notes;
mod pool;
mod rate;
mod subsystem;
mod unique;

use std::net::SocketAddr;
use std::path::Path;

use controller::Referral;

use crate::diagnostic::{Diagnostic, Location};
use crate::model::{Config, DEFAULT_STATE_DIR, Tls};
use crate::text_file::read_text;
use crate::{keys, yaml};
use field::{Field, Result, Section};
pub use loaded::{Loaded, Skipped};
use notes::Notes;

/// Reads a file, and the drop-in files and keys that it names.
pub fn load(file: &Path) -> Result<Config> {
    Ok(Reader::new().load(file)?.config)
}

/// `file` is for messages, and the base of relative paths.
pub fn parse(text: &str, file: &Path) -> Result<Config> {
    Ok(Reader::new().parse(text, file)?.config)
}

/// Reads a configuration, and tells more of it than [`load`] does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    offline: bool,
    tolerant: bool,
}

impl Reader {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads no key file. The result then has no keys, and must not be served.
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Skips an included file that has a mistake, instead of failing.
    pub fn tolerant(self) -> Self {
        Self { tolerant: true, ..self }
    }

    pub fn load(self, file: &Path) -> Result<Loaded> {
        self.parse(&read_text(file)?, file)
    }

    /// `file` is for messages, and the base of relative paths.
    pub fn parse(self, text: &str, file: &Path) -> Result<Loaded> {
        let root = yaml::parse(text, file)?;
        let top = Section::new(&root, keys::TOP)?;
        let mut notes = Notes { offline: self.offline, ..Notes::default() };
        let mut loaded = Loaded::from(main_file(&top, &mut notes)?);
        loaded.engine_options = top.read("engine", engine::options)?.unwrap_or_default();
        loaded.rdma_overrides = top.read("engine", engine::rdma_overrides)?.unwrap_or_default();
        loaded.pools = top.each("pools", keys::POOL, pool::read)?;
        unique::check_pools(&loaded.pools)?;
        loaded.ceph = top.read("ceph", ceph::read)?.unwrap_or_default();
        loaded.api = top.read("api", pool::api)?;
        for file in top.read("include", include::list)?.unwrap_or_default() {
            match include::read(&file, &loaded.config.listeners, &mut notes) {
                Ok(subsystems) => {
                    loaded.config.subsystems.extend(subsystems);
                    loaded.included.insert(file);
                }
                Err(reason) if self.tolerant => loaded.skipped.push(Skipped { file, reason }),
                Err(reason) => return Err(reason),
            }
        }
        while let Err(reason) = unique::check(&loaded.config)
            .and_then(|()| ceph::check_group(&loaded.config, &loaded.ceph))
            .and_then(|()| ceph::check_not_pooled(&loaded.config, &loaded.pools))
        {
            if self.tolerant { loaded.skip(reason)? } else { Err(reason)? }
        }
        let served = |at: &Location| *at.file == *file || loaded.included.contains(&*at.file);
        notes.options.retain(|(location, ..)| served(location));
        notes.tls_keys.retain(|(location, _)| served(location));
        let modes =
            top.each("listen", keys::LISTENER, listener::tls)?.into_iter().flatten().collect();
        let first_key = notes.tls_keys.first().map(|(location, _)| location.clone());
        loaded.tls = Tls::new(modes, notes.tls_keys.into_iter().map(|(_, own)| own));
        if first_key.is_some() && !loaded.tls.is_on() {
            let cause = "a host with a TLS key cannot connect, since no listener has TLS";
            notes.warnings.push(Diagnostic::new(cause, "set `tls: optional` on one").at(first_key));
        }
        loaded.options = notes.options.into_iter().map(|(_, name, own)| (name, own)).collect();
        loaded.mark_grouped();
        Ok(Loaded { warnings: notes.warnings, ..loaded })
    }
}

fn main_file(top: &Section, notes: &mut Notes) -> Result<Config> {
    let listeners = top.each("listen", keys::LISTENER, listener::read)?;
    if listeners.is_empty() {
        return Err(top.need("listen").error("`listen` is empty", "add `- address: ...`"));
    }
    let subsystems = top.each("subsystems", keys::SUBSYSTEM, |section| {
        subsystem::read(&section, &listeners, notes)
    })?;
    let referral = |section: Section| {
        listener::endpoint(&section).map(|(transport, address)| Referral { transport, address })
    };
    Ok(Config {
        listeners,
        subsystems,
        referrals: top.each("referrals", keys::REFERRAL, referral)?,
        state_dir: top.read("state_dir", Field::path)?.unwrap_or(DEFAULT_STATE_DIR.into()),
        engine: top.read("engine", engine::read)?.unwrap_or_default(),
        metrics: top.get("metrics").map(metrics).transpose()?,
    })
}

fn metrics(field: Field) -> Result<SocketAddr> {
    let cure = |_| "write an address and a port, such as 127.0.0.1:9420".into();
    field.section(keys::METRICS)?.need("listen").parse(|text| text.parse().map_err(cure))
}

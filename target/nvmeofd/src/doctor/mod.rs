//! Finds what keeps a machine from serving, or from serving well.

mod finding;
mod hardware;
mod numa;
mod providers;
mod sysfs;
mod system;

use config::{Config, Loaded};
use controller::Transport;

use crate::nic::Wishes;

pub use finding::{Finding, Level};
pub use hardware::Machine;
pub(crate) use numa::Home;
pub(crate) use system::{io_uring, locked_memory, tls};

/// Examines this machine. It takes a second, to see whether error counters rise.
pub fn examine(config: Option<&Config>) -> Vec<Finding> {
    examine_loaded(config.cloned().map(Loaded::from))
}

pub(crate) fn examine_loaded(loaded: Option<Loaded>) -> Vec<Finding> {
    examine_with(loaded, system::stores)
}

/// Looks at no store, and at no state folder.
pub(crate) fn examine_machine(loaded: Loaded) -> Vec<Finding> {
    examine_with(Some(loaded), |_| Default::default())
}

fn examine_with(
    loaded: Option<Loaded>,
    stores: fn(Loaded) -> (Vec<Finding>, Vec<u64>),
) -> Vec<Finding> {
    let (machine, config) = (Machine::this(), loaded.as_ref().map(|loaded| &loaded.config));
    let listeners = config.map_or(&[][..], |config| &config.listeners);
    let rdma =
        config.is_none() || listeners.iter().any(|listener| listener.transport == Transport::Rdma);
    let mut findings = vec![system::io_uring()];
    findings.extend(loaded.as_ref().and_then(system::tls));
    let engine = config.map(|config| config.engine.clone()).unwrap_or_default();
    match crate::sizing::reactors(&engine) {
        Ok(sizes) => findings.push(system::locked_memory(&sizes, rdma)),
        Err(error) => findings.push(Finding::error(error.summary(), error.cure)),
    }
    if rdma {
        findings.extend(machine.devices());
        let wishes = loaded.as_ref().map(Wishes::new).unwrap_or_default();
        findings.extend(providers::choices(&machine, &wishes));
        findings.extend(machine.counters(|| std::thread::sleep(std::time::Duration::from_secs(1))));
    }
    if let Some(loaded) = &loaded {
        findings.extend(
            listeners
                .iter()
                .map(|listener| machine.address(listener.transport, listener.address.ip())),
        );
        let (stores, disks) = stores(loaded.clone());
        findings.extend(stores);
        let on_rdma = listeners.iter().filter(|listener| listener.transport == Transport::Rdma);
        let addresses: Vec<_> = on_rdma.map(|listener| listener.address.ip()).collect();
        findings.extend(machine.numa(&addresses, &disks, engine.cpus.as_deref()));
    }
    findings
}

//! What `serve` would choose for each RDMA device.

use verbs::Trait;

use super::finding::Finding;
use super::hardware::Machine;
use crate::nic::Wishes;

pub fn choices(machine: &Machine, wishes: &Wishes) -> Vec<Finding> {
    let names: Vec<_> = machine.all().into_iter().map(|(name, _)| name).collect();
    let mut findings: Vec<_> = names.iter().flat_map(|name| of_device(name, wishes)).collect();
    let mut absent: Vec<_> = wishes.overrides.devices().collect();
    absent.dedup();
    absent.retain(|name| !names.iter().any(|own| own == name));
    findings.extend(absent.into_iter().map(|name| {
        let text = format!("engine.rdma_devices names {name}, which this machine does not have");
        Finding::warning(text, "use a name that `rdma link` shows")
    }));
    findings
}

fn of_device(name: &str, wishes: &Wishes) -> Vec<Finding> {
    let traits = match wishes.open(name) {
        Ok(device) => *device.traits(),
        Err(error) => {
            let cure = "install ibverbs-providers, and let this user open /dev/infiniband";
            return vec![Finding::warning(format!("{name} cannot be used: {error}"), cure)];
        }
    };
    let line = |which: Trait| {
        let choice = traits.choice(which);
        Finding::ok(format!("{name} has {}: {} ({})", which.name(), choice.on, choice.reason))
    };
    let provider = Finding::ok(format!("{name}'s provider is {}", traits.provider()));
    [provider].into_iter().chain(Trait::ALL.map(line)).collect()
}

//! Opens an RDMA device as the configuration says, for `serve` and `doctor` alike.

use std::io;
use std::sync::Arc;

use config::{Loaded, RdmaOverrides};
use engine::limits::ADMIN_SEND_ENTRIES;
use verbs::{Device, Trait};

#[derive(Clone, Default)]
pub struct Wishes {
    pub overrides: RdmaOverrides,
    no_shared_receives: bool,
}

impl Wishes {
    pub fn new(loaded: &Loaded) -> Self {
        let no_shared_receives = loaded.config.engine.no_shared_receives;
        Self { overrides: loaded.rdma_overrides.clone(), no_shared_receives }
    }

    pub fn open(&self, name: &str) -> io::Result<Arc<Device>> {
        let device = Device::open_as(name, |which| self.get(name, which))?;
        if device.limits().max_qp_wr < ADMIN_SEND_ENTRIES {
            let why = format!("{name} has too few send slots; use `transport: tcp`");
            return Err(io::Error::other(why));
        }
        Ok(device)
    }

    fn get(&self, name: &str, which: Trait) -> Option<bool> {
        let unshared = which == Trait::SharedReceiveQueues && self.no_shared_receives;
        self.overrides.get(name, which.name()).or(unshared.then_some(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(engine: &str) -> Result<Wishes, String> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("nvmeofd.yaml");
        std::fs::write(&file, format!("listen: [{{address: 192.0.2.1}}]\nengine: {engine}"))
            .unwrap();
        let loaded = config::Reader::new().load(&file).map_err(|error| error.summary())?;
        Ok(Wishes::new(&loaded))
    }

    #[test]
    fn every_trait_has_a_key_and_a_named_device_comes_first() {
        for which in Trait::ALL {
            let key = which.name();
            let list = format!("[{{name: a, {key}: true}}, {{{key}: false}}]");
            let wishes = load(&format!("{{rdma_devices: {list}}}")).unwrap();
            assert_eq!([wishes.get("a", which), wishes.get("b", which)], [Some(true), Some(false)]);
            let mut others = Trait::ALL.into_iter().filter(|&other| other != which);
            assert!(others.all(|other| wishes.get("a", other).is_none()));
        }
    }

    #[test]
    fn the_key_of_the_engine_stands_for_every_device() {
        let wishes = load("{shared_receive_queues: false}").unwrap();
        assert_eq!(wishes.get("a", Trait::SharedReceiveQueues), Some(false));
        assert_eq!(wishes.get("a", Trait::InCapsuleData), None);
    }

    #[test]
    fn a_trait_stands_once_for_a_device() {
        let twice = "{rdma_devices: [{name: a, inline_sends: on}, {name: a, inline_sends: off}]}";
        assert!(load(twice).err().unwrap().contains("`inline_sends` stands twice for a"));
    }
}

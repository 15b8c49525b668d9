//! The features that a controller only has to remember.

use std::collections::BTreeMap;

use nvme::Nsid;

/// A reset restores the defaults.
pub struct Features {
    pub write_cache: bool,
    pub disable_normal_atomicity: bool,
    pub notification_masks: NotificationMasks,
}

/// Which reservation notifications the host does not want.
#[derive(Default)]
pub struct NotificationMasks {
    of_all: u32,
    exceptions: BTreeMap<Nsid, u32>,
}

impl NotificationMasks {
    pub fn get(&self, nsid: Nsid) -> u32 {
        self.exceptions.get(&nsid).copied().unwrap_or(self.of_all)
    }

    pub fn set(&mut self, nsid: Nsid, mask: u32) {
        self.exceptions.insert(nsid, mask);
    }

    pub fn set_all(&mut self, mask: u32) {
        *self = Self { of_all: mask, exceptions: BTreeMap::new() };
    }
}

impl Default for Features {
    fn default() -> Self {
        let notification_masks = NotificationMasks::default();
        Self { write_cache: true, disable_normal_atomicity: false, notification_masks }
    }
}

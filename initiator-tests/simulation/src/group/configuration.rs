//! What a target's configuration file says.

use std::collections::BTreeMap;

use group::{Namespace, Papers, Subsystem};
use uuid::Uuid;

use super::cluster::Disk;

pub const SUBSYSTEM: &str = "store";
pub const POOL: &str = "pool";
/// No volume has an image or an identity below this.
pub const NAMESPACES: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Configuration {
    /// A bit for each namespace. The first is in every configuration, so rivals always conflict.
    pub namespaces: u8,
    /// It has the same images under other UUIDs.
    pub is_rival: bool,
}

impl Configuration {
    pub fn disks(self) -> BTreeMap<Uuid, Disk> {
        let images = (0..NAMESPACES).filter(|image| (self.namespaces | 1) >> image & 1 == 1);
        let uuid = |image| Uuid::from_u64_pair(1 + u64::from(self.is_rival), image);
        images.map(|image| (uuid(image), Disk { identity: image, image })).collect()
    }

    pub fn papers(self) -> Papers {
        let (mut papers, mut subsystem) = (Papers::default(), Subsystem::default());
        for (uuid, disk) in self.disks() {
            let mut namespace = Namespace::default();
            (namespace.uuid, namespace.image) = (uuid, disk.image.to_string());
            subsystem.namespaces.insert(disk.image as u32 + 1, namespace);
        }
        papers.subsystems.insert(SUBSYSTEM.into(), subsystem);
        papers
    }
}

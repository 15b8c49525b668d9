//! Block devices.

mod driver;

use controller::io::{Extent, Kind};

use crate::blocks::{Blocks, Durability};
use crate::composite::Composite;
use crate::driver::Driver;
use crate::kernel::zeroing;
use crate::operation::{Job, Port};
use crate::store::{Medium, Store};
use crate::work::Work;

pub const DRIVER: Option<&dyn Driver> = Some(&driver::Devices);
pub type Own = Composite<Device>;

pub fn channel(store: &Store) -> Option<Own> {
    let Medium::Block { direct } = store.medium else { return None };
    Some(Composite(Device { direct, piece_bytes: store.drive.piece_bytes.unwrap_or(u32::MAX) }))
}

#[derive(Clone, Copy)]
pub struct Device {
    direct: bool,
    piece_bytes: u32,
}

impl Blocks for Device {
    #[inline(always)]
    fn durability(&self) -> Durability {
        if self.direct { Durability::Sync } else { Durability::Flush }
    }

    #[inline(always)]
    fn piece_bytes(&self, _kind: Kind) -> u32 {
        self.piece_bytes
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool {
        zeroing::clear(work, port, rest);
        true
    }

    fn deallocate(&self, _work: &mut Work, port: &mut impl Port, extent: Extent) {
        port.run(Job::Discard(extent));
    }
}

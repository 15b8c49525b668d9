//! Files: raw images with no header.

pub mod driver;
mod handle;
pub mod images;
mod room;
mod sniff;
mod tripwire;

use controller::io::Extent;

use crate::blocks::{Blocks, Durability};
use crate::composite::Composite;
use crate::driver::Driver;
use crate::kernel::zeroing;
use crate::operation::{Clear, Job, Op, Port};
use crate::store::{Medium, Store};
use crate::work::Work;

pub const DRIVER: Option<&dyn Driver> = Some(&driver::Files);
pub type Own = Composite<File>;

pub fn channel(store: &Store) -> Option<Own> {
    let Medium::File { direct } = store.medium else { return None };
    Some(Composite(File { direct }))
}

#[derive(Clone, Copy)]
pub struct File {
    direct: bool,
}

impl Blocks for File {
    #[inline(always)]
    fn durability(&self) -> Durability {
        if self.direct { Durability::Sync } else { Durability::Flush }
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool {
        zeroing::clear(work, port, rest);
        true
    }

    fn deallocate(&self, _work: &mut Work, port: &mut impl Port, extent: Extent) {
        port.submit(Op::Clear(Clear::PunchHole, extent));
    }

    fn copy(&self, port: &mut impl Port, from: Extent, to: u64) -> bool {
        port.run(Job::Copy { from, to });
        true
    }
}

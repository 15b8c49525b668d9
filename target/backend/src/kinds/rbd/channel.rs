//! Commands on an image. Whatever has ended is in the cluster, so nothing needs a flush.

use controller::io::{Extent, Kind};
use memory::Portion;

use crate::blocks::{Blocks, Durability};
use crate::channel::{Channel, Flushed, Step};
use crate::composite::Composite;
use crate::operation::{Clear, Op, Port};
use crate::store::Store;
use crate::work::{Phase, Work, usual_buffer};

/// librbd makes a request for each object of a range at once. A Write Zeroes is no larger than this.
const CLEAR_BYTES: u64 = 256 << 20;

pub fn channel(store: &Store) -> Option<Own> {
    store.library().map(|_| Own)
}

#[derive(Clone, Copy)]
pub struct Own;

/// Nothing is inlined, so that the path of the kernel's stores stays as short as it is.
impl Channel for Own {
    #[inline(always)]
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion> {
        usual_buffer(kind, length)
    }

    #[inline(never)]
    fn start(&self, work: &mut Work, port: impl Port) -> Step {
        if work.io.kind == Kind::Flush { Step::Done } else { Composite(Image).start(work, port) }
    }

    #[inline(never)]
    fn ended(&self, work: &mut Work, port: impl Port, result: i32, extra: u64) -> Step {
        if work.io.kind == Kind::DatasetManagement && result >= 0 {
            if work.phase == Phase::InTurn {
                work.chunk += 1;
                return Step::Continue;
            }
            work.chunk = 0;
        }
        Composite(Image).ended(work, port, result, extra)
    }

    fn is_durable(&self, _kind: Kind) -> bool {
        true
    }

    fn flush(&self, _port: impl Port) {
        unreachable!("it asks for no flush")
    }

    fn flushed(&self, _result: i32) -> Flushed {
        unreachable!("it asks for no flush")
    }
}

struct Image;

impl Blocks for Image {
    fn durability(&self) -> Durability {
        Durability::Device
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool {
        work.phase = Phase::Punch;
        port.submit(Op::Clear(Clear::PunchHole, rest));
        true
    }

    /// In steps, of which `chunk` are done. Until the last, the phase is `InTurn`.
    fn deallocate(&self, work: &mut Work, port: &mut impl Port, extent: Extent) {
        let done = u64::from(work.chunk) * CLEAR_BYTES;
        let (offset, left) = (extent.offset + done, extent.bytes - done);
        work.phase = if left > CLEAR_BYTES { Phase::InTurn } else { Phase::Start };
        port.submit(Op::Clear(Clear::PunchHole, Extent { offset, bytes: left.min(CLEAR_BYTES) }));
    }
}

//! Memory that one queue pair has to itself.

use std::io;
use std::sync::Arc;

use memory::{Memory, Span};
use rdma_sys::{ibv_access_flags, ibv_sge};

use crate::domain::Domain;
use crate::{Device, Region};

/// It gives out no reference, since a device or a peer may write at any time.
pub(crate) struct PairMemory(Region);

impl PairMemory {
    /// Without a domain of its own, no peer gets to write to it.
    pub fn new(
        device: &Arc<Device>,
        domain: Option<&Arc<Domain>>,
        bytes: u32,
        peer_writes: bool,
    ) -> io::Result<Self> {
        let mut access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE;
        if peer_writes && domain.is_some() {
            access |= ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        }
        let (memory, all) = (Memory::new(bytes as usize)?, Span { offset: 0, length: bytes });
        device.register_with(domain, &memory, all, access).map(Self)
    }

    pub fn region(&self) -> &Region {
        &self.0
    }

    #[inline]
    pub fn write(&mut self, offset: u32, from: &[u8]) -> ibv_sge {
        let span = Span { offset, length: from.len() as u32 };
        let to = self.0.memory().pointer(span);
        // SAFETY: in bounds, and no other holder of the mapping exists.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        self.0.sge(span)
    }

    #[inline]
    pub fn read(&self, offset: u32, to: &mut [u8]) {
        let from = self.0.memory().pointer(Span { offset, length: to.len() as u32 });
        // SAFETY: in bounds, any bytes are valid, and the borrow rules `write` out.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
    }
}

//! An RDMA device, its limits and events, and memory registered with it.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use memory::{Memory, Span};

use crate::choices::Traits;
use crate::context::Context;
use crate::domain::{Domain, Thread};
use crate::limits::DeviceLimits;
use crate::provider::{self, Provider, SOFT_ROCE_VENDOR};
use crate::traits::Trait;
use crate::{check, made, set_nonblocking, zeroed};

/// An open device and its main protection domain.
pub struct Device {
    pub(crate) context: Arc<Context>,
    name: String,
    limits: DeviceLimits,
    traits: Traits,
    /// The shared receive queue that showed that the device has them.
    trial: *mut ibv_srq,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// An asynchronous event. A queue pair is named by the number given when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    LastWqeReached(u64),
    QueuePairFailed(u64),
    /// The device, a completion queue or a shared receive queue is of no more use.
    Fatal,
    PortUp,
    PortDown,
    Other,
}

impl Device {
    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        Self::open_as(name, |_| None)
    }

    /// `wish` overrides what would be chosen for the device.
    pub fn open_as(name: &str, wish: impl Fn(Trait) -> Option<bool>) -> io::Result<Arc<Self>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices until it is freed, and a context outlives it.
        let context = unsafe {
            let list = made(ibv_get_device_list(&mut count))?.as_ptr();
            let devices = std::slice::from_raw_parts(list, count as usize);
            let found = devices.iter().find(|&&device| name_of(device) == name);
            let context = found.map(|&device| Context::open(device));
            ibv_free_device_list(list);
            Arc::new(context.ok_or(io::ErrorKind::NotFound)??)
        };
        let (name, (limits, traits)) = (name.into(), Default::default());
        let mut device = Self { context, name, limits, traits, trial: null_mut() };
        let (limits, provider) = device.query()?;
        device.limits = limits;
        device.traits = Traits::choose(&limits, provider, wish, |which| device.try_out(which));
        set_nonblocking(device.as_raw_fd())?;
        Ok(Arc::new(device))
    }

    fn try_out(&mut self, which: Trait) -> bool {
        match which {
            // qedr says that such a queue takes no entries to scatter, and yet it does.
            Trait::SharedReceiveQueues => {
                let attr = ibv_srq_attr { max_wr: 16, max_sge: 2, srq_limit: 0 };
                let mut init = ibv_srq_init_attr { srq_context: null_mut(), attr };
                // SAFETY: the domain is valid, and outlives the queue.
                self.trial = unsafe { ibv_create_srq(self.context.pd, &mut init) };
                !self.trial.is_null()
            }
            Trait::ThreadDomains => Thread::new(&self.context).is_some(),
            _ => true,
        }
    }

    fn query(&self) -> io::Result<(DeviceLimits, &'static Provider)> {
        // SAFETY: the attributes are plain numbers, and the context is open.
        let (attr, context, transport) = unsafe {
            let mut attr: ibv_device_attr = zeroed();
            check(ibv_query_device(self.context.as_ptr(), &mut attr))?;
            let context = &*self.context.as_ptr();
            (attr, context, (*context.device).transport_type)
        };
        let extensions = ibv_device_cap_flags::IBV_DEVICE_MEM_MGT_EXTENSIONS.0;
        let limits = DeviceLimits {
            iwarp: transport == ibv_transport_type::IBV_TRANSPORT_IWARP,
            soft_roce: attr.vendor_id == SOFT_ROCE_VENDOR,
            max_qp_wr: attr.max_qp_wr as u32,
            max_sge: attr.max_sge as u32,
            max_cqe: attr.max_cqe as u32,
            max_srq_wr: if attr.max_srq > 0 { attr.max_srq_wr as u32 } else { 0 },
            max_srq_sge: attr.max_srq_sge as u32,
            // 255 has a meaning of its own to the connection manager.
            max_reads: attr.max_qp_init_rd_atom.min(254) as u8,
            send_with_invalidate: attr.device_cap_flags & extensions != 0,
            completion_vectors: context.num_comp_vectors.max(1) as u32,
        };
        Ok((limits, provider::find(attr.vendor_id, attr.vendor_part_id)))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn limits(&self) -> DeviceLimits {
        self.limits
    }

    pub fn traits(&self) -> &Traits {
        &self.traits
    }

    /// The next event, if one is waiting. The descriptor is readable when one is.
    pub fn next_event(&self) -> Option<DeviceEvent> {
        use ibv_event_type::*;
        // SAFETY: zero is a valid event type. A queue pair cannot be destroyed between the event
        // and its acknowledgement, and it is read only for events that name one.
        unsafe {
            let mut event: ibv_async_event = zeroed();
            check(ibv_get_async_event(self.context.as_ptr(), &mut event)).ok()?;
            let number = || (*event.element.qp).qp_context as u64;
            // A newer kernel may send a type that the bindings lack, so read it as a number.
            let kind = (&raw const event.event_type).cast::<u32>().read();
            let is = |known: ibv_event_type| kind == known as u32;
            let ours = if is(IBV_EVENT_QP_LAST_WQE_REACHED) {
                DeviceEvent::LastWqeReached(number())
            } else if is(IBV_EVENT_QP_FATAL)
                || is(IBV_EVENT_QP_REQ_ERR)
                || is(IBV_EVENT_QP_ACCESS_ERR)
            {
                DeviceEvent::QueuePairFailed(number())
            } else if is(IBV_EVENT_DEVICE_FATAL) || is(IBV_EVENT_CQ_ERR) || is(IBV_EVENT_SRQ_ERR) {
                DeviceEvent::Fatal
            } else if is(IBV_EVENT_PORT_ACTIVE) {
                DeviceEvent::PortUp
            } else if is(IBV_EVENT_PORT_ERR) {
                DeviceEvent::PortDown
            } else {
                DeviceEvent::Other
            };
            ibv_ack_async_event(&mut event);
            Some(ours)
        }
    }

    /// Registers memory for this side's use only: no key to it opens anything to a peer.
    pub fn register(self: &Arc<Self>, memory: &Memory) -> io::Result<Region> {
        self.register_part(memory, whole(memory))
    }

    /// As [`register`](Self::register) does. Work on any other part fails.
    pub fn register_part(self: &Arc<Self>, memory: &Memory, part: Span) -> io::Result<Region> {
        self.register_with(None, memory, part, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)
    }

    /// Registers memory that a peer may read and write, as a host does.
    pub fn expose(self: &Arc<Self>, memory: &Memory) -> io::Result<Region> {
        let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE
            | ibv_access_flags::IBV_ACCESS_REMOTE_READ
            | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        self.register_with(None, memory, whole(memory), access)
    }

    /// In the main domain, if no other is given.
    pub(crate) fn register_with(
        self: &Arc<Self>,
        domain: Option<&Arc<Domain>>,
        memory: &Memory,
        part: Span,
        mut access: ibv_access_flags,
    ) -> io::Result<Region> {
        let (base, bytes) = (memory.pointer(part).cast(), part.length as usize);
        let pd = domain.map_or(self.context.pd, |domain| domain.pd.as_ptr());
        // Data is looked at only after its completion, whose write no earlier one may lag behind.
        if self.traits.has(Trait::RelaxedOrdering) {
            access |= ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING;
        }
        // SAFETY: the region keeps both the mapping and the domain alive.
        let mr = made(unsafe { ibv_reg_mr_iova2(pd, base, bytes, base as u64, access.0) })?;
        // SAFETY: just made.
        let (lkey, rkey) = unsafe { (mr.as_ref().lkey, mr.as_ref().rkey) };
        let (memory, _domain, _device) = (memory.clone(), domain.cloned(), self.clone());
        Ok(Region { mr, lkey, rkey, memory, _domain, _device })
    }
}

/// # Safety
/// `device` must be valid.
pub(crate) unsafe fn name_of(device: *mut ibv_device) -> String {
    // SAFETY: a valid device has a terminated name.
    unsafe { CStr::from_ptr(ibv_get_device_name(device)) }.to_string_lossy().into_owned()
}

impl AsRawFd for Device {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the context is open.
        unsafe { (*self.context.as_ptr()).async_fd }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.trial.is_null() {
            // SAFETY: no pair uses it.
            unsafe { ibv_destroy_srq(self.trial) };
        }
    }
}

fn whole(memory: &Memory) -> Span {
    Span { offset: 0, length: memory.bytes() as u32 }
}

/// Memory that a device can reach. Work that outlives it fails; it touches nothing.
pub struct Region {
    mr: NonNull<ibv_mr>,
    lkey: u32,
    rkey: u32,
    memory: Memory,
    _domain: Option<Arc<Domain>>,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn rkey(&self) -> u32 {
        self.rkey
    }

    #[inline]
    pub(crate) fn sge(&self, span: Span) -> ibv_sge {
        ibv_sge { addr: self.memory.pointer(span) as u64, length: span.length, lkey: self.lkey }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: registered, and not used again.
        unsafe { ibv_dereg_mr(self.mr.as_ptr()) };
    }
}

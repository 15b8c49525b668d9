//! Which small buffers are posted as receives, and where.

use controller::limits::IN_CAPSULE_BYTES;
use memory::Span;

use crate::path::admission::Admission;
use crate::path::index::QueueIndex;

/// A receive that a device has.
#[derive(Clone, Copy, Default)]
pub struct Posted {
    /// Its place in its device's order of posting, from 1.
    pub stamp: u64,
    pub device: u32,
    /// The queue whose own it is, on a device without shared receives.
    pub queue: Option<QueueIndex>,
}

/// For each small buffer; the stamp is zero unless it is posted.
pub struct Receives(Vec<Posted>);

impl Receives {
    pub fn new(small_buffers: u32) -> Self {
        Self(vec![Posted::default(); small_buffers as usize])
    }

    /// The pool has got the small buffers of this extent.
    pub fn cover(&mut self, extent: Span) {
        let end = (extent.offset + extent.length) / IN_CAPSULE_BYTES;
        self.0.resize(end as usize, Posted::default());
    }

    #[inline(always)]
    pub fn post(&mut self, buffer: u32, posted: Posted) {
        self.0[(buffer / IN_CAPSULE_BYTES) as usize] = posted;
    }

    /// Their stamps follow `last_stamp`.
    #[inline]
    pub fn post_shared(&mut self, buffers: &[u32], device: u32, last_stamp: u64) {
        let all = &mut self.0[..];
        for (&buffer, stamp) in buffers.iter().zip(last_stamp + 1..) {
            all[(buffer / IN_CAPSULE_BYTES) as usize] = Posted { stamp, device, queue: None };
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, buffer: u32) -> Posted {
        let entry = &mut self.0[(buffer / IN_CAPSULE_BYTES) as usize];
        Posted { stamp: std::mem::take(&mut entry.stamp), ..*entry }
    }

    pub fn posted(&self) -> impl Iterator<Item = &Posted> {
        self.0.iter().filter(|posted| posted.stamp != 0)
    }

    /// Gives the chosen receives back to the pool, and counts them.
    pub fn reclaim(&mut self, admission: &mut Admission, chosen: impl Fn(&Posted) -> bool) -> u32 {
        let mut count = 0;
        for (place, posted) in (0..).zip(&mut self.0) {
            if posted.stamp != 0 && chosen(posted) {
                *posted = Posted::default();
                admission.give_receive(place * IN_CAPSULE_BYTES);
                count += 1;
            }
        }
        count
    }
}

//! How much of the pool one user may hold, in eighths of a buffer.
//!
//! A flow may hold no more of a class than is still free, and a controller or a store three times
//! that. So a lone flow can use half of the pool, and no one thing that stalls can take all of it.

use memory::{CLASSES, Class, EIGHTHS, Portion};

/// Buffers held, of each class.
#[derive(Default)]
pub struct Held([u32; CLASSES]);

impl Held {
    #[inline(always)]
    pub fn add(&mut self, portion: Portion) {
        self.0[portion.class() as usize] += portion.eighths();
    }

    #[inline(always)]
    pub fn remove(&mut self, portion: Portion) {
        self.0[portion.class() as usize] -= portion.eighths();
    }

    #[inline(always)]
    pub fn of(&self, class: Class) -> u32 {
        self.0[class as usize]
    }
}

/// A flow's buffers, counted so as to show those that it keeps.
#[derive(Default)]
pub struct Turnover {
    /// Counts, which wrap.
    taken: [u32; CLASSES],
    returned: [u32; CLASSES],
    taken_at_sweep: [u32; CLASSES],
}

impl Turnover {
    #[inline(always)]
    pub fn of(&self, class: Class) -> u32 {
        self.taken[class as usize].wrapping_sub(self.returned[class as usize])
    }

    /// Those of each class that it has had since the last sweep, at the least.
    pub fn sweep(&mut self) -> [u32; CLASSES] {
        let before = std::mem::replace(&mut self.taken_at_sweep, self.taken);
        Class::ALL.map(|class| {
            let kept = before[class as usize].wrapping_sub(self.returned[class as usize]);
            if kept <= self.of(class) { kept } else { 0 }
        })
    }
}

/// All that one flow's buffers count against.
pub struct Shares<'a> {
    pub flow: &'a mut Turnover,
    pub controller: &'a mut Held,
    pub store: &'a mut Held,
}

impl Shares<'_> {
    /// Even the least portion needs a whole buffer `free`, so that it cannot starve larger ones.
    #[inline(always)]
    pub fn allow(&self, class: Class, free: u32) -> bool {
        let free = free * EIGHTHS;
        self.flow.of(class) < free
            && self.controller.of(class) < 3 * free
            && self.store.of(class) < 3 * free
    }

    #[inline(always)]
    pub fn add(self, portion: Portion) {
        let taken = &mut self.flow.taken[portion.class() as usize];
        *taken = taken.wrapping_add(portion.eighths());
        self.controller.add(portion);
        self.store.add(portion);
    }

    #[inline(always)]
    pub fn remove(self, portion: Portion) {
        let returned = &mut self.flow.returned[portion.class() as usize];
        *returned = returned.wrapping_add(portion.eighths());
        self.controller.remove(portion);
        self.store.remove(portion);
    }
}

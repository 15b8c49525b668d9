//! How much of the pool one user may hold.
//!
//! A flow may hold no more of a class than is still free, and a controller or a store three times
//! that. So a lone flow can use half of the pool, and no one thing that stalls can take all of it.

use memory::{CLASSES, Class};

/// Buffers held, of each class.
#[derive(Default)]
pub struct Held([u32; CLASSES]);

impl Held {
    #[inline(always)]
    pub fn add(&mut self, class: Class) {
        self.0[class as usize] += 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, class: Class) {
        self.0[class as usize] -= 1;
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
    #[inline(always)]
    pub fn allow(&self, class: Class, free: u32) -> bool {
        self.flow.of(class) < free
            && self.controller.of(class) < 3 * free
            && self.store.of(class) < 3 * free
    }

    #[inline(always)]
    pub fn add(self, class: Class) {
        self.flow.taken[class as usize] = self.flow.taken[class as usize].wrapping_add(1);
        self.controller.add(class);
        self.store.add(class);
    }

    #[inline(always)]
    pub fn remove(self, class: Class) {
        self.flow.returned[class as usize] = self.flow.returned[class as usize].wrapping_add(1);
        self.controller.remove(class);
        self.store.remove(class);
    }
}

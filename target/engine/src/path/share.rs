//! How much of the pool one user may hold.
//!
//! A flow may hold no more of a class than is still free, and a controller or a store three times
//! that. So a lone flow can use half of the pool, and nothing that stalls can take all of it.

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

/// All that one flow's buffers count against.
pub struct Shares<'a> {
    pub flow: &'a mut Held,
    pub controller: &'a mut Held,
    pub store: &'a mut Held,
}

impl Shares<'_> {
    /// Hosts that are slow with a store's buffers must not keep a newcomer from it, so a flow that
    /// has none needs only that `store_keeps_up`.
    #[inline(always)]
    pub fn allow(&self, class: Class, free: u32, store_keeps_up: impl FnOnce() -> bool) -> bool {
        self.flow.of(class) < free
            && self.controller.of(class) < 3 * free
            && (self.store.of(class) < 3 * free || self.flow.of(class) == 0 && store_keeps_up())
    }

    #[inline(always)]
    pub fn add(self, class: Class) {
        [self.flow, self.controller, self.store].into_iter().for_each(|held| held.add(class));
    }

    #[inline(always)]
    pub fn remove(self, class: Class) {
        [self.flow, self.controller, self.store].into_iter().for_each(|held| held.remove(class));
    }
}

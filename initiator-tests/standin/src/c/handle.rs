//! A C structure that the target holds, with the model's object behind it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use crate::nic::ledger::Life;

/// A C structure that this library only ever gives out as the start of a [`Handle`].
pub trait Backed: Sized + 'static {
    type Model: 'static;
}

#[repr(C)]
pub struct Handle<C: Backed> {
    c: UnsafeCell<C>,
    pub life: Life,
    pub model: C::Model,
}

impl<C: Backed> Handle<C> {
    pub fn new(c: C, life: Life, model: C::Model) -> Self {
        Self { c: c.into(), life, model }
    }

    pub fn give(c: C, life: Life, model: C::Model) -> *mut C {
        Self::give_named(life, |_| (c, model))
    }

    /// `make` gets the handle's address, by which the model names it in events.
    pub fn give_named(life: Life, make: impl FnOnce(usize) -> (C, C::Model)) -> *mut C {
        let place = Box::into_raw(Box::new(MaybeUninit::<Self>::uninit())).cast::<Self>();
        let (c, model) = make(place.expose_provenance());
        // SAFETY: the place was just allocated for this.
        unsafe { place.write(Self::new(c, life, model)) };
        place.cast()
    }

    /// # Safety
    /// This library must have given `pointer` out. It may have been destroyed since.
    #[inline]
    pub unsafe fn of(pointer: *mut C) -> &'static Self {
        // SAFETY: it starts a handle, and handles are never freed.
        let handle = unsafe { pointer.cast::<Self>().as_ref() };
        let handle = handle.unwrap_or_else(|| fail!("a call was given a null object"));
        handle.life.check();
        handle
    }

    /// # Safety
    /// As [`of`](Self::of), or null.
    pub unsafe fn of_optional(pointer: *mut C) -> Option<&'static Self> {
        // SAFETY: the caller's promise.
        (!pointer.is_null()).then(|| unsafe { Self::of(pointer) })
    }

    /// # Safety
    /// As [`of`](Self::of).
    pub unsafe fn destroy(pointer: *mut C) -> &'static C::Model {
        // SAFETY: the caller's promise.
        let handle = unsafe { Self::of(pointer) };
        handle.life.end();
        &handle.model
    }
}

pub fn named<C>(name: usize) -> *mut C {
    std::ptr::with_exposed_provenance_mut(name)
}

//! Reads and writes that end on a thread of librbd.

use std::io;
use std::ptr::null_mut;

use memory::{Memory, Span};

use crate::image::Image;
use crate::library::{Raw, check, functions};

/// What is done at an offset of an image.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Transfer {
    Read(Span),
    Write(Span),
    /// Zeroes exactly so many bytes, and frees what it can of them.
    Zero(u32),
}

impl Transfer {
    /// Lends the span to librbd as to a device, until `ended` is called, here or on a thread of
    /// librbd. That gets the bytes read, which are fewer at the end of the image, or else zero. It
    /// must not block for long, call Ceph, or drop anything of this crate.
    pub fn start(
        self,
        image: &Image,
        offset: u64,
        memory: &Memory,
        ended: impl FnOnce(io::Result<u64>) + Send + 'static,
    ) {
        let (start, bytes) = match self {
            Self::Read(span) | Self::Write(span) => (memory.pointer(span), span.length as usize),
            Self::Zero(bytes) => (null_mut(), bytes as usize),
        };
        let (ceph, raw) = (functions(), image.raw);
        // SAFETY: the span lies in the mapping, which the completion keeps. librbd copies what it
        // writes, or else completes only once its last reference to the bytes has gone.
        let begin = |completion| unsafe {
            match self {
                Self::Read(_) => (ceph.rbd_aio_read)(raw, offset, bytes, start, completion),
                Self::Write(_) => (ceph.rbd_aio_write)(raw, offset, bytes, start, completion),
                Self::Zero(_) => (ceph.rbd_aio_write_zeroes)(raw, offset, bytes, completion, 0, 0),
            }
        };
        let mapping = memory.clone();
        with_completion(begin, move |result| {
            drop(mapping);
            ended(result);
        });
    }
}

/// `begin` gets a completion, which it has handed to librbd unless it fails.
fn with_completion<F: FnOnce(io::Result<u64>) + Send>(begin: impl FnOnce(Raw) -> i32, ended: F) {
    let (ceph, ended, mut completion) = (functions(), Box::into_raw(Box::new(ended)), null_mut());
    // SAFETY: the box goes to the callback, unless a call fails, and then there is no callback.
    unsafe {
        let made = (ceph.rbd_aio_create_completion)(ended.cast(), on_end::<F>, &mut completion);
        let result = if made < 0 { made } else { begin(completion) };
        if result < 0 {
            if made >= 0 {
                (ceph.rbd_aio_release)(completion);
            }
            Box::from_raw(ended)(check(result));
        }
    }
}

extern "C" fn on_end<F: FnOnce(io::Result<u64>)>(completion: Raw, ended: Raw) {
    let ceph = functions();
    // SAFETY: this runs once, with the completion and the box that `with_completion` made.
    let (result, ended) = unsafe {
        let result = (ceph.rbd_aio_get_return_value)(completion);
        (ceph.rbd_aio_release)(completion);
        (result, Box::from_raw(ended.cast::<F>()))
    };
    ended(check(result));
}

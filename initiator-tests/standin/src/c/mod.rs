//! The functions of libibverbs and librdmacm that a target calls, and its memory. All `unsafe` is
//! here.
//!
//! Each function trusts its caller as the real one does: a pointer is one that the library gave
//! out, or leads to what the function's manual page says.
#![allow(unsafe_code)]

mod device;
mod domains;
mod handle;
mod manager;
pub mod memory;
mod queues;
mod sysfs;
mod traffic;

/// For calls that return null and set `errno`.
fn refuse<T>(error: i32) -> *mut T {
    set_errno(error);
    std::ptr::null_mut()
}

/// Returns -1.
fn set_errno(error: i32) -> i32 {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// A C structure with these fields, and the rest zero.
macro_rules! c_struct {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        // SAFETY: the libraries' structures hold only numbers and pointers.
        let zeroed: $name = unsafe { std::mem::zeroed() };
        $name { $($field $(: $value)?,)* ..zeroed }
    }};
}
use c_struct;

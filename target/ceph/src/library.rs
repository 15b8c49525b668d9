//! The functions of librados and librbd, and their conventions.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::sync::OnceLock;

use libloading::Library;

/// Any of the libraries' opaque handles.
pub(crate) type Raw = *mut c_void;
pub(crate) type Text = *const c_char;
pub(crate) type OwnedText = *mut c_char;

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RawWatcher {
    pub address: OwnedText,
    pub id: i64,
    pub cookie: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RawOption {
    pub name: OwnedText,
    pub value: OwnedText,
    pub source: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RawSnapshot {
    pub id: u64,
    pub bytes: u64,
    pub name: Text,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RawTrashed {
    pub id: OwnedText,
    pub name: OwnedText,
    pub source: c_int,
    pub times: [libc::time_t; 2],
}

/// For a call that tells of its progress.
pub(crate) extern "C" fn go_on(_: u64, _: u64, _: Raw) -> c_int {
    0
}

macro_rules! functions {
    ($($file:literal { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        pub(crate) struct Functions {
            $($(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                $(
                    // SAFETY: Ceph's initialisers ask nothing of the process.
                    let library = unsafe { Library::new($file) }?;
                    // SAFETY: each type is the one in Ceph's header, which the file's version fixes.
                    $(let $name = *unsafe { library.get(stringify!($name).as_bytes()) }?;)*
                    // Its threads and these pointers last as long as the process.
                    std::mem::forget(library);
                )*
                Ok(Self { $($($name,)*)* })
            }
        }
    };
}

functions! {
    "librados.so.2" {
        fn rados_create2(*mut Raw, Text, Text, u64) -> c_int;
        fn rados_conf_read_file(Raw, Text) -> c_int;
        fn rados_conf_set(Raw, Text, Text) -> c_int;
        fn rados_connect(Raw) -> c_int;
        fn rados_shutdown(Raw);
        fn rados_getaddrs(Raw, *mut OwnedText) -> c_int;
        fn rados_cluster_fsid(Raw, OwnedText, usize) -> c_int;
        fn rados_blocklist_add(Raw, Text, u32) -> c_int;
        fn rados_wait_for_latest_osdmap(Raw) -> c_int;
        fn rados_mon_command(Raw, *const Text, usize, Text, usize, *mut OwnedText, *mut usize, *mut OwnedText, *mut usize) -> c_int;
        fn rados_buffer_free(OwnedText);
        fn rados_pool_lookup(Raw, Text) -> i64;
        fn rados_ioctx_create(Raw, Text, *mut Raw) -> c_int;
        fn rados_ioctx_destroy(Raw);
        fn rados_ioctx_get_id(Raw) -> i64;
        fn rados_set_pool_full_try(Raw);
        fn rados_create_read_op() -> Raw;
        fn rados_release_read_op(Raw);
        fn rados_read_op_omap_get_vals2(Raw, Text, Text, u64, *mut Raw, *mut u8, *mut c_int);
        fn rados_read_op_operate(Raw, Raw, Text, c_int) -> c_int;
        fn rados_omap_get_next2(Raw, *mut OwnedText, *mut OwnedText, *mut usize, *mut usize) -> c_int;
        fn rados_omap_get_end(Raw);
        fn rados_create_write_op() -> Raw;
        fn rados_release_write_op(Raw);
        fn rados_write_op_create(Raw, c_int, Text);
        fn rados_write_op_omap_cmp2(Raw, Text, u8, Text, usize, usize, *mut c_int);
        fn rados_write_op_omap_set2(Raw, *const Text, *const Text, *const usize, *const usize, usize);
        fn rados_write_op_omap_rm_keys2(Raw, *const Text, *const usize, usize);
        fn rados_write_op_operate(Raw, Raw, Text, *mut libc::time_t, c_int) -> c_int;
        fn rados_watch3(Raw, Text, *mut u64, extern "C" fn(Raw, u64, u64, u64, Raw, usize), extern "C" fn(Raw, u64, c_int), u32, Raw) -> c_int;
        fn rados_watch_check(Raw, u64) -> c_int;
        fn rados_unwatch2(Raw, u64) -> c_int;
        fn rados_watch_flush(Raw) -> c_int;
        fn rados_notify2(Raw, Text, Text, c_int, u64, *mut OwnedText, *mut usize) -> c_int;
        fn rados_notify_ack(Raw, Text, u64, u64, Text, c_int) -> c_int;
        fn rados_aio_notify(Raw, Text, Raw, Text, c_int, u64, *mut OwnedText, *mut usize) -> c_int;
        fn rados_aio_create_completion2(Raw, Option<extern "C" fn(Raw, Raw)>, *mut Raw) -> c_int;
        fn rados_aio_is_complete(Raw) -> c_int;
        fn rados_aio_release(Raw);
    }
    "librbd.so.1" {
        fn rbd_open(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_open_read_only(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_close(Raw) -> c_int;
        fn rbd_image_options_create(*mut Raw);
        fn rbd_image_options_destroy(Raw);
        fn rbd_image_options_set_uint64(Raw, c_int, u64) -> c_int;
        fn rbd_create4(Raw, Text, u64, Raw) -> c_int;
        fn rbd_get_size(Raw, *mut u64) -> c_int;
        fn rbd_resize2(Raw, u64, bool, extern "C" fn(u64, u64, Raw) -> c_int, Raw) -> c_int;
        fn rbd_update_watch(Raw, *mut u64, extern "C" fn(Raw), Raw) -> c_int;
        fn rbd_get_id(Raw, OwnedText, usize) -> c_int;
        fn rbd_get_features(Raw, *mut u64) -> c_int;
        fn rbd_config_image_list(Raw, *mut RawOption, *mut c_int) -> c_int;
        fn rbd_config_image_list_cleanup(*mut RawOption, c_int);
        fn rbd_read(Raw, u64, usize, *mut u8) -> isize;
        fn rbd_write(Raw, u64, usize, *const u8) -> isize;
        fn rbd_write_zeroes(Raw, u64, usize, c_int, c_int) -> isize;
        fn rbd_aio_create_completion(Raw, extern "C" fn(Raw, Raw), *mut Raw) -> c_int;
        fn rbd_aio_get_return_value(Raw) -> isize;
        fn rbd_aio_release(Raw);
        fn rbd_aio_read(Raw, u64, usize, *mut u8, Raw) -> c_int;
        fn rbd_aio_write(Raw, u64, usize, *const u8, Raw) -> c_int;
        fn rbd_aio_write_zeroes(Raw, u64, usize, Raw, c_int, c_int) -> c_int;
        fn rbd_open_by_id(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_get_flags(Raw, *mut u64) -> c_int;
        fn rbd_get_overlap(Raw, *mut u64) -> c_int;
        fn rbd_diff_iterate2(Raw, Text, u64, u64, u8, u8, extern "C" fn(u64, usize, c_int, Raw) -> c_int, Raw) -> c_int;
        fn rbd_snap_create2(Raw, Text, u32, extern "C" fn(u64, u64, Raw) -> c_int, Raw) -> c_int;
        fn rbd_snap_list(Raw, *mut RawSnapshot, *mut c_int) -> c_int;
        fn rbd_snap_list_end(*mut RawSnapshot);
        fn rbd_snap_get_trash_namespace(Raw, u64, OwnedText, usize) -> c_int;
        fn rbd_snap_remove_by_id(Raw, u64) -> c_int;
        fn rbd_clone3(Raw, Text, Text, Raw, Text, Raw) -> c_int;
        fn rbd_flatten(Raw) -> c_int;
        fn rbd_remove(Raw, Text) -> c_int;
        fn rbd_trash_move(Raw, Text, u64) -> c_int;
        fn rbd_trash_list(Raw, *mut RawTrashed, *mut usize) -> c_int;
        fn rbd_trash_list_cleanup(*mut RawTrashed, usize);
        fn rbd_trash_remove(Raw, Text, bool) -> c_int;
        fn rbd_lock_acquire(Raw, c_int) -> c_int;
        fn rbd_lock_release(Raw) -> c_int;
        fn rbd_lock_break(Raw, c_int, Text) -> c_int;
        fn rbd_lock_get_owners(Raw, *mut c_int, *mut OwnedText, *mut usize) -> c_int;
        fn rbd_lock_get_owners_cleanup(*mut OwnedText, usize);
        fn rbd_is_exclusive_lock_owner(Raw, *mut c_int) -> c_int;
        fn rbd_watchers_list(Raw, *mut RawWatcher, *mut usize) -> c_int;
        fn rbd_watchers_list_cleanup(*mut RawWatcher, usize);
    }
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// Loads both libraries. A failure is not remembered, so installing them needs no restart.
pub fn load() -> io::Result<()> {
    if FUNCTIONS.get().is_none() {
        let loaded = Functions::load().map_err(|error| {
            let cause = format!("cannot load Ceph's libraries: {error}");
            io::Error::new(io::ErrorKind::Unsupported, cause)
        })?;
        FUNCTIONS.get_or_init(|| loaded);
    }
    Ok(())
}

/// Ends the process if the libraries were loaded, and otherwise returns. `exit` would destroy their
/// statics under their own threads. Nothing is flushed.
pub fn exit_if_loaded(status: u8) {
    if FUNCTIONS.get().is_some() {
        // SAFETY: it has no condition.
        unsafe { libc::_exit(status.into()) }
    }
}

/// Whether this is the error of [`load`], whose cure is to install librbd1.
pub fn is_library_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported && error.raw_os_error().is_none()
}

pub(crate) fn functions() -> &'static Functions {
    FUNCTIONS.get().expect("every handle comes from a client, which loaded the libraries")
}

/// A result is a count, or a negative errno.
pub(crate) fn check(result: impl TryInto<i64>) -> io::Result<u64> {
    let result = result.try_into().unwrap_or(i64::MAX);
    u64::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

pub(crate) fn c_text(text: impl Into<Vec<u8>>) -> io::Result<CString> {
    CString::new(text).map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))
}

/// Copies a string.
///
/// # Safety
/// `text` ends in a zero byte.
pub(crate) unsafe fn text_at(text: Text) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Copies bytes.
///
/// # Safety
/// `start` is null, or has `length` bytes.
pub(crate) unsafe fn bytes_at(start: Text, length: usize) -> Vec<u8> {
    if start.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast(), length) }.to_vec()
}

/// The string that a call left in a buffer.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

//! librados's handle of a pool, which watches and images keep alive.

use std::io;
use std::ptr::null_mut;

use crate::client::Client;
use crate::library::{Raw, c_text, check, functions};

pub(crate) struct Context {
    pub raw: Raw,
    pub id: u64,
    pub client: Client,
}

// SAFETY: threads may share a context whose settings do not change, and ours are set in `open`.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn open(client: &Client, pool: &str) -> io::Result<Self> {
        let (ceph, name, mut raw) = (functions(), c_text(pool)?, null_mut());
        // SAFETY: the connection is live, and on success so is the context.
        let id = unsafe {
            check((ceph.rados_ioctx_create)(client.connection.0, name.as_ptr(), &mut raw))?;
            (ceph.rados_set_pool_full_try)(raw);
            (ceph.rados_ioctx_get_id)(raw)
        };
        Ok(Self { raw, id: id as u64, client: client.clone() })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever uses the context holds it, so nothing does.
        unsafe { (functions().rados_ioctx_destroy)(self.raw) }
    }
}

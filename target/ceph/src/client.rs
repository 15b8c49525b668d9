//! A connection to a cluster.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use crate::library::{Raw, bytes_at, c_text, check, functions, load, text_at, text_in};

/// Longer than any process could be frozen and still matter. Ceph's default is an hour.
const BLOCKLIST_SECONDS: u32 = 365 * 24 * 60 * 60;

pub(crate) struct Connection(pub Raw);

// SAFETY: librados locks inside each call.
unsafe impl Send for Connection {}
// SAFETY: as above.
unsafe impl Sync for Connection {}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: each pool holds the connection, so none is left.
        unsafe { (functions().rados_shutdown)(self.0) }
    }
}

/// One RADOS client. Its clones and its pools share the connection, which ends with the last.
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Arc<Connection>,
    address: String,
    fsid: String,
}

impl Client {
    /// `user` has no `client.` before it. `options` override the file, and the monitors' settings.
    pub fn connect(config: &Path, user: &str, options: &[(&str, &str)]) -> io::Result<Self> {
        load()?;
        let ceph = functions();
        let (name, config) =
            (c_text(format!("client.{user}"))?, c_text(config.as_os_str().as_bytes())?);
        let mut raw = null_mut();
        // SAFETY: both strings outlive the call.
        check(unsafe { (ceph.rados_create2)(&mut raw, c"ceph".as_ptr(), name.as_ptr(), 0) })?;
        let connection = Arc::new(Connection(raw));
        // Set first, so that they govern what reading the file logs. They outrank it either way.
        for (option, value) in options {
            let (option, value) = (c_text(*option)?, c_text(*value)?);
            // SAFETY: the handle is live, and the strings outlive the call.
            check(unsafe { (ceph.rados_conf_set)(raw, option.as_ptr(), value.as_ptr()) })?;
        }
        // SAFETY: as above.
        check(unsafe { (ceph.rados_conf_read_file)(raw, config.as_ptr()) })?;
        // SAFETY: the handle is live.
        check(unsafe { (ceph.rados_connect)(raw) })?;

        let (mut fsid, mut addresses) = ([0u8; 64], null_mut());
        // SAFETY: the length is the buffer's.
        check(unsafe { (ceph.rados_cluster_fsid)(raw, fsid.as_mut_ptr().cast(), fsid.len()) })?;
        // SAFETY: on success the call leaves a string, which is ours to free.
        let addresses = unsafe {
            check((ceph.rados_getaddrs)(raw, &mut addresses))?;
            let text = text_at(addresses);
            (ceph.rados_buffer_free)(addresses);
            text
        };
        Ok(Self { connection, address: plain_address(&addresses).into(), fsid: text_in(&fsid) })
    }

    /// `ip:0/nonce`, as blocklists and the owners of locks spell it.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn fsid(&self) -> &str {
        &self.fsid
    }

    /// Has the OSDs refuse the client at `address` for a year.
    pub fn blocklist(&self, address: &str) -> io::Result<()> {
        // Without a nonce, or with a zero one, Ceph would refuse every client of that machine.
        let nonce = address.rsplit_once('/').and_then(|(_, nonce)| nonce.parse::<u64>().ok());
        if nonce.unwrap_or(0) == 0 || address.contains(['"', '\\']) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let (raw, address) = (self.connection.0, c_text(address)?);
        // SAFETY: the handle is live, and the string outlives the call.
        check(unsafe {
            (functions().rados_blocklist_add)(raw, address.as_ptr(), BLOCKLIST_SECONDS)
        })
        .map(drop)
    }

    /// An OSD handles no later request of this client before it too has that map.
    pub fn wait_for_latest_map(&self) -> io::Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { (functions().rados_wait_for_latest_osdmap)(self.connection.0) }).map(drop)
    }

    /// The ID of the pool that now has this name. Only an unknown name is asked of a monitor.
    pub fn pool_id(&self, name: &str) -> io::Result<u64> {
        let name = c_text(name)?;
        // SAFETY: the handle is live, and the string outlives the call.
        check(unsafe { (functions().rados_pool_lookup)(self.connection.0, name.as_ptr()) })
    }

    /// Has a monitor run a command whose answer is JSON.
    pub(crate) fn ask_monitor(&self, command: &serde_json::Value) -> io::Result<serde_json::Value> {
        let (ceph, command) = (functions(), c_text(command.to_string())?);
        let (mut output, mut length) = (null_mut(), 0);
        // SAFETY: there is one command and no input. The output is null, or ours to free.
        let (result, answer) = unsafe {
            let result = (ceph.rados_mon_command)(
                self.connection.0,
                &command.as_ptr(),
                1,
                null(),
                0,
                &mut output,
                &mut length,
                null_mut(),
                null_mut(),
            );
            let answer = bytes_at(output, length);
            (ceph.rados_buffer_free)(output);
            (result, answer)
        };
        check(result)?;
        Ok(serde_json::from_slice(&answer)?)
    }
}

/// The first of a list such as `[v2:ip:0/nonce,v1:ip:0/nonce]`, without its protocol.
fn plain_address(addresses: &str) -> &str {
    let first = addresses.split(',').next().unwrap_or_default().trim_end_matches(']');
    let prefixes = ["[v1:", "[v2:", "[any:", "v1:", "v2:", "any:"];
    prefixes.iter().find_map(|prefix| first.strip_prefix(prefix)).unwrap_or(first)
}

#[cfg(test)]
mod tests {
    use super::plain_address;

    #[test]
    fn an_address_is_spelt_as_a_blocklist_does() {
        assert_eq!(plain_address("192.0.2.1:0/77"), "192.0.2.1:0/77");
        assert_eq!(plain_address("[v2:192.0.2.1:0/77,v1:192.0.2.1:0/77]"), "192.0.2.1:0/77");
        assert_eq!(plain_address("v1:[2001:db8::1]:0/77"), "[2001:db8::1]:0/77");
        assert_eq!(plain_address("[2001:db8::1]:0/77"), "[2001:db8::1]:0/77");
    }
}

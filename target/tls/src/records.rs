//! The records that the kernel does not deal with itself: alerts, and updates of keys.

use std::io;
use std::os::fd::BorrowedFd;

use crate::derive::{Bytes, Suite};
use crate::kernel::{self, Direction};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const CLOSE_NOTIFY: u8 = 0;
const WARNING: u8 = 1;
const KEY_UPDATE: u8 = 24;
const NONCE_BYTES: usize = 12;

/// The traffic secrets of a socket that the kernel encrypts.
pub struct Records {
    suite: Suite,
    host_secret: Bytes,
    own_secret: Bytes,
}

impl Records {
    pub(crate) fn begin(
        socket: BorrowedFd,
        suite: Suite,
        (host_secret, own_secret): (Bytes, Bytes),
    ) -> io::Result<Self> {
        kernel::attach(socket)?;
        install(socket, Direction::Send, suite, &own_secret)?;
        install(socket, Direction::Receive, suite, &host_secret)?;
        kernel::expect_no_padding(socket)?;
        Ok(Self { suite, host_secret, own_secret })
    }

    /// For a receive that has failed with EIO, as it does before a record that is no data. Returns
    /// whether the host goes on. The error is for the operator.
    pub fn take(&mut self, socket: BorrowedFd) -> Result<bool, &'static str> {
        let mut body = [0; 8];
        let (kind, count) =
            kernel::receive_record(socket, &mut body).or(Err("a TLS record cannot be read"))?;
        match (kind, &body[..count]) {
            (ALERT, [_, CLOSE_NOTIFY]) => Ok(false),
            (ALERT, _) => Err("the host ended TLS with an alert; see its log"),
            (HANDSHAKE, &[KEY_UPDATE, 0, 0, 1, wants_ours @ (0 | 1)]) => {
                let updated = self.update(socket, wants_ours == 1);
                updated
                    .map(|()| true)
                    .or(Err("the host updated its TLS key, which needs Linux 6.14 here"))
            }
            _ => Err("the host sent a TLS message out of turn"),
        }
    }

    pub fn close(&self, socket: BorrowedFd) {
        // It fails only if the host has gone or stopped reading.
        let _ = kernel::send_record(socket, ALERT, &[WARNING, CLOSE_NOTIFY]);
    }

    fn update(&mut self, socket: BorrowedFd, wants_ours: bool) -> io::Result<()> {
        let suite = self.suite;
        let next = |secret: &mut Bytes, direction| {
            *secret = suite.expand_label(secret, "traffic upd", suite.hash_bytes());
            install(socket, direction, suite, secret)
        };
        next(&mut self.host_secret, Direction::Receive)?;
        // If the socket is full, our key stays, and the host goes on reading with that.
        if wants_ours && kernel::send_record(socket, HANDSHAKE, &[KEY_UPDATE, 0, 0, 1, 0]).is_ok() {
            next(&mut self.own_secret, Direction::Send)?;
        }
        Ok(())
    }
}

fn install(
    socket: BorrowedFd,
    direction: Direction,
    suite: Suite,
    secret: &[u8],
) -> io::Result<()> {
    let key = suite.expand_label(secret, "key", if suite == Suite::Sha256 { 16 } else { 32 });
    kernel::set_key(socket, direction, &key, &suite.expand_label(secret, "iv", NONCE_BYTES))
}

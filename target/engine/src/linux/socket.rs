//! Picks the io_uring operation for each receive and send of a TCP connection.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use io_uring::opcode;
use io_uring::squeue::Entry;
use io_uring::types::Fd;
use memory::Memory;
use rustix::net::{SendFlags, Shutdown, sockopt};

use crate::limits::FULL_SEND_BYTES;
use crate::ring::{MAX_SEND_PARTS, Place, Tls};

const RECEIVE_POLL_FIRST: u16 = 1;
const SEND_ZC_REPORT_USAGE: u16 = 1 << 3;
const NOTIF_USAGE_ZC_COPIED: i32 = 1 << 31;
/// Once the kernel has copied this many loans in a row, as it does on loopback, a loan only adds
/// work. The socket then copies for itself, and lends again after a while in case that changes.
const COPIES_TO_GIVE_UP: u32 = 8;
const COPIES_TO_RETRY: u32 = 1024;

/// Boxed, since the entries that it makes point into it.
pub struct Socket {
    fd: OwnedFd,
    staging: Memory,
    pool: Memory,
    /// The part of the pool that is the ring's registered buffer.
    fixed_bytes: u32,
    /// The loans in a row that the kernel has copied.
    copied_loans: u32,
    /// The payloads to copy here before the next loan.
    own_copies: u32,
    header: libc::msghdr,
    parts: [libc::iovec; MAX_SEND_PARTS],
    /// The room that the last receive had, and whether it filled that.
    room_bytes: u32,
    filled: bool,
    receiving: bool,
    sending: bool,
    loans: u32,
    tls: Option<Box<dyn Tls>>,
}

impl Socket {
    pub fn new(fd: OwnedFd, staging: &Memory, pool: &Memory, fixed_bytes: u32) -> Box<Self> {
        // SAFETY: both structures hold only numbers and pointers.
        let (header, parts) = unsafe { std::mem::zeroed() };
        Box::new(Self {
            fd,
            staging: staging.clone(),
            pool: pool.clone(),
            fixed_bytes,
            copied_loans: 0,
            own_copies: 0,
            header,
            parts,
            room_bytes: 0,
            filled: false,
            receiving: false,
            sending: false,
            loans: 0,
            tls: None,
        })
    }

    pub fn set_tls(&mut self, tls: Box<dyn Tls>) {
        // The kernel encrypts into its own pages, and refuses a loan.
        (self.tls, self.fixed_bytes) = (Some(tls), 0);
    }

    pub fn take_record(&mut self) -> Option<Result<bool, &'static str>> {
        Some(self.tls.as_mut()?.take_record(self.fd.as_fd()))
    }

    pub fn is_busy(&self) -> bool {
        self.receiving || self.sending
    }

    fn resolve(&self, place: Place) -> (*mut u8, u32) {
        match place {
            Place::Pool(span) | Place::Lent(span, _) => (self.pool.pointer(span), span.length),
            Place::Staging(span) => (self.staging.pointer(span), span.length),
        }
    }

    pub fn receive(&mut self, to: Place, whole: bool) -> Entry {
        assert!(!std::mem::replace(&mut self.receiving, true));
        let (fd, (start, length)) = (Fd(self.fd.as_raw_fd()), self.resolve(to));
        self.room_bytes = length;
        match to {
            Place::Pool(span) if span.offset < self.fixed_bytes => {
                opcode::ReadFixed::new(fd, start, length, 0).build()
            }
            _ if whole => opcode::Recv::new(fd, start, length).flags(libc::MSG_WAITALL).build(),
            _ if self.filled => opcode::Recv::new(fd, start, length).build(),
            _ => opcode::Recv::new(fd, start, length).ioprio(RECEIVE_POLL_FIRST).build(),
        }
    }

    pub fn received(&mut self, result: i32) {
        (self.receiving, self.filled) = (false, result == self.room_bytes as i32);
    }

    /// Sends a loan or a payload that fills a send alone, or else all that comes before the next.
    pub fn send(&mut self, parts: &[Place]) -> Entry {
        assert!(!std::mem::replace(&mut self.sending, true));
        let goes_alone = |part: &Place| match part {
            // Unregistered pages would count against the same limit that kept the pool unregistered.
            Place::Lent(span, _) if span.offset < self.fixed_bytes => {
                let joins = self.own_copies > 0 && span.length < FULL_SEND_BYTES;
                self.own_copies -= u32::from(joins);
                !joins
            }
            _ => false,
        };
        let (fd, count) = (Fd(self.fd.as_raw_fd()), parts.iter().position(goes_alone));
        let count = count.unwrap_or(parts.len());
        let flags = libc::MSG_NOSIGNAL | if count < parts.len() { libc::MSG_MORE } else { 0 };
        if count == 0 {
            let (start, length) = self.resolve(parts[0]);
            if self.own_copies > 0 {
                self.own_copies -= 1;
                // It cannot say MSG_NOSIGNAL, but a Rust program ignores SIGPIPE.
                return opcode::WriteFixed::new(fd, start, length, 0).build();
            }
            // Loans that share a packet return together, which on a busy link is never.
            let send = opcode::SendZc::new(fd, start, length).flags(flags | libc::MSG_EOR);
            return send.buf_index(Some(0)).zc_flags(SEND_ZC_REPORT_USAGE).build();
        }
        for (index, &part) in parts[..count].iter().enumerate() {
            let (start, length) = self.resolve(part);
            self.parts[index] = libc::iovec { iov_base: start.cast(), iov_len: length as usize };
        }
        (self.header.msg_iov, self.header.msg_iovlen) = (self.parts.as_mut_ptr(), count as _);
        opcode::SendMsg::new(fd, &self.header).flags(flags as u32).build()
    }

    pub fn sent(&mut self, kept: bool) {
        (self.sending, self.loans) = (false, self.loans + u32::from(kept));
    }

    pub fn returned(&mut self, usage: i32) {
        self.loans -= 1;
        let copied = usage & NOTIF_USAGE_ZC_COPIED != 0;
        self.copied_loans = if copied { self.copied_loans.saturating_add(1) } else { 0 };
        self.own_copies = if self.copied_loans >= COPIES_TO_GIVE_UP { COPIES_TO_RETRY } else { 0 };
    }

    /// Ends a send, but not a receive: with that side shut, the host's next bytes would get a reset.
    pub fn shut_down(&self, farewell: &[u8]) {
        // Either fails only if the peer has gone or stopped reading.
        let _ = rustix::net::send(&self.fd, farewell, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        self.tls.iter().for_each(|tls| tls.close(self.fd.as_fd()));
        let _ = rustix::net::shutdown(&self.fd, Shutdown::Write);
    }

    pub fn into_descriptor(self) -> OwnedFd {
        if self.loans > 0 {
            // A reset, since an orderly close would keep the loans for as long as the peer stalls.
            let _ = sockopt::set_socket_linger(&self.fd, Some(Duration::ZERO));
        }
        self.fd
    }
}

//! The kernel's TLS, as in linux/tls.h. Nothing here blocks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use zeroize::Zeroizing;

const SOL_TLS: c_int = 282;
const EXPECT_NO_PADDING: c_int = 4;
const SET_RECORD_TYPE: c_int = 1;
const TLS_1_3: u16 = 0x0304;
const AES_128_GCM: u16 = 51;
const AES_256_GCM: u16 = 52;

#[derive(Clone, Copy)]
pub enum Direction {
    Send = 1,
    Receive = 2,
}

/// A control message with a record's type.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    kind: u8,
}

/// Fails if the kernel has no TLS. A process that may load modules loads it so.
pub fn check_module() -> io::Result<()> {
    // SAFETY: it takes no pointer.
    let socket = unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) };
    checked(socket as isize)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let socket = unsafe { TcpListener::from_raw_fd(socket) };
    match attach(socket.as_fd()) {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
        other => other,
    }
}

pub fn attach(socket: BorrowedFd) -> io::Result<()> {
    set_option(socket, libc::SOL_TCP, libc::TCP_ULP, b"tls")
}

/// Records are counted from 0 again.
pub fn set_key(
    socket: BorrowedFd,
    direction: Direction,
    key: &[u8],
    nonce: &[u8],
) -> io::Result<()> {
    let (cipher, (salt, iv)) =
        (if key.len() == 16 { AES_128_GCM } else { AES_256_GCM }, nonce.split_at(4));
    let parts = [&TLS_1_3.to_ne_bytes(), &cipher.to_ne_bytes(), iv, key, salt, &[0; 8]];
    set_option(socket, SOL_TLS, direction as c_int, &Zeroizing::new(parts.concat()))
}

/// The kernel then decrypts straight into our buffers, and a second time if there is padding.
pub fn expect_no_padding(socket: BorrowedFd) -> io::Result<()> {
    set_option(socket, SOL_TLS, EXPECT_NO_PADDING, &1u32.to_ne_bytes())
}

/// Returns the record's type, and how much of it was read.
pub fn receive_record(socket: BorrowedFd, body: &mut [u8]) -> io::Result<(u8, usize)> {
    let mut part = libc::iovec { iov_base: body.as_mut_ptr().cast(), iov_len: body.len() };
    let mut control = control(0);
    let mut message = message(&mut part, &mut control);
    // SAFETY: the message points to memory that outlives the call, with its true lengths.
    let count = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_DONTWAIT) };
    checked(count).map(|count| (control.kind, count))
}

pub fn send_record(socket: BorrowedFd, kind: u8, body: &[u8]) -> io::Result<()> {
    let mut part = libc::iovec { iov_base: body.as_ptr().cast_mut().cast(), iov_len: body.len() };
    let mut control = control(kind);
    let (message, flags) =
        (message(&mut part, &mut control), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: as for receiving, and the kernel only reads the body.
    checked(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags) }).map(drop)
}

fn control(kind: u8) -> Control {
    // SAFETY: it holds only numbers.
    let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
    (header.cmsg_level, header.cmsg_type) = (SOL_TLS, SET_RECORD_TYPE);
    header.cmsg_len = (size_of_val(&header) + 1) as _;
    Control { header, kind }
}

fn message(part: &mut libc::iovec, control: &mut Control) -> libc::msghdr {
    // SAFETY: it holds only numbers and pointers.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (part, 1);
    message.msg_controllen = size_of::<Control>() as _;
    message.msg_control = std::ptr::from_mut(control).cast();
    message
}

fn set_option(socket: BorrowedFd, level: c_int, name: c_int, value: &[u8]) -> io::Result<()> {
    let (pointer, length) = (value.as_ptr().cast(), value.len() as libc::socklen_t);
    // SAFETY: the kernel reads no more than `length` bytes.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) } as isize)
        .map(drop)
}

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

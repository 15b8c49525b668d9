//! A rig's host on loopback TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use rustix::net::sockopt;
use wire::Data;
use wire::tcp::Protocol;

use super::*;

/// The most that the host leaves unread in the target's socket: more than any one receive takes,
/// so that none is cut short by timing.
const WINDOW_BYTES: usize = 96 << 10;
/// Room for that, or for 32 answers of 4 KiB, within the kernel's default limit.
const SOCKET_BYTES: usize = 208 << 10;

/// One queue's connection.
pub struct TcpHost {
    pub protocol: Protocol,
    stream: TcpStream,
    /// The target's end, to see what has reached it.
    far_end: TcpStream,
    /// The bytes of `protocol.outgoing` that have gone.
    delivered: usize,
}

impl TcpHost {
    fn connect() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let stream = TcpStream::connect(listener.local_addr()?)?;
        let (far_end, _) = listener.accept()?;
        for end in [&stream, &far_end] {
            end.set_nodelay(true)?;
            sockopt::set_socket_recv_buffer_size(end, SOCKET_BYTES)?;
            sockopt::set_socket_send_buffer_size(end, SOCKET_BYTES)?;
        }
        stream.set_nonblocking(true)?;
        Ok(Self { protocol: Protocol::new(0), stream, far_end, delivered: 0 })
    }

    /// The bytes that wait in the target's socket.
    pub fn unread(&self) -> usize {
        rustix::io::ioctl_fionread(&self.far_end).unwrap() as usize
    }

    /// Sends what the window has room for, and returns once all of that has arrived.
    pub fn deliver(&mut self) {
        let (unread, outgoing) = (self.unread(), &self.protocol.outgoing[self.delivered..]);
        let count = outgoing.len().min(WINDOW_BYTES - unread);
        let (mut rest, start) = (&outgoing[..count], Instant::now());
        while self.unread() < unread + count {
            assert!(start.elapsed() < Duration::from_secs(30), "the target's socket takes no more");
            rest = &rest[moved(self.stream.write(rest))..];
        }
        self.delivered += count;
        if self.delivered == self.protocol.outgoing.len() {
            self.protocol.outgoing.clear();
            self.delivered = 0;
        }
    }

    /// Counts the answers that have come, which must be successes.
    pub fn answers(&mut self) -> usize {
        moved(self.stream.read_to_end(&mut self.protocol.incoming));
        std::iter::from_fn(|| self.protocol.answer().map(wire::Answer::ok)).count()
    }
}

fn moved(result: io::Result<usize>) -> usize {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        other => other.unwrap(),
    }
}

impl<R: Ring<Socket = OwnedFd>, const COUNTING: bool> Rig<R, COUNTING> {
    /// Connects one host, and returns its admin queue and its I/O queue.
    pub fn over_tcp(
        backing: Backing,
        geometry: Geometry,
        ring: impl Fn(&Memory, usize, &ReactorHandle<Rigged<R, COUNTING>>) -> R,
    ) -> (Self, [TcpHost; 2]) {
        let (mut control, [mut admin, mut rig]) = Self::unconnected(backing, geometry, ring);
        let hosts = [0, 1].map(hello).map(|hello| {
            let mut host = TcpHost::connect().unwrap();
            let queue = control.target.admit(origin(Transport::Tcp, &hello), monotonic()).unwrap();
            control.open_tcp(queue, host.far_end.try_clone().unwrap().into());
            for (command, data) in opening(&hello) {
                host.protocol.send(command, Data::InCapsule(&data));
                host.deliver();
                while host.answers() == 0 {
                    admin.reactor.turn();
                    rig.reactor.turn();
                    rig.reactor.ring().enter(None);
                    control.turn(monotonic());
                }
            }
            host
        });
        (rig, hosts)
    }
}

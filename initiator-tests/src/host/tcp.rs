//! The test host's side of NVMe/TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

pub use wire::tcp::Protocol;

use super::*;
use crate::shell::PATIENCE;

pub struct Tcp {
    pub stream: TcpStream,
    pub protocol: Protocol,
}

impl Tcp {
    pub fn connect(address: SocketAddr, digests: u8) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut tcp = Self { stream, protocol: Protocol::new(digests) };
        tcp.flush();
        // A target that refuses the connection shows that at the next receive.
        let _ = tcp.stream.read_exact(&mut [0; 128]);
        tcp
    }

    pub fn flush(&mut self) {
        // It fails once the target has ended the connection, which `receive` tells.
        let _ = self.stream.write_all(&std::mem::take(&mut self.protocol.outgoing));
    }
}

impl Wire for Tcp {
    fn send(&mut self, command: Command, data: Data) {
        self.protocol.send(command, data);
        self.flush();
    }

    fn send_raw(&mut self, capsule: &[u8]) {
        let (command, data) = capsule.split_at(capsule.len().min(64));
        self.protocol.outgoing.extend(self.protocol.pdu(4, 0, command, data));
        self.flush();
    }

    fn receive(&mut self) -> Option<Answer> {
        let mut bytes = vec![0; 1 << 16];
        loop {
            let answer = self.protocol.answer();
            self.flush();
            if answer.is_some() {
                return answer;
            }
            match self.stream.read(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("the target does not answer")
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return None,
                Ok(count) => self.protocol.incoming.extend(&bytes[..count]),
            }
        }
    }
}

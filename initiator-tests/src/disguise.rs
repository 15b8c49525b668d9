//! A drive of a sort that QEMU does not emulate: a file that the kernel reaches over NVMe/TCP,
//! through a relay that alters what the target says of itself.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::Transport;
use crate::kernel::Connection;
use crate::target::{Endpoint, Target, subsystem};

const C2H_DATA: u8 = 7;

/// Changes a page of 4096 bytes on its way to the kernel, if it is the one that it wants.
pub type Alter = fn(&mut [u8]);

pub fn is_identify_controller(page: &[u8]) -> bool {
    page[24..].starts_with(b"nvmeofd ")
}

pub struct DisguisedDrive {
    pub connection: Connection,
    /// It keeps the blocks in `a.img`.
    pub target: Target,
    relay: Endpoint,
    ended: Arc<AtomicBool>,
}

impl DisguisedDrive {
    pub fn new(alter: Alter) -> Self {
        const NQN: &str = "nqn.2026-12.org.example:drive";
        let yaml = subsystem(&["path: a.img, size: 32M"]).replace(crate::NQN, NQN);
        let (target, relay) =
            (Target::serving(Transport::Tcp, &yaml), Endpoint::new(Transport::Tcp));
        let (listener, address) =
            (TcpListener::bind(relay.address).unwrap(), target.endpoint.address);
        let ended = Arc::new(AtomicBool::new(false));
        let has_ended = ended.clone();
        std::thread::spawn(move || {
            for host in listener.incoming().flatten().take_while(|_| !has_ended.load(SeqCst)) {
                if let Ok(target) = TcpStream::connect(address) {
                    join(host, target, alter);
                }
            }
        });
        let connection = Connection::directly(
            &(relay.options(9).replace(crate::NQN, NQN) + ",reconnect_delay=1"),
        );
        Self { connection, target, relay, ended }
    }
}

impl Drop for DisguisedDrive {
    fn drop(&mut self) {
        self.ended.store(true, SeqCst);
        let _ = TcpStream::connect(self.relay.address);
    }
}

fn join(host: TcpStream, target: TcpStream, alter: Alter) {
    [&host, &target].iter().for_each(|end| end.set_nodelay(true).unwrap());
    let (mut from, mut to) = (host.try_clone().unwrap(), target.try_clone().unwrap());
    std::thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    std::thread::spawn(move || {
        (pass_answers(&target, &host, alter), host.shutdown(Shutdown::Both))
    });
}

fn pass_answers(mut target: &TcpStream, mut host: &TcpStream, alter: Alter) -> io::Result<()> {
    loop {
        let mut pdu = vec![0; 8];
        target.read_exact(&mut pdu)?;
        pdu.resize(u32::from_le_bytes(pdu[4..].try_into().unwrap()) as usize, 0);
        target.read_exact(&mut pdu[8..])?;
        let data_offset = usize::from(pdu[3]);
        if pdu[0] == C2H_DATA && pdu.len() == data_offset + 4096 {
            alter(&mut pdu[data_offset..]);
        }
        host.write_all(&pdu)?;
    }
}

//! Sets a controller up, one command at a time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use nvme::tcp::Initialize;
use nvme::{Command, identify};
use wire::commands::{self, Hello};
use wire::tcp::Protocol;
use wire::{Answer, Data};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::PATIENCE;
use crate::queue::Queue;

/// CC: enabled, for the NVM command set, with the usual entry sizes.
const ENABLE: u32 = 0x0046_0001;
const CSTS: u32 = 0x1c;
const NUMBER_OF_QUEUES: u32 = 7;
const IO_ENTRIES: u16 = 128;

struct Connection {
    stream: TcpStream,
    protocol: Protocol,
    max_data_bytes: u32,
}

impl Connection {
    /// Also returns the controller's ID.
    fn open(address: &str, hello: &Hello) -> (Self, u16) {
        let mut stream = TcpStream::connect(address).expect("the target listens");
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(PATIENCE))).unwrap();
        let (mut protocol, mut response) = (Protocol::new(0), Initialize::new_zeroed());
        stream.write_all(&std::mem::take(&mut protocol.outgoing)).unwrap();
        stream.read_exact(response.as_mut_bytes()).expect("the target accepts");
        let mut connection = Self { stream, protocol, max_data_bytes: response.limit.get() };
        let (command, data) = hello.connect();
        let cntlid = connection.run(command, Data::InCapsule(&data)).result() as u16;
        (connection, cntlid)
    }

    fn run(&mut self, command: Command, data: Data) -> Answer {
        self.protocol.send(command, data);
        let mut bytes = [0; 8192];
        loop {
            if let Some(answer) = self.protocol.answer() {
                return answer.ok();
            }
            self.stream.write_all(&std::mem::take(&mut self.protocol.outgoing)).unwrap();
            let count = self.stream.read(&mut bytes).expect("the target answers");
            assert!(count > 0, "the target closed the connection");
            self.protocol.incoming.extend(&bytes[..count]);
        }
    }
}

/// The controller lasts as long as the first, which is its admin queue's.
pub fn controller(address: &str, subsystem: &str, queues: u16) -> (TcpStream, Vec<Queue>) {
    let hello = Hello { subsystem: subsystem.into(), ..Hello::admin(1) };
    let (mut admin, cntlid) = Connection::open(address, &hello);
    admin.run(commands::configure(ENABLE), Data::None);
    let start = Instant::now();
    while admin.run(commands::get_property(CSTS, false), Data::None).result() & 1 == 0 {
        assert!(start.elapsed() < PATIENCE, "the controller does not become ready");
        std::thread::sleep(Duration::from_millis(1));
    }
    let data =
        admin.run(commands::identify(1, 0), Data::In(size_of::<identify::Controller>())).data;
    let ioccsz = identify::Controller::ref_from_bytes(&data).expect("it has the size").ioccsz;
    let in_capsule_bytes = ioccsz.get() * 16 - size_of::<Command>() as u32;
    let wanted_0based = u32::from(queues - 1);
    let ask = commands::set_feature(NUMBER_OF_QUEUES, 0, wanted_0based << 16 | wanted_0based);
    admin.run(ask, Data::None);

    let open = |qid| {
        let hello = Hello { entries: IO_ENTRIES, ..hello.io(cntlid, qid) };
        let (Connection { stream, max_data_bytes, .. }, _) = Connection::open(address, &hello);
        Queue::new(stream, in_capsule_bytes, max_data_bytes)
    };
    (admin.stream, (1..=queues).map(open).collect())
}

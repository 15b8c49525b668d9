//! The test host's side of the RDMA transport, over real verbs.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nvme::{Completion, Sgl, SglKind};
use verbs::*;
use zerocopy::{IntoBytes, transmute};

use super::*;
use crate::shell::PATIENCE;

const RECEIVES: u32 = 64;
const SENDS: u32 = 512;
const AREA_BYTES: u32 = 3 << 20;
const SEND: u64 = u64::MAX;

pub struct Rdma {
    call: Call,
    region: Region,
    chain: Chain,
    /// Capsules and data are laid out in a ring, after the responses.
    next: u32,
    expected: HashMap<u16, Span>,
}

/// The private data of a connection request.
pub fn request(qid: u16, entries: u16) -> Vec<u8> {
    [[0, qid, entries, entries - 1].map(u16::to_le).as_bytes(), &[0; 24]].concat()
}

/// Removes the guest's RDMA device. That waits for every process to close it, this one too.
pub fn remove_device() {
    let channel = Channel::new().unwrap();
    let id = channel.create_id().unwrap();
    id.bind(([192, 0, 2, 1], 0).into()).unwrap();
    let mut removal = crate::shell::Background::start("rdma link delete rxe0");
    assert!(matches!(next_event(&channel), CmEventKind::DeviceRemoved));
    id.let_go_of_device().unwrap();
    crate::shell::until("the device has gone", || !removal.is_running());
    removal.wait();
}

fn next_event(channel: &Rc<Channel>) -> CmEventKind {
    let mut event = None;
    crate::shell::until("the connection manager answers", || {
        event = channel.next_event();
        event.is_some()
    });
    event.unwrap().kind
}

/// Sends a connection request, and does not wait for the answer.
pub fn ask(address: SocketAddr, private_data: &[u8]) -> Call {
    Call::place(address, (SENDS, RECEIVES), private_data, PATIENCE).unwrap()
}

impl Rdma {
    /// The error is the status of a rejection.
    pub fn connect(address: SocketAddr, private_data: &[u8]) -> Result<Self, u16> {
        let call = ask(address, private_data);
        let status = |peer: Peer| u16::from_le_bytes([peer.private_data[2], peer.private_data[3]]);
        call.await_answer(PATIENCE).expect("it is accepted or rejected").map_err(status)?;
        let region = call.device.expose(&Memory::new(AREA_BYTES as usize).unwrap()).unwrap();
        let (chain, expected) = (Chain::new(1), HashMap::new());
        let rdma = Self { call, region, chain, next: RECEIVES * 16, expected };
        (0..RECEIVES).for_each(|slot| rdma.post(slot));
        Ok(rdma)
    }

    fn post(&self, slot: u32) {
        let halves = [0, 8].map(|skip| Span { offset: slot * 16 + skip, length: 8 });
        let _ = self.call.pair.post_receives(&self.region, std::iter::once((slot.into(), halves)));
    }

    fn place(&mut self, bytes: &[u8]) -> Span {
        let length = bytes.len() as u32;
        let offset = if self.next + length > AREA_BYTES { RECEIVES * 16 } else { self.next };
        self.next = offset + length;
        self.region.memory().write(offset, bytes);
        Span { offset, length }
    }

    fn keyed(&self, span: Span) -> Sgl {
        Sgl::keyed(
            SglKind::KEYED,
            self.region.memory().pointer(span) as u64,
            span.length,
            self.region.rkey(),
        )
    }
}

impl Wire for Rdma {
    fn send(&mut self, mut command: Command, data: Data) {
        let mut tail = &[][..];
        command.sgl = match data {
            Data::None => Sgl::keyed(SglKind::KEYED, 0, 0, 0),
            Data::InCapsule(bytes) => {
                tail = bytes;
                Sgl::unkeyed(SglKind::IN_CAPSULE, 0, bytes.len() as u32)
            }
            Data::Out(bytes) => {
                let span = self.place(bytes);
                self.keyed(span)
            }
            Data::In(bytes) => {
                let span = self.place(&vec![0xee; bytes]);
                self.expected.insert(command.cid.get(), span);
                self.keyed(span)
            }
        };
        self.send_raw(&[command.as_bytes(), tail].concat());
    }

    fn send_raw(&mut self, capsule: &[u8]) {
        let span = self.place(capsule);
        self.chain.send(SEND, &self.region, span);
        self.chain.signal();
        // It fails once the target has ended the connection, which `receive` tells.
        let _ = self.chain.post(&mut self.call.pair);
    }

    fn receive(&mut self) -> Option<Answer> {
        let (start, mut done) = (Instant::now(), Vec::with_capacity(1));
        loop {
            self.call.pair.completion_queue().poll(&mut done);
            match done.first() {
                Some(work) if work.status() != 0 => return None,
                Some(work) if work.id() == SEND => {}
                Some(work) => {
                    let mut bytes = [0u8; 16];
                    self.region.memory().read(work.id() as u32 * 16, &mut bytes);
                    self.post(work.id() as u32);
                    let completion: Completion = transmute!(bytes);
                    let span = self.expected.remove(&completion.cid.get()).unwrap_or_default();
                    let mut data = vec![0; span.length as usize];
                    self.region.memory().read(span.offset, &mut data);
                    return Some(Answer { completion, data });
                }
                None if self.call.has_ended() => return None,
                None => {
                    assert!(start.elapsed() < PATIENCE, "the target does not answer");
                    std::thread::sleep(
                        (start.elapsed() / 4)
                            .clamp(Duration::from_micros(200), Duration::from_millis(50)),
                    );
                }
            }
        }
    }
}

//! A host that uses the volumes, also those that it has no right to.

use fastrand::Rng;
use wire::commands::{FLUSH, READ, WRITE, blocks, command, fua};
use wire::{Answer, Data};

use super::call::Action;
use super::contents::Values;
use super::oracle::Oracle;
use crate::catalog::connection::Connection;
use crate::catalog::engine::Engine;
use crate::disk::{BLOCK, decode, encode};

const DEPTH: usize = 6;

enum Request {
    Read,
    /// With its value, and whether it has FUA.
    Write(u64, bool),
    /// With what could be read when it was sent, and the last value before it.
    Flush(Values, u64),
}

pub struct Sent {
    volume: String,
    nsid: u32,
    block: usize,
    request: Request,
    /// `None` if a call was at work on that.
    admitted: Option<bool>,
}

#[derive(Default)]
pub struct Host {
    pub connection: Connection<Sent>,
    pub last_value: u64,
    /// Something is wrong with a pool, or has been, so a command may fail.
    pub is_troubled: bool,
}

fn admitted(oracle: &Oracle, volume: &str) -> Option<bool> {
    let changes = |own: &Action| matches!(own, Action::Grant(_) | Action::Delete);
    let expected = oracle.volumes.get(volume).filter(|_| !oracle.actions_on(volume).any(changes));
    expected.map(|own| own.settings.granted)
}

impl Host {
    pub fn uses(&mut self, nsid: u32) -> bool {
        self.connection.pending().any(|own| own.nsid == nsid)
    }

    /// A call has begun that may take the host's rights.
    pub fn doubt_rights(&mut self, volume: &str) {
        self.connection.pending().filter(|own| own.volume == volume).for_each(|own| {
            own.admitted = own.admitted.filter(|admitted| !admitted);
        });
    }

    /// Sends one command, mostly to a volume that a call is at work on. Returns whether it did.
    pub fn work(&mut self, engine: &Engine, oracle: &mut Oracle, rng: &mut Rng) -> bool {
        let weight = |name: &String| {
            let is_busy = oracle.pending.values().any(|own| own.call.concerns(name));
            (1 + 3 * usize::from(oracle.volumes[name].settings.granted))
                * (1 + 7 * usize::from(is_busy))
        };
        let names = oracle.volumes.keys().flat_map(|name| std::iter::repeat_n(name, weight(name)));
        let Some(volume) = rng.choice(Vec::from_iter(names)).cloned() else { return false };
        let (settings, queue) =
            (&oracle.volumes[&volume].settings, self.connection.choose_queue(engine));
        let (Some(nsid), Some(queue)) = (settings.nsid, queue) else { return false };
        let (block, admitted) =
            (rng.usize(..settings.bytes as usize / BLOCK), admitted(oracle, &volume));
        // Two commands on one block could land in either order.
        if self.connection.pending().any(|own| (own.nsid, own.block) == (nsid, block))
            || self.connection.pending().count() >= DEPTH
            || oracle.actions_on(&volume).any(|own| matches!(own, Action::Restore(_)))
        {
            return false;
        }
        let (contents, bytes) = (
            &mut oracle.volumes.get_mut(&volume).unwrap().contents,
            encode([self.last_value + 1].into_iter()),
        );
        let (request, command, data) = match rng.u32(..16) {
            0 => (
                Request::Flush(contents.now.clone(), self.last_value),
                command(FLUSH, nsid, &[]),
                Data::None,
            ),
            1..5 => (Request::Read, blocks(READ, nsid, block as u64, 1), Data::In(BLOCK)),
            choice => {
                self.last_value += 1;
                let (value, write, durable) =
                    (self.last_value, blocks(WRITE, nsid, block as u64, 1), choice == 5);
                if admitted != Some(false) {
                    contents.write_sent(block, value);
                    let captures = oracle.pending.values_mut().filter(|own| !own.is_in_doubt);
                    captures.for_each(|own| own.capture.write_sent(&volume, block, value));
                }
                (
                    Request::Write(value, durable),
                    if durable { fua(write) } else { write },
                    Data::InCapsule(&bytes),
                )
            }
        };
        self.connection.send(
            engine,
            queue,
            command,
            data,
            Sent { volume, nsid, block, request, admitted },
        );
        true
    }

    /// Takes an answer, and returns whether there was any.
    pub fn listen(&mut self, engine: &Engine, oracle: &mut Oracle) -> bool {
        let (last, is_troubled) = (self.last_value, self.is_troubled);
        self.connection.listen(engine, |sent, answer| {
            let (volume, code) = (&sent.volume, answer.code());
            trace!("  block {} of {volume} gives {code:#x}", sent.block);
            match sent.admitted {
                Some(false) => assert_ne!(code, 0, "{volume} admits a host without a grant"),
                Some(true) => assert!(code == 0 || is_troubled, "{volume} gives {code:#x}"),
                None => {}
            }
            if code == 0 {
                succeeded(oracle, sent, answer, last);
            }
        })
    }
}

fn succeeded(
    oracle: &mut Oracle,
    Sent { volume, block, request, .. }: Sent,
    answer: &Answer,
    last: u64,
) {
    if let Request::Write(value, _) = request {
        oracle.pending.values_mut().for_each(|own| own.capture.write_acknowledged(value, last));
    }
    let Some(contents) = oracle.volumes.get_mut(&volume).map(|own| &mut own.contents) else {
        return;
    };
    match request {
        Request::Read => contents.seen(&volume, block, decode(&answer.data).sum(), false),
        Request::Write(value, durable) => contents.seen(&volume, block, value, durable),
        Request::Flush(then, last) => contents.flushed(&then, last),
    }
}

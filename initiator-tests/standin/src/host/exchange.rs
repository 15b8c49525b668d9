//! A host's end of a connection that moves real data: its commands, and the memory that their keys
//! open to the target.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use nvme::{Command, Completion, Direction, Sgl, SglKind};
use zerocopy::{IntoBytes, transmute};

use crate::nic::work::{Message, Remote};
use crate::report::SEEN;

/// Where each command's memory starts, as with a key that is registered for the one transfer.
const ADDRESS: u64 = 0x7654_3210_0000;
const KEY_BASE: u32 = 0x5a00_0000;

/// A command with its data, or with room for the answer's.
pub struct Request {
    pub command: Command,
    pub data: Vec<u8>,
    pub in_capsule: bool,
    /// Comes back with the answer.
    pub tag: usize,
}

pub enum News {
    Accepted,
    Answer(Request, Completion),
    /// The host has left, as it meant to.
    Left,
    Lost(String),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    Present,
    /// The target's work waits until its pair is failed.
    #[default]
    Silent,
    /// The target's work fails, as when the retries run out.
    Unreachable,
}

#[derive(Default)]
pub struct Exchange {
    host: Option<Sender<News>>,
    presence: Presence,
    depth: u16,
    last_cid: u16,
    /// With the bytes that the target has moved.
    outstanding: HashMap<u16, (Request, usize)>,
    /// After this much more work, the host is gone in this way.
    departure: Option<(u32, Presence)>,
}

impl Exchange {
    pub fn new(host: Sender<News>, depth: u16) -> Self {
        Self { host: Some(host), presence: Presence::Present, depth, ..Self::default() }
    }

    /// The commands that the host may have outstanding.
    pub fn depth(&self) -> u16 {
        self.depth
    }

    /// Returns the command's ID, unless the connection has ended.
    pub fn submit(&mut self, mut request: Request) -> Option<u16> {
        self.host.as_ref()?;
        let mut ids = (1..=u16::MAX).map(|step| self.last_cid.wrapping_add(step));
        let cid = ids.find(|cid| !self.outstanding.contains_key(cid))?;
        let bytes = request.data.len() as u32;
        request.command.cid = cid.into();
        request.command.sgl = match (bytes, request.in_capsule) {
            (0, _) => Sgl::keyed(SglKind::KEYED, 0, 0, 0),
            (_, true) => Sgl::unkeyed(SglKind::IN_CAPSULE, 0, bytes),
            _ => Sgl::keyed(SglKind::KEYED_INVALIDATE, ADDRESS, bytes, KEY_BASE | u32::from(cid)),
        };
        let moved = if request.in_capsule { request.data.len() } else { 0 };
        self.outstanding.insert(cid, (request, moved));
        self.last_cid = cid;
        Some(cid)
    }

    pub fn capsule(&self, cid: u16) -> Vec<u8> {
        let (request, _) = &self.outstanding[&cid];
        [request.command.as_bytes(), if request.in_capsule { &request.data } else { &[] }].concat()
    }

    pub fn memory_to_write(&mut self, remote: Remote, bytes: usize) -> &mut [u8] {
        self.memory(remote, bytes, Direction::ToHost)
    }

    pub fn memory_to_read(&mut self, remote: Remote, bytes: usize) -> &[u8] {
        self.memory(remote, bytes, Direction::ToController)
    }

    fn memory(&mut self, remote: Remote, bytes: usize, direction: Direction) -> &mut [u8] {
        let opens = |command: &Command| {
            let Sgl { kind, .. } = command.sgl;
            kind == SglKind::KEYED_INVALIDATE
                && command.sgl.key() == remote.key
                && command.direction() == direction
        };
        let found = self.outstanding.get_mut(&(remote.key as u16));
        let Some((request, moved)) = found.filter(|own| opens(&own.0.command)) else {
            fail!("key {:#x} opens none of the host's memory for that transfer", remote.key)
        };
        *moved += bytes;
        let start = remote.address.wrapping_sub(ADDRESS) as usize;
        let memory = request.data.get_mut(start..start.wrapping_add(bytes));
        memory.unwrap_or_else(|| fail!("a transfer goes beyond the host's buffer"))
    }

    pub fn answer(&mut self, message: Message, invalidate: Option<u32>) {
        let completion: Completion = transmute!(message);
        let Some((request, moved)) = self.outstanding.remove(&completion.cid.get()) else {
            fail!("an answer came for no outstanding command")
        };
        let (sgl, bytes) = (request.command.sgl, request.data.len());
        require!(
            invalidate.is_none_or(|key| sgl.kind == SglKind::KEYED_INVALIDATE && key == sgl.key()),
            "an answer invalidates a key that its command did not offer"
        );
        require!(
            moved == bytes || !completion.status().is_success(),
            "a command succeeded with {moved} of its {bytes} bytes moved"
        );
        SEEN.invalidations.add(invalidate.is_some());
        if let Some(host) = &self.host {
            let _ = host.send(News::Answer(request, completion));
        }
    }

    /// The host leaves in the middle of the target's work, however the threads are scheduled.
    pub fn leave_after(&mut self, work: u32, how: Presence) {
        self.departure = Some((work, how));
    }

    /// How the target's next work finds the host.
    pub fn meet_work(&mut self) -> Presence {
        match self.departure.take() {
            Some((0, how)) => {
                SEEN.abandoned_commands.add(self.outstanding.len() as u64);
                self.end(how, News::Left);
            }
            later => self.departure = later.map(|(work, how)| (work - 1, how)),
        }
        self.presence
    }

    pub fn lose(&mut self, why: &str) {
        self.end(Presence::Silent, News::Lost(why.into()));
    }

    fn end(&mut self, presence: Presence, news: News) {
        if let Some(host) = self.host.take() {
            self.presence = presence;
            let _ = host.send(news);
        }
    }
}

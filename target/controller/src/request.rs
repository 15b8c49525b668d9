//! A command on its way to its handler, and the handler's answer.

use nvme::log::GetLogPage;
use nvme::{Command, Nsid, Status};

use crate::action::{Tag, Time};
use crate::limits::MAX_NSID;

/// A command with what came with it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub tag: Tag,
    pub command: &'a Command,
    pub length: u32,
    pub data: &'a [u8],
    pub now: Time,
}

impl Request<'_> {
    pub fn expect_length(&self, bytes: usize) -> Result<(), Status> {
        if self.length as usize == bytes { Ok(()) } else { Err(Status::DATA_SGL_LENGTH_INVALID) }
    }

    /// The command's NSID, if a namespace could have it.
    pub fn nsid(&self) -> Result<Nsid, Status> {
        Nsid::new(self.command.nsid.get())
            .filter(|nsid| nsid.get() <= MAX_NSID)
            .ok_or(Status::INVALID_NAMESPACE)
    }
}

pub enum Reply {
    Result(u64),
    Data(Vec<u8>),
    /// The handler has completed the command itself, or will.
    Apart,
}

impl Reply {
    pub const DONE: Self = Self::Result(0);

    pub fn dword(value: impl Into<u32>) -> Self {
        Self::Result(value.into().into())
    }

    /// The part of a log page that a command asks for.
    pub fn log_page(page: &[u8], get: &GetLogPage) -> Result<Self, Status> {
        let rest = page.get(get.offset as usize..).ok_or(Status::INVALID_FIELD)?;
        Ok(Self::page(rest, get.bytes as usize))
    }

    /// At most `bytes` bytes of `page`.
    pub fn page(page: &[u8], bytes: usize) -> Self {
        Self::Data(page[..page.len().min(bytes)].into())
    }
}

//! Identifiers that are valid once made.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The ID of one namespace: never 0, and never the broadcast value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nsid(u32);

impl Nsid {
    /// The NSID field's value for "every namespace".
    pub const BROADCAST: u32 = u32::MAX;

    pub const fn new(id: u32) -> Option<Self> {
        if id == 0 || id == Self::BROADCAST { None } else { Some(Self(id)) }
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

/// A queue's ID within its controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Qid(pub u16);

impl Qid {
    pub const ADMIN: Self = Self(0);
}

/// A controller's ID within its subsystem, outside the reserved range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cntlid(u16);

impl Cntlid {
    pub const MAX: u16 = 0xffef;

    pub const fn new(id: u16) -> Option<Self> {
        if id <= Self::MAX { Some(Self(id)) } else { None }
    }

    pub const fn get(self) -> u16 {
        self.0
    }
}

/// An NVMe Qualified Name: at most 223 bytes of UTF-8 without control characters.
///
/// Hosts in the field stray from the `nqn.yyyy-mm.domain` form, so it is not required here.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nqn(Arc<str>);

/// Why a text is not an NQN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidNqn {
    #[error("an NQN cannot be empty")]
    Empty,
    #[error("an NQN is at most 223 bytes long")]
    TooLong,
    #[error("an NQN is UTF-8 text without control characters")]
    NotText,
}

impl Nqn {
    pub const MAX_BYTES: usize = 223;
    pub const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

    /// Stands for a host that sent no NQN. No text parses to it, so no list of hosts can name it.
    pub fn unnamed() -> Self {
        Self("".into())
    }

    /// Reads a NUL-terminated wire field.
    pub fn from_field(field: &[u8]) -> Result<Self, InvalidNqn> {
        let text = field.split(|&byte| byte == 0).next().unwrap_or_default();
        str::from_utf8(text).map_err(|_| InvalidNqn::NotText)?.parse()
    }

    pub fn to_field(&self) -> [u8; 256] {
        let mut field = [0; 256];
        field[..self.0.len()].copy_from_slice(self.0.as_bytes());
        field
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_unnamed(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_discovery(&self) -> bool {
        self.as_str() == Self::DISCOVERY
    }
}

impl FromStr for Nqn {
    type Err = InvalidNqn;

    fn from_str(text: &str) -> Result<Self, InvalidNqn> {
        if text.is_empty() {
            Err(InvalidNqn::Empty)
        } else if text.len() > Self::MAX_BYTES {
            Err(InvalidNqn::TooLong)
        } else if text.chars().any(char::is_control) {
            Err(InvalidNqn::NotText)
        } else {
            Ok(Self(text.into()))
        }
    }
}

macro_rules! display_inner {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

display_inner!(Nsid, Qid, Cntlid, Nqn);

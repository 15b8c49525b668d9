//! Volumes and snapshots, as they are stored in their pools.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use controller::limits::MAX_NSID;
use engine::Rate;
use nvme::{DhchapKey, Nqn, Nsid, TlsKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;
use zeroize::Zeroizing;

/// Sizes are multiples of this, so that any block of an image can be shared or read directly.
pub const UNIT_BYTES: u64 = 4096;
pub const MAX_BYTES: u64 = 1 << 52;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Volume {
    pub name: String,
    pub uuid: Uuid,
    /// Names its file. It changes with a move or a restore.
    pub(super) image: Uuid,
    pub bytes: u64,
    pub block_size: u32,
    #[serde(with = "nqn")]
    pub nqn: Nqn,
    pub nsid: u32,
    pub read_only: bool,
    pub labels: Labels,
    pub limits: Limits,
    pub hosts: Vec<Grant>,
    /// Seconds since 1970.
    pub created: u64,
    /// What was asked for, so that the same call is known again whatever has changed since.
    pub request: NewVolume,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewVolume {
    pub name: String,
    pub pool: String,
    /// A clone has its source's by default.
    pub bytes: Option<u64>,
    pub block_size: Option<u32>,
    pub from_snapshot: Option<String>,
    /// With `from_snapshot`, which of that snapshot's volumes.
    pub from_volume: Option<String>,
    pub subsystem: Option<String>,
    pub read_only: bool,
    pub labels: Labels,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    pub iops: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    #[serde(with = "nqn")]
    pub nqn: Nqn,
    pub read_only: bool,
    pub dhchap_key: Option<Key>,
    pub dhchap_ctrl_key: Option<Key>,
    pub tls_key: Option<Key<TlsKey>>,
}

/// With the text that it came as.
#[derive(Clone)]
pub struct Key<K = DhchapKey>(Zeroizing<String>, pub(super) K);

impl<K: PartialEq> PartialEq for Key<K> {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    pub name: String,
    pub uuid: Uuid,
    pub labels: Labels,
    pub created: u64,
    pub volumes: Vec<Member>,
}

/// A volume as it was when a snapshot was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    pub name: String,
    pub uuid: Uuid,
    pub bytes: u64,
    pub block_size: u32,
}

impl Volume {
    pub fn id(&self) -> Nsid {
        Nsid::new(self.nsid).expect("it is sound")
    }

    pub(super) fn is_sound(&self) -> bool {
        is_sound(&self.name, self.bytes, self.block_size)
            && (1..=MAX_NSID).contains(&self.nsid)
            && !self.nqn.is_discovery()
            && self.limits.iops != Some(0)
            && self.limits.bytes_per_second != Some(0)
    }

    pub(super) fn has_own_subsystem(&self) -> bool {
        self.request.subsystem.is_none()
    }

    /// As `nvmeofd confirm` takes it.
    pub(super) fn title(&self) -> String {
        format!("{} {}", self.nqn, self.nsid)
    }
}

impl Snapshot {
    pub(super) fn is_sound(&self) -> bool {
        config::check_name(&self.name).is_ok()
            && !self.volumes.is_empty()
            && self.volumes.iter().all(|own| is_sound(&own.name, own.bytes, own.block_size))
    }
}

fn is_sound(name: &str, bytes: u64, block_size: u32) -> bool {
    config::check_name(name).is_ok()
        && (1..=MAX_BYTES).contains(&bytes)
        && bytes.is_multiple_of(UNIT_BYTES)
        && [512, 4096].contains(&block_size)
}

impl Limits {
    pub(super) fn rate(self) -> Rate {
        Rate { iops: self.iops, bytes_per_second: self.bytes_per_second }
    }
}

impl Grant {
    pub fn new(nqn: Nqn) -> Self {
        Self { nqn, read_only: false, dhchap_key: None, dhchap_ctrl_key: None, tls_key: None }
    }

    pub(super) fn keys(&self) -> [Option<&DhchapKey>; 2] {
        [&self.dhchap_key, &self.dhchap_ctrl_key].map(|key| key.as_ref().map(|key| &key.1))
    }
}

impl<K: FromStr> TryFrom<String> for Key<K> {
    type Error = K::Err;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = Zeroizing::new(text);
        text.parse().map(|key| Self(text, key))
    }
}

impl<K> Serialize for Key<K> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.0)
    }
}

impl<'a, K: FromStr<Err: fmt::Display>> Deserialize<'a> for Key<K> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.try_into().map_err(serde::de::Error::custom)
    }
}

impl<K: fmt::Debug> fmt::Debug for Key<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

mod nqn {
    use nvme::Nqn;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(nqn: &Nqn, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(nqn.as_str())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Nqn, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

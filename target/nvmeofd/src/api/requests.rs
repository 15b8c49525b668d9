//! What callers send. A field that is not known is refused.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use catalog::volumes::{self, Key, Labels, check_nqn};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::error::{Code, Result};

const DEFAULT_PAGE: usize = 100;
pub const MAX_PAGE: usize = 1000;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVolume {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "a")]
    pub name: String,
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "fast")]
    pub pool: String,
    /// Rounded up to a multiple of 4096. A clone has its source's size by default.
    #[schema(minimum = 1, example = 1073741824)]
    pub bytes: Option<u64>,
    /// 512, or 4096 by default. A clone has its source's.
    #[schema(minimum = 512, maximum = 4096)]
    pub block_size: Option<u32>,
    /// Makes it a clone of this snapshot.
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
    pub from_snapshot: Option<String>,
    /// Makes it a clone of this volume or, with `from_snapshot`, of this one in that snapshot.
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
    pub from_volume: Option<String>,
    /// The NQN of a subsystem to share. By default it has one of its own.
    #[schema(pattern = r"^nqn\.", max_length = 223)]
    pub subsystem: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "object")]
    pub limits: Limits,
}

/// For reads and writes together.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub iops: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

/// What is left out stays as it is.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Update {
    /// A label that is null is removed.
    #[serde(default)]
    pub labels: BTreeMap<String, Option<String>>,
    /// A limit of 0 is removed.
    #[serde(default, deserialize_with = "object")]
    pub limits: Limits,
}

/// Takes the place of the host's last grant.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGrant {
    #[schema(pattern = r"^nqn\.", max_length = 223, example = "nqn.2026-12.org.example:gpu1")]
    pub host: String,
    #[serde(default)]
    pub read_only: bool,
    /// As `nvme gen-dhchap-key` prints it. It is never shown again.
    pub dhchap_key: Option<String>,
    /// The key with which the target proves itself.
    pub dhchap_ctrl_key: Option<String>,
    /// As `nvme gen-tls-key` prints it. Each of the three may have several keys, one a line.
    pub tls_key: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    #[schema(pattern = r"^nqn\.", max_length = 223, example = "nqn.2026-12.org.example:gpu1")]
    pub host: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Growth {
    /// The new size.
    #[schema(minimum = 1, example = 2147483648u64)]
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "big")]
    pub pool: String,
    /// For the first pass over the volume.
    #[schema(minimum = 1)]
    pub bytes_per_second: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Restoration {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "s")]
    pub snapshot: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSnapshot {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "s")]
    pub name: String,
    /// Of one pool. They are taken at one instant.
    #[schema(min_items = 1, max_items = 64, example = json!(["a"]))]
    pub volumes: Vec<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    /// Its name, or its UUID.
    #[param(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", example = "a")]
    pub name: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Deletion {
    /// Even if a host is connected to it.
    #[serde(default)]
    pub force: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// The most to list; 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// Only those in this pool.
    pub pool: Option<String>,
    /// Only this volume, or the snapshots that hold it.
    pub volume: Option<String>,
    /// Only those with this label, as KEY=VALUE.
    #[param(pattern = "=")]
    pub label: Option<String>,
}

/// Serde would take an array of the fields too.
fn object<'a, D: Deserializer<'a>>(from: D) -> std::result::Result<Limits, D::Error> {
    let fields = serde_json::Map::deserialize(from)?;
    Limits::deserialize(serde_json::Value::Object(fields)).map_err(serde::de::Error::custom)
}

impl From<Limits> for volumes::Limits {
    fn from(own: Limits) -> Self {
        let mut limits = Self::default();
        (limits.iops, limits.bytes_per_second) = (own.iops, own.bytes_per_second);
        limits
    }
}

impl From<NewVolume> for volumes::NewVolume {
    fn from(own: NewVolume) -> Self {
        let mut new = Self::default();
        (new.name, new.pool, new.bytes, new.block_size) =
            (own.name, own.pool, own.bytes, own.block_size);
        (new.from_snapshot, new.from_volume) = (own.from_snapshot, own.from_volume);
        (new.subsystem, new.read_only) = (own.subsystem, own.read_only);
        (new.labels, new.limits) = (own.labels, own.limits.into());
        new
    }
}

impl NewGrant {
    pub fn parse(self) -> Result<volumes::Grant> {
        fn key<K: FromStr<Err: Display>>(
            text: Option<String>,
            command: &str,
        ) -> Result<Option<Key<K>>> {
            text.map(Key::try_from).transpose().map_err(|error: K::Err| {
                Code::Invalid
                    .because(error.to_string(), format!("give the output of `nvme {command}`"))
            })
        }
        let mut grant = volumes::Grant::new(check_nqn(&self.host)?);
        grant.dhchap_key = key(self.dhchap_key, "gen-dhchap-key")?;
        grant.dhchap_ctrl_key = key(self.dhchap_ctrl_key, "gen-dhchap-key")?;
        grant.tls_key = key(self.tls_key, "gen-tls-key")?;
        grant.read_only = self.read_only;
        Ok(grant)
    }
}

impl Selection {
    pub fn parse(self) -> Result<volumes::Selection> {
        let place = |text: String| {
            let place = text
                .split_once('~')
                .and_then(|(name, uuid)| Some((name.into(), uuid.parse::<Uuid>().ok()?)));
            place.ok_or(
                Code::Invalid
                    .because("`after` is not from a page", "give the `next` of the page before"),
            )
        };
        let label = |text: String| {
            let label =
                text.split_once('=').map(|(key, value)| Labels::from([(key.into(), value.into())]));
            label.ok_or(Code::Invalid.because("`label` has no `=`", "write KEY=VALUE"))
        };
        let mut selection = volumes::Selection::default();
        selection.count = Some(self.limit.unwrap_or(DEFAULT_PAGE))
            .filter(|count| (1..=MAX_PAGE).contains(count))
            .ok_or(
                Code::Invalid
                    .because("`limit` is out of range", format!("give from 1 to {MAX_PAGE}")),
            )?;
        selection.after = self.after.map(place).transpose()?;
        selection.labels = self.label.map(label).transpose()?.unwrap_or_default();
        (selection.pool, selection.volume) = (self.pool, self.volume);
        Ok(selection)
    }
}

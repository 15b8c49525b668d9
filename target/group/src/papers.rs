//! What a member's configuration says, as far as the others must know.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Papers {
    pub listeners: Vec<Listener>,
    /// The volume API's pools in Ceph: each one's place, and its name.
    pub pools: BTreeMap<String, String>,
    /// Those that are the group's.
    pub subsystems: BTreeMap<String, Subsystem>,
    /// The NQNs that it serves from stores of its own.
    pub local: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listener {
    pub name: String,
    pub address: SocketAddr,
    pub is_tcp: bool,
    /// Whether it requires TLS, if it offers it.
    pub tls: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subsystem {
    pub serial: String,
    pub model: String,
    /// A digest of who may do what.
    pub hosts: Uuid,
    /// By name; `None` is all of them. Members may differ in this.
    pub listeners: Option<Vec<String>>,
    pub namespaces: BTreeMap<u32, Namespace>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    pub uuid: Uuid,
    pub nguid: Uuid,
    pub eui64: u64,
    pub image: String,
    pub block_size: u32,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disagreement {
    /// Hosts would take two disks for one, or one for two.
    Conflict(String),
    /// It does no harm while a change goes from one target to the next.
    Difference(String),
}

impl Listener {
    pub fn new(name: String, address: SocketAddr) -> Self {
        Self { name, address, is_tcp: false, tls: None }
    }
}

impl Disagreement {
    pub fn words(&self) -> &str {
        let (Self::Conflict(words) | Self::Difference(words)) = self;
        words
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict(_))
    }
}

impl Namespace {
    fn is(&self, other: &Self) -> bool {
        *self == Self { read_only: self.read_only, ..other.clone() }
    }
}

impl Papers {
    /// With the NQN and the ID of each.
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = ((&String, u32), &Namespace)> {
        self.subsystems.iter().flat_map(|(nqn, subsystem)| {
            subsystem.namespaces.iter().map(move |(&nsid, own)| ((nqn, nsid), own))
        })
    }

    /// Whether it would serve a subsystem through this listener.
    pub fn is_on(&self, nqn: &str, listener: &Listener) -> bool {
        let names = self.subsystems.get(nqn).and_then(|own| own.listeners.as_ref());
        names.is_none_or(|names| names.contains(&listener.name))
    }

    /// The worst that there is. Its words say "here" of these papers.
    pub fn disagreement(&self, other: &Self) -> Option<Disagreement> {
        let conflict = self.conflict(other).map(Disagreement::Conflict);
        conflict.or_else(|| self.difference(other).map(Disagreement::Difference))
    }

    fn conflict(&self, other: &Self) -> Option<String> {
        let taken = |own: &Self, nqn| own.local.contains(nqn) || own.subsystems.contains_key(nqn);
        let mut local = self.local.iter().chain(&other.local);
        if let Some(nqn) = local.find(|&nqn| taken(self, nqn) && taken(other, nqn)) {
            return Some(format!("both serve {nqn}, and not both from Ceph"));
        }
        let images: BTreeMap<_, _> = other.namespaces().map(|(at, own)| (&own.image, at)).collect();
        let uuids: BTreeMap<_, _> = other.namespaces().map(|(at, own)| (own.uuid, at)).collect();
        self.namespaces().find_map(|(place @ (nqn, nsid), own)| {
            let theirs = other.subsystems.get(nqn).and_then(|it| it.namespaces.get(&nsid));
            let elsewhere = [images.get(&own.image), uuids.get(&own.uuid)];
            let how = match (theirs, elsewhere.into_iter().flatten().find(|at| **at != place)) {
                (Some(theirs), _) if theirs.image != own.image => {
                    format!("is {} here, and {} there", own.image, theirs.image)
                }
                (Some(theirs), _) if !own.is(theirs) => {
                    "has another identity or block size there".into()
                }
                (None, Some((nqn, nsid))) => format!("is namespace {nsid} of {nqn} there"),
                _ => return None,
            };
            Some(format!("namespace {nsid} of {nqn} {how}"))
        })
    }

    fn difference(&self, other: &Self) -> Option<String> {
        let pool = unlike(&self.pools, &other.pools, |_, _| Some("has another name there".into()));
        let subsystem = unlike(&self.subsystems, &other.subsystems, Subsystem::difference);
        let pool = pool.map(|(place, how)| format!("the pool {place} {how}"));
        subsystem.map(|(nqn, how)| format!("{nqn} {how}")).or(pool)
    }
}

impl Subsystem {
    fn difference(&self, other: &Self) -> Option<String> {
        let read_only = |_: &_, _: &_| Some("is read-only on only one".into());
        let namespace = unlike(&self.namespaces, &other.namespaces, read_only);
        let aspects = [
            ("another serial", self.serial != other.serial),
            ("another model", self.model != other.model),
            ("other hosts or rights", self.hosts != other.hosts),
        ];
        let aspect = aspects.iter().find(|own| own.1).map(|own| format!("has {} there", own.0));
        aspect.or(namespace.map(|(nsid, how)| format!("has a namespace {nsid} that {how}")))
    }
}

/// The first key that only one has, or of whose two values `differ` has something to say.
fn unlike<'a, K: Ord, V: PartialEq>(
    here: &'a BTreeMap<K, V>,
    there: &'a BTreeMap<K, V>,
    differ: impl Fn(&V, &V) -> Option<String>,
) -> Option<(&'a K, String)> {
    here.keys().chain(there.keys()).find_map(|key| {
        let how = match (here.get(key), there.get(key)) {
            (Some(own), Some(other)) => (own != other).then(|| differ(own, other))??,
            (Some(_), None) => "is only here".into(),
            (None, _) => "is only there".into(),
        };
        Some((key, how))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn papers(images: &[(u32, &str)]) -> Papers {
        let namespace = |&(nsid, image): &(u32, &str)| {
            let uuid = Uuid::from_u128(nsid.into());
            (nsid, Namespace { uuid, image: image.into(), ..Namespace::default() })
        };
        let namespaces = images.iter().map(namespace).collect();
        let subsystem = Subsystem { namespaces, ..Subsystem::default() };
        Papers { subsystems: [("s".into(), subsystem)].into(), ..Papers::default() }
    }

    #[test]
    fn only_what_would_mix_up_disks_is_a_conflict() {
        let (own, mut guests, mut wired) =
            (papers(&[(1, "a")]), papers(&[(1, "a")]), papers(&[(1, "a")]));
        guests.subsystems.values_mut().for_each(|own| own.hosts = Uuid::max());
        wired.subsystems.values_mut().for_each(|own| own.listeners = Some(Vec::new()));
        let local = Papers { local: ["s".into()].into(), ..Papers::default() };
        let cases = [
            (wired, None),
            (papers(&[(1, "b")]), Some((true, "namespace 1 of s is a here, and b there"))),
            (papers(&[(2, "a")]), Some((true, "namespace 1 of s is namespace 2 of s there"))),
            (local, Some((true, "both serve s, and not both from Ceph"))),
            (
                papers(&[(1, "a"), (2, "b")]),
                Some((false, "s has a namespace 2 that is only there")),
            ),
            (guests, Some((false, "s has other hosts or rights there"))),
            (Papers::default(), Some((false, "s is only here"))),
        ];
        for (other, expected) in cases {
            let found = own.disagreement(&other);
            assert_eq!(found.as_ref().map(|own| (own.is_conflict(), own.words())), expected);
            let back = other.disagreement(&own).map(|own| own.is_conflict());
            assert_eq!(back, expected.map(|own| own.0));
        }
    }
}

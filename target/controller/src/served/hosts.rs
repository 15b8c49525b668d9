//! Who may use a subsystem, and which of its namespaces.

use std::collections::HashMap;

use nvme::{Nqn, Nsid};

use crate::topology::Host;

/// An allow list, with each host's namespaces in order. `None` lets any host in.
pub struct Hosts(Option<HashMap<Nqn, Host>>);

/// What an allow list says of one host's namespaces. The default is all of them, for writing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rights<'a> {
    shown: Option<&'a [Nsid]>,
    read_only: &'a [Nsid],
}

impl Hosts {
    pub(super) fn new(hosts: Option<Vec<Host>>) -> Self {
        let entry = |mut host: Host| {
            for list in host.namespaces.iter_mut().chain([&mut host.read_only]) {
                list.sort_unstable();
                list.dedup();
            }
            (host.nqn.clone(), host)
        };
        Self(hosts.map(|hosts| hosts.into_iter().map(entry).collect()))
    }

    /// In no order. `None` if any host may connect.
    pub fn listed(&self) -> Option<impl Iterator<Item = &Nqn>> {
        self.0.as_ref().map(HashMap::keys)
    }

    pub fn get(&self, host: &Nqn) -> Option<&Host> {
        self.0.as_ref()?.get(host)
    }

    pub fn allows(&self, host: &Nqn) -> bool {
        self.0.is_none() || self.get(host).is_some()
    }

    pub fn needs_authentication(&self, host: &Nqn) -> bool {
        self.get(host).is_some_and(|host| host.dhchap_key.is_some())
    }

    pub fn rights(&self, host: &Nqn) -> Rights<'_> {
        self.get(host).map_or_else(Rights::default, |host| Rights {
            shown: host.namespaces.as_deref(),
            read_only: &host.read_only,
        })
    }
}

impl<'a> Rights<'a> {
    /// In order. `None` is all of them.
    pub fn shown(self) -> Option<&'a [Nsid]> {
        self.shown
    }

    pub fn read_only(self) -> &'a [Nsid] {
        self.read_only
    }

    pub fn shows(self, nsid: Nsid) -> bool {
        self.shown.is_none_or(|shown| shown.binary_search(&nsid).is_ok())
    }

    pub fn lets_only_read(self, nsid: Nsid) -> bool {
        self.read_only.binary_search(&nsid).is_ok()
    }

    /// Those of the sorted `nsids` that are shown, at the cost of the shorter list.
    pub fn shown_among(self, nsids: &'a [Nsid]) -> impl Iterator<Item = Nsid> {
        let (walked, searched) = match self.shown {
            Some(shown) if shown.len() < nsids.len() => (shown, Some(nsids)),
            shown => (nsids, shown),
        };
        let in_both = move |nsid: &Nsid| searched.is_none_or(|own| own.binary_search(nsid).is_ok());
        walked.iter().copied().filter(in_both)
    }
}

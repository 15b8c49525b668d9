//! What a controller sees of the namespaces, and what it may do with them. It is worked out when
//! asked for, so a namespace that the controller does not use costs nothing.

use std::collections::BTreeMap;

use nvme::{Nsid, Status};

use crate::action::{Attachment, HostId};
use crate::controller::Controller;
use crate::controller::namespaces::Seen;
use crate::io::Access;
use crate::served::Served;
use crate::served::hosts::{Hosts, Rights};
use crate::served::namespace::{Facts, group_state};
use crate::served::subsystem::ServedSubsystem;
use crate::shape::Shape;
use crate::topology::{AnaState, Port, StoreId};

/// All that decides what Identify shows a controller of a namespace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Viewpoint<'a> {
    pub rights: Rights<'a>,
    pub sees_zoned: bool,
}

impl<'a> Viewpoint<'a> {
    pub fn new(hosts: &'a Hosts, controller: &Controller) -> Self {
        let sees_zoned = controller.properties().has_all_command_sets();
        Self { rights: hosts.rights(controller.host()), sees_zoned }
    }

    pub fn shows(self, nsid: Nsid, facts: &Facts) -> bool {
        self.rights.shows(nsid) && (self.sees_zoned || !facts.is_zoned())
    }

    /// `None` unless the namespace is active.
    pub fn shape(self, nsid: Nsid, facts: &Facts) -> Option<Shape> {
        let shape = facts.shape.filter(|_| self.shows(nsid, facts))?;
        Some(Shape { read_only: shape.read_only || self.rights.lets_only_read(nsid), ..shape })
    }
}

#[derive(Clone, Copy)]
pub struct Sight<'a> {
    subsystem: &'a ServedSubsystem,
    port: &'a Port,
    viewpoint: Viewpoint<'a>,
    host_id: HostId,
    write_cache: bool,
}

impl<'a> Sight<'a> {
    pub fn new(served: &'a Served, controller: &Controller) -> Self {
        let subsystem = served.subsystem(controller.subsystem());
        Self {
            subsystem,
            port: served.port(controller.origin().port).expect("a port outlives its controllers"),
            viewpoint: Viewpoint::new(subsystem.hosts(), controller),
            host_id: controller.host_id(),
            write_cache: controller.features().write_cache,
        }
    }

    pub fn subsystem(self) -> &'a ServedSubsystem {
        self.subsystem
    }

    /// The stores that a command for the whole controller covers, and whether it may write each.
    pub fn whole(self, controller: &Controller) -> BTreeMap<StoreId, bool> {
        /// Even if it has not used them. With all of 8,192, a crowd would delay Keep Alive.
        const FIRST_NAMESPACES: usize = 256;
        let first = self.visible_after(None).take(FIRST_NAMESPACES).filter_map(|(nsid, _)| {
            let seen = self.get(nsid)?;
            Some((seen.attachment.volume?, !seen.shape?.read_only))
        });
        let used = controller.namespaces().stores().map(|(store, shape)| (store, !shape.read_only));
        first.chain(used).collect()
    }

    pub fn rights(self) -> Rights<'a> {
        self.viewpoint.rights
    }

    /// `None` if the namespace is absent or masked.
    pub fn get(self, nsid: Nsid) -> Option<Seen> {
        let facts = self.subsystem.facts(nsid).filter(|facts| self.viewpoint.shows(nsid, facts))?;
        let (shape, (ana_group, ana)) = (self.viewpoint.shape(nsid, facts), facts.route(self.port));
        let access = if ana == AnaState::Inaccessible {
            Access::refused(Status::ANA_INACCESSIBLE)
        } else {
            let mut access = self.subsystem.arbiter(nsid).state().access(&self.host_id);
            access.fused = !facts.shared && !facts.is_zoned();
            access.write_cache = self.write_cache;
            if shape.is_some_and(|shape| shape.read_only) {
                access.write = Status::NAMESPACE_WRITE_PROTECTED;
            }
            access
        };
        Some(Seen { attachment: Attachment { volume: facts.store, access }, ana_group, ana, shape })
    }

    /// `None` unless the namespace is active.
    pub fn shape(self, nsid: Nsid) -> Option<Shape> {
        self.viewpoint.shape(nsid, self.subsystem.facts(nsid)?)
    }

    /// A namespace that takes commands through this controller now.
    pub fn accessible(self, nsid: Nsid) -> Result<Shape, Status> {
        let seen = self.get(nsid).ok_or(Status::INVALID_NAMESPACE)?;
        seen.shape.filter(|_| seen.ana != AnaState::Inaccessible).ok_or(Status::ANA_INACCESSIBLE)
    }

    /// In order, and active or not. `None` starts at the first.
    pub fn visible_after(self, after: Option<Nsid>) -> impl Iterator<Item = (Nsid, &'a Facts)> {
        let mask = self.rights().shown();
        let all = mask.is_none().then(|| self.subsystem.namespaces_after(after));
        let mask = mask.unwrap_or_default();
        let listed = mask[mask.partition_point(|&nsid| Some(nsid) <= after)..].iter();
        let listed = listed.filter_map(move |&nsid| Some((nsid, self.subsystem.facts(nsid)?)));
        let candidates = all.into_iter().flatten().chain(listed);
        candidates.filter(move |(_, facts)| self.viewpoint.sees_zoned || !facts.is_zoned())
    }

    /// The active zoned namespaces, in order.
    pub fn zoned(self) -> impl Iterator<Item = (Nsid, Shape)> {
        let shown = self.rights().shown_among(self.subsystem.zoned());
        shown.filter_map(move |nsid| Some((nsid, self.shape(nsid)?)))
    }

    /// Each ANA group that has active namespaces, with its state and those in order.
    pub fn groups(self) -> BTreeMap<u32, (AnaState, Vec<Nsid>)> {
        let hidden = if self.viewpoint.sees_zoned { &[] } else { self.subsystem.zoned() };
        let groups = self.subsystem.groups().iter().filter_map(|(&group, members)| {
            let shown = self.rights().shown_among(members);
            let nsids: Vec<_> = shown.filter(|nsid| hidden.binary_search(nsid).is_err()).collect();
            (!nsids.is_empty()).then(|| (group, (group_state(self.port, group), nsids)))
        });
        groups.collect()
    }
}

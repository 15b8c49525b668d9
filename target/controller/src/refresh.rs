//! What each controller sees of the namespaces, and what it may do with them.

use std::collections::BTreeSet;

use nvme::fabrics::Cc;
use nvme::{Nsid, Status};

use crate::action::{Attachment, ControllerId};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::controller::namespaces::Seen;
use crate::io::Access;
use crate::limits::LOST_ANA_GROUP;
use crate::outbox::Outbox;
use crate::served::Served;
use crate::served::subsystem::ServedSubsystem;
use crate::shape::Shape;
use crate::topology::{AnaState, Namespace, Port};

/// Brings a controller's view of one namespace, or of all, up to date.
pub fn refresh(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    only: Option<Nsid>,
    outbox: &mut Outbox,
) {
    // Until then it has no view and no I/O queue; from then on its view must never be stale.
    if !connections.admin_queue(id).is_established() {
        return;
    }
    let has_io_queues = connections.has_io_queues(id);
    let controller = connections.controller_mut(id);
    let subsystem = served.subsystem(controller.subsystem());
    let port = served.port(controller.origin().port).expect("a port outlives its controllers");
    let present = subsystem.namespaces().map(|namespace| namespace.settings().id);
    let nsids: BTreeSet<Nsid> = match only {
        Some(nsid) => [nsid].into(),
        None => present.chain(controller.namespaces().iter().map(|(nsid, _)| nsid)).collect(),
    };
    let updates =
        nsids.into_iter().map(|nsid| (nsid, see(served, controller, subsystem, port, nsid)));
    controller.see(updates.collect(), has_io_queues, served.attaches_all(subsystem), outbox);
}

/// What a controller sees of a namespace: nothing if it is absent or masked.
fn see(
    served: &Served,
    controller: &Controller,
    subsystem: &ServedSubsystem,
    port: &Port,
    nsid: Nsid,
) -> Option<Seen> {
    let namespace = subsystem.namespace(nsid)?;
    let (host, geometry, store) = (controller.host(), namespace.geometry(), namespace.store());
    let zoned = geometry.is_some_and(|geometry| geometry.zoned.is_some());
    if !subsystem.shows(host, nsid) || zoned && controller.properties().cc().css() != Cc::CSS_ALL {
        return None;
    }
    let Namespace { uuid, nguid, eui64, ana_group, shared, read_only, .. } = *namespace.settings();
    let read_only = read_only || subsystem.lets_only_read(host, nsid);
    let (ana_group, ana) = match store.filter(|&store| !served.is_stalled(store)) {
        Some(_) => (ana_group, port.ana.get(&ana_group).copied().unwrap_or_default()),
        None => (LOST_ANA_GROUP, AnaState::Inaccessible),
    };
    let access = if ana == AnaState::Inaccessible {
        Access::refused(Status::ANA_INACCESSIBLE)
    } else {
        let mut access = subsystem.arbiter(nsid).state().access(&controller.host_id());
        access.fused = !shared && !zoned;
        access.write_cache = controller.features().write_cache;
        if read_only {
            access.write = Status::NAMESPACE_WRITE_PROTECTED;
        }
        access
    };
    let shape = geometry.map(|geometry| Shape { geometry, uuid, nguid, eui64, read_only, shared });
    Some(Seen { attachment: Attachment { volume: store, access }, ana_group, ana, shape })
}

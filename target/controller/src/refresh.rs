//! Attachments: which namespaces reactors know of for each controller, and keeping those current.

use std::collections::BTreeSet;

use nvme::Nsid;

use crate::action::{Action, ControllerId};
use crate::connections::Connections;
use crate::outbox::Outbox;
use crate::served::Served;
use crate::sight::Sight;

/// Attaches a namespace if the controller sees it, even if reactors should know already.
pub fn attach(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    nsid: Nsid,
    outbox: &mut Outbox,
) {
    if let Some(seen) = sight(served, connections, id).and_then(|sight| sight.get(nsid)) {
        connections.set_attached(id, nsid, Some(seen));
        let changes = vec![(nsid, Some(seen.attachment))];
        outbox.push(Action::Attach { controller: id, changes });
    }
}

/// Takes a fresh look at these namespaces, and tells the reactors what differs.
pub fn refresh(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    nsids: impl IntoIterator<Item = Nsid>,
    outbox: &mut Outbox,
) {
    let Some(sight) = sight(served, connections, id) else { return };
    let attaches_all = served.attaches_all(sight.subsystem().namespace_count());
    let mut changes = Vec::new();
    for nsid in nsids {
        let old = connections.controller(id).namespaces().attached().get(&nsid);
        let new = (attaches_all || old.is_some()).then(|| sight.get(nsid)).flatten();
        if old != new.as_ref() {
            connections.set_attached(id, nsid, new);
            changes.push((nsid, new.map(|seen| seen.attachment)));
        }
    }
    if !changes.is_empty() {
        outbox.push(Action::Attach { controller: id, changes });
    }
}

/// Refreshes every namespace that is attached, or should be.
pub fn refresh_all(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    outbox: &mut Outbox,
) {
    let Some(sight) = sight(served, connections, id) else { return };
    let attached = connections.controller(id).namespaces().attached();
    let mut nsids: BTreeSet<Nsid> = attached.keys().copied().collect();
    if served.attaches_all(sight.subsystem().namespace_count()) {
        nsids.extend(sight.visible_after(None).map(|(nsid, _)| nsid));
    }
    refresh(served, connections, id, nsids, outbox);
}

/// Until it is established a controller has no attachments and no I/O queue; from then on they must
/// never be stale.
fn sight<'a>(served: &'a Served, connections: &Connections, id: ControllerId) -> Option<Sight<'a>> {
    let controller = connections.controllers().get(id)?;
    controller.is_established().then(|| Sight::new(served, controller))
}

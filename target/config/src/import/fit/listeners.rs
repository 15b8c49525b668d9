//! One set of listeners for all subsystems, and the ANA states on each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use controller::Transport;
use controller::limits::MAX_ANA_GROUP;

use crate::DEFAULT_PORT;
use crate::import::draft::{Draft, Endpoint, Listeners, States, namespace_title};

const GROUPS: std::ops::RangeInclusive<u64> = 1..=MAX_ANA_GROUP as u64;

fn endpoints(draft: &Draft) -> BTreeSet<Endpoint> {
    let routes = draft.subsystems.iter().flat_map(|subsystem| subsystem.routes.keys());
    routes.chain(&draft.discovery).copied().collect()
}

/// A wildcard and an address that it covers cannot both be listened on.
pub fn resolve_wildcards(draft: &mut Draft) {
    let all = endpoints(draft);
    let socket = |own: &Endpoint| (own.transport, own.address.port(), own.address.is_ipv4());
    for wildcard in all.iter().filter(|own| own.address.ip().is_unspecified()) {
        let covered = all.iter().filter(|&own| own != wildcard && socket(own) == socket(wildcard));
        let covered: Vec<_> = covered.copied().collect();
        let adds_nothing = draft.subsystems.iter().all(|subsystem| {
            let mut routes = covered.iter().filter_map(|own| subsystem.routes.get(own));
            routes.all(|states| subsystem.routes.get(wildcard) == Some(states))
        });
        if adds_nothing {
            covered.iter().for_each(|own| absorb(draft, own, wildcard));
        } else {
            narrow(draft, wildcard, &covered);
        }
    }
}

fn absorb(draft: &mut Draft, covered: &Endpoint, wildcard: &Endpoint) {
    draft.notes.add(format!("listener {covered}"), format!("{wildcard} covers it"));
    draft.discovery.retain(|own| own != covered);
    draft.subsystems.iter_mut().for_each(|subsystem| _ = subsystem.routes.remove(covered));
}

/// The other way round would put a subsystem on networks that it was not on.
fn narrow(draft: &mut Draft, wildcard: &Endpoint, covered: &[Endpoint]) {
    let names: Vec<_> = covered.iter().map(Endpoint::to_string).collect();
    let remark = format!(
        "it overlaps {}, where its subsystems now are; add a listener for each other address that \
         hosts use",
        names.join(" and ")
    );
    draft.notes.add(format!("listener {wildcard}"), remark);
    draft.discovery.retain(|own| own != wildcard);
    for subsystem in &mut draft.subsystems {
        let Some(states) = subsystem.routes.remove(wildcard) else { continue };
        for &endpoint in covered {
            subsystem.routes.entry(endpoint).or_insert_with(|| states.clone());
        }
    }
}

pub fn gather(draft: &mut Draft) -> Listeners {
    let mut listeners: Listeners =
        endpoints(draft).into_iter().map(|endpoint| (endpoint, BTreeMap::new())).collect();
    for subsystem in draft.subsystems.iter().filter(|subsystem| subsystem.routes.is_empty()) {
        let remark = "it is on no listener, so no host reaches it; name one under its `listeners`";
        draft.notes.add(&subsystem.nqn, remark);
    }
    assign_groups(draft, &mut listeners);
    if listeners.is_empty() {
        let address = (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into();
        let stand_in = Endpoint { transport: Transport::Tcp, address };
        let remark = format!("none can be carried over; {stand_in} stands in, with no subsystem");
        draft.notes.add("listeners", remark);
        listeners.insert(stand_in, BTreeMap::new());
    }
    listeners
}

/// Here a group has one state on a listener, whatever the subsystem. A namespace whose group is
/// out of range, or has other states already, moves to a group that has the states it needs.
fn assign_groups(draft: &mut Draft, listeners: &mut Listeners) {
    let mut displaced = Vec::new();
    for subsystem in &mut draft.subsystems {
        for namespace in subsystem.namespaces.iter_mut().filter(|own| !own.disk.unservable) {
            let group = namespace.ana_group;
            if !(GROUPS.contains(&group) && claim(listeners, &subsystem.routes, group, group)) {
                displaced.push((&subsystem.nqn, &subsystem.routes, namespace));
            }
        }
    }
    for (nqn, routes, namespace) in displaced {
        let old = namespace.ana_group;
        let Some(new) = GROUPS.clone().find(|&new| claim(listeners, routes, old, new)) else {
            namespace.disk.rule_out(format!("none of {MAX_ANA_GROUP} ANA groups has its states"));
            continue;
        };
        let remark =
            format!("the number of its ANA group, which is now {new}, with the same states");
        draft.notes.add(namespace_title(nqn, namespace.id), remark);
        namespace.ana_group = new;
    }
    // Groups that are empty for now.
    for (endpoint, states) in draft.subsystems.iter().flat_map(|subsystem| &subsystem.routes) {
        for (&group, &state) in states.groups.range(GROUPS) {
            listeners.entry(*endpoint).or_default().entry(group).or_insert(state);
        }
    }
}

/// Gives `new` the states that `old` has on `routes`, unless it has others.
fn claim(
    listeners: &mut Listeners,
    routes: &BTreeMap<Endpoint, States>,
    old: u64,
    new: u64,
) -> bool {
    let fits = routes.iter().all(|(endpoint, states)| {
        listeners[endpoint].get(&new).is_none_or(|&state| state == states.of(old))
    });
    if fits {
        for (endpoint, states) in routes {
            listeners.entry(*endpoint).or_default().insert(new, states.of(old));
        }
    }
    fits
}

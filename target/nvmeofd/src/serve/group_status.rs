//! The group, for `status`.

use std::collections::{BTreeMap, BTreeSet};

use config::{Config, Diagnostic, Subsystem};
use group::{Entry, Roster, Standing};

use super::membership::Membership;
use crate::view::{self, Notice};

pub fn group_status(membership: &Membership, config: &Config) -> view::Group {
    let (group, roster) = (&membership.group, membership.group.roster());
    let own = group.problem().map(|own| Diagnostic::new(own.cause, own.cure));
    let unreached = config.subsystems.iter().flat_map(|own| unreached(&roster, own));
    let papers = roster.live().find(|own| own.1.name == group.name()).map(|own| &own.1.papers);
    let differences = group.others(&roster).filter_map(|other| {
        let words = papers?.disagreement(&other.papers)?;
        let cause = format!("this target disagrees with `{}`: {}", other.name, words.words());
        Some(Diagnostic::new(cause, "give both the same subsystems and Ceph pools, and reload"))
    });
    let words = |own| Notice::from(own).to_string();
    view::Group {
        name: membership.name(),
        target: group.name().into(),
        is_member: group.problem().is_none(),
        members: roster.members.iter().map(|(&number, own)| member(&roster, number, own)).collect(),
        last_failover: roster.last_failover.as_ref().map(|own| view::Failover {
            from: own.from.clone(),
            by: own.by.clone(),
            namespaces: own.namespaces as u64,
            time: own.date,
        }),
        problems: own.into_iter().chain(unreached).map(words).collect(),
        warnings: differences.map(words).collect(),
    }
}

fn member(roster: &Roster, number: u64, entry: &Entry) -> view::Member {
    view::Member {
        name: entry.name.clone(),
        state: match entry.standing {
            Standing::Serving => "serving",
            Standing::Draining => "draining",
            _ => "evicted",
        }
        .into(),
        client: entry.address.clone(),
        listeners: entry.papers.listeners.iter().map(|own| entry.address_of(own)).collect(),
        namespaces: roster.seats.values().filter(|seat| seat.owner == Some(number)).count() as u64,
    }
}

/// One for each host and owner, where the host is connected to the group and not to that owner.
fn unreached(roster: &Roster, subsystem: &Subsystem) -> Vec<Diagnostic> {
    let nqn = subsystem.nqn.as_str();
    let guests: BTreeSet<_> = roster.live().flat_map(|own| own.1.guests_of(nqn)).collect();
    let hosts = subsystem.hosts.iter().flatten();
    let masks: BTreeMap<_, _> =
        hosts.map(|own| (own.rights.nqn.as_str(), &own.rights.namespaces)).collect();
    let mut first = BTreeMap::new();
    for namespace in &subsystem.namespaces {
        let Some(owner) = roster.owner(namespace.uuid) else { continue };
        let sees = |host: &str| {
            masks
                .get(host)
                .is_none_or(|own| own.as_ref().is_none_or(|own| own.contains(&namespace.id)))
        };
        for host in guests.iter().filter(|host| !owner.has_guest(nqn, host) && sees(host)) {
            first.entry((host, &owner.name)).or_insert(namespace.id);
        }
    }
    let explain = |((host, owner), nsid)| {
        let cause =
            format!("{host} cannot reach `{owner}`, the owner of namespace {nsid} of {nqn}");
        Diagnostic::new(cause, "run `nvme connect-all` on that host, or drain that target")
    };
    first.into_iter().map(explain).collect()
}

//! A draft that has been made to fit, as YAML.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{Display, Write};

use controller::AnaState;
use controller::limits::MAX_NSID;
use uuid::Uuid;

use super::draft::*;
use super::notes::Notes;
use super::text::quoted;
use crate::transport_name;

/// Keys and values, in the order in which they are written.
#[derive(Default)]
struct Entry(Vec<(&'static str, Field)>);

enum Field {
    Line(String),
    Entries(Vec<Entry>),
}

pub fn yaml(draft: &Draft, listeners: &Listeners, left_out: &[String]) -> String {
    let mut yaml: String =
        left_out.iter().map(|note| format!("# Not carried over: {note}\n")).collect();
    let top = Entry::default()
        .list("listen", listeners.iter().map(|(endpoint, ana)| listener(endpoint, ana)))
        .list("referrals", draft.referrals.iter().map(|own| endpoint(Entry::default(), own)))
        .list("subsystems", draft.subsystems.iter().map(subsystem));
    top.write(&mut yaml, 0);
    yaml
}

/// Why each is left out, and the entry that would serve it as it was.
pub fn missing_namespaces(draft: &Draft) -> Notes {
    let mut notes = Notes::default();
    for subsystem in &draft.subsystems {
        let (served, missing): (Vec<_>, Vec<_>) =
            subsystem.namespaces.iter().partition(|namespace| namespace.is_served());
        let taken: HashSet<_> = served.iter().map(|namespace| namespace.id).collect();
        for own in missing {
            let mut remark = own.disk.obstacles.join("; ");
            if !own.disk.unservable {
                remark += &advice(subsystem, own, !taken.contains(&own.id));
            }
            notes.add(namespace_title(&subsystem.nqn, own.id), remark);
        }
    }
    notes
}

fn advice(subsystem: &Subsystem, own: &Namespace, id_is_free: bool) -> String {
    let keeps_id = id_is_free && (1..=MAX_NSID.into()).contains(&own.id);
    let id = if keeps_id { own.id.to_string() } else { "ID".into() };
    let mut advice = format!(". To serve it, add `- {}`", namespace(own, id).inline());
    if own.disk.block_size == BlockSize::Unknown {
        advice += ", where SIZE must be the block size that hosts see now";
    }
    match &own.only_for {
        Some(hosts) if hosts.is_empty() => advice += "; no host saw it",
        Some(hosts) => {
            advice += &format!("; put it in `namespaces` of only {}", hosts.join(" and "))
        }
        None if subsystem.hosts.iter().any(|host| host.namespaces.is_some()) => {
            advice += "; put it in `namespaces` of every host";
        }
        None => {}
    }
    advice
}

fn endpoint(entry: Entry, own: &Endpoint) -> Entry {
    entry
        .with("transport", transport_name(own.transport))
        .with("address", quoted(&own.address.ip().to_string()))
        .with("port", own.address.port())
}

fn name(Endpoint { transport, address }: &Endpoint) -> String {
    quoted(&format!("{}-{}-{}", transport_name(*transport), address.ip(), address.port()))
}

fn listener(own: &Endpoint, ana: &BTreeMap<u64, AnaState>) -> Entry {
    let states = ana.iter().filter_map(|(group, state)| match state {
        AnaState::Optimized => None,
        AnaState::NonOptimized => Some(format!("{group}: non_optimized")),
        AnaState::Inaccessible => Some(format!("{group}: inaccessible")),
    });
    let named = Entry::default().with("name", name(own));
    endpoint(named, own).maybe("ana", mapping(states))
}

fn subsystem(own: &Subsystem) -> Entry {
    let served = own.namespaces.iter().filter(|namespace| namespace.is_served());
    let unlisted = if own.any_host { "any" } else { "[]" };
    Entry::default()
        .with("nqn", quoted(&own.nqn))
        .maybe("serial", own.serial.as_deref().map(quoted))
        .maybe("model", own.model.as_deref().map(quoted))
        .maybe("cntlid_min", own.cntlid_min)
        .maybe("cntlid_max", own.cntlid_max)
        // Always written: the default is every listener, also those that are only for discovery.
        .with("listeners", sequence(own.routes.keys().map(name)))
        .maybe("hosts", own.hosts.is_empty().then_some(unlisted))
        .list("hosts", own.hosts.iter().map(host))
        .list("namespaces", served.map(|own| namespace(own, own.id)))
}

fn host(own: &Host) -> Entry {
    let file = |key: &Option<Key>| key.as_ref()?.file.as_deref().map(quoted);
    Entry::default()
        .with("nqn", quoted(&own.nqn))
        .maybe("namespaces", own.namespaces.as_ref().map(|ids| sequence(ids.iter())))
        .maybe("dhchap_key_file", file(&own.key))
        .maybe("dhchap_ctrl_key_file", file(&own.ctrl_key))
        .maybe("dhchap_hash", own.hash.as_ref())
        .maybe("dhchap_group", own.group.as_ref())
}

fn namespace(own: &Namespace, id: impl Display) -> Entry {
    let (entry, disk) = (Entry::default().with("id", id), &own.disk);
    let entry = match &disk.store {
        Store::Path(path) => entry.with("path", quoted(path)),
        Store::Null { bytes } => entry.with("backend", quoted("null")).with("size", bytes),
        Store::Missing => entry.with("path", "PATH"),
    };
    let block_size = match disk.block_size {
        BlockSize::Bytes(bytes) => Some(bytes.to_string()),
        BlockSize::OfTheDevice => None,
        BlockSize::Unknown => Some("SIZE".into()),
    };
    let limits = [
        disk.iops.map(|iops| format!("iops: {iops}")),
        disk.mebibytes_per_second.map(|size| format!("bandwidth: {size}MiB")),
    ];
    // The old target served the bytes as they are, whatever hosts have written there.
    let is_raw = !matches!(disk.store, Store::Null { .. });
    entry
        .maybe("format", is_raw.then_some("raw"))
        .maybe("block_size", block_size)
        .maybe("cache", disk.buffered.then_some("buffered"))
        .maybe("read_only", disk.read_only.then_some(true))
        .maybe("uuid", own.uuid.map(Uuid::from_u128))
        .with("nguid", own.nguid.map_or("none".into(), |id| format!("\"{id:032x}\"")))
        .maybe("eui64", own.eui64.map(|id| format!("\"{id:016x}\"")))
        .maybe("ana_group", Some(own.ana_group).filter(|&group| group != 1))
        .maybe("limits", mapping(limits.into_iter().flatten()))
}

impl Entry {
    fn with(self, key: &'static str, value: impl Display) -> Self {
        self.maybe(key, Some(value))
    }

    fn maybe(mut self, key: &'static str, value: Option<impl Display>) -> Self {
        self.0.extend(value.map(|value| (key, Field::Line(value.to_string()))));
        self
    }

    /// Nothing, if it is empty.
    fn list(mut self, key: &'static str, entries: impl Iterator<Item = Entry>) -> Self {
        let entries: Vec<_> = entries.collect();
        self.0.extend((!entries.is_empty()).then_some((key, Field::Entries(entries))));
        self
    }

    /// Every entry but the outermost is an item of a list.
    fn write(&self, yaml: &mut String, indent: usize) {
        for (index, (key, field)) in self.0.iter().enumerate() {
            let lead = if index == 0 && indent > 0 { "- " } else { "" };
            let _ = write!(yaml, "{lead:>indent$}{key}:");
            match field {
                Field::Line(value) => _ = writeln!(yaml, " {value}"),
                Field::Entries(entries) => {
                    yaml.push('\n');
                    entries.iter().for_each(|entry| entry.write(yaml, indent + 4));
                }
            }
        }
    }

    fn inline(&self) -> String {
        let lines = self.0.iter().filter_map(|(key, field)| match field {
            Field::Line(value) => Some(format!("{key}: {value}")),
            Field::Entries(_) => None,
        });
        mapping(lines).unwrap_or_default()
    }
}

fn sequence(items: impl Iterator<Item = impl Display>) -> String {
    format!("[{}]", items.map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

/// `None` if it is empty.
fn mapping(pairs: impl Iterator<Item = String>) -> Option<String> {
    let pairs: Vec<_> = pairs.collect();
    (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(", ")))
}

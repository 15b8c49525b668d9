//! Who may connect, with which keys, and what each of them sees.

use std::collections::{HashMap, HashSet};

use crate::import::draft::{Draft, Host, Key, Subsystem, namespace_title};
use crate::import::notes::Notes;
use crate::import::text::{holds_key, is_nqn, is_path};

/// The files that the user is asked to write, by host, role and the source's name for the key.
#[derive(Default)]
struct KeyFiles {
    files: HashMap<(String, &'static str, String), String>,
    taken: HashSet<String>,
}

pub fn fit(draft: &mut Draft) {
    let mut files = KeyFiles::default();
    for subsystem in &mut draft.subsystems {
        let notes = &mut draft.notes;
        if subsystem.any_host {
            open(subsystem, notes);
        }
        names(subsystem, notes);
        masks(subsystem, notes);
        subsystem.hosts.iter_mut().for_each(|host| files.assign(host, &subsystem.nqn, notes));
    }
}

/// `hosts: any` treats all hosts alike, so a subsystem that tells them apart needs a list.
fn open(subsystem: &mut Subsystem, notes: &mut Notes) {
    let served = subsystem.namespaces.iter().filter(|namespace| namespace.is_served());
    let favoured: Vec<_> = served.flat_map(|own| own.only_for.iter().flatten()).collect();
    if !favoured.is_empty() {
        let mut listed: HashSet<_> = subsystem.hosts.iter().map(|host| host.nqn.clone()).collect();
        for nqn in favoured.into_iter().filter(|&nqn| listed.insert(nqn.clone())) {
            subsystem.hosts.push(Host { nqn: nqn.clone(), ..Host::default() });
        }
        subsystem.any_host = false;
        let remark = "access for any host, as masking needs a list of hosts; add each other host \
                      with the `namespaces` that are not masked";
        return notes.add(&subsystem.nqn, remark);
    }
    for host in subsystem.hosts.drain(..) {
        let remark = match host.key {
            Some(_) => "its key, as the subsystem lets any host in; list its `hosts` to use keys",
            None => "its entry, as the subsystem lets any host in",
        };
        notes.add(format!("host {} of {}", host.nqn, subsystem.nqn), remark);
    }
    for namespace in subsystem.namespaces.iter_mut().filter(|own| own.only_for.is_some()) {
        namespace.disk.leave_out("it is masked, so `hosts` must become a list before it is added");
    }
}

fn names(subsystem: &mut Subsystem, notes: &mut Notes) {
    let mut seen = HashSet::new();
    // If a host stands twice, the entry that asks for a key is the one to keep.
    let keyed = subsystem.hosts.iter().filter(|host| host.key.is_some());
    let keyed: HashSet<_> = keyed.map(|host| host.nqn.clone()).collect();
    subsystem.hosts.retain(|Host { nqn, key, .. }| {
        let fault = if !is_nqn(nqn) {
            "this cannot be a host's name"
        } else if (key.is_none() && keyed.contains(nqn)) || !seen.insert(nqn.clone()) {
            "a second entry for it"
        } else {
            return true;
        };
        notes.add(format!("host `{nqn}` of {}", subsystem.nqn), fault);
        false
    });
}

/// Every host gets a list even if the masked namespaces are left out, so that one that is added by
/// hand is not shown to all.
fn masks(subsystem: &mut Subsystem, notes: &mut Notes) {
    if subsystem.any_host || subsystem.namespaces.iter().all(|own| own.only_for.is_none()) {
        return;
    }
    let hosts = subsystem.hosts.iter().map(|host| (host.nqn.clone(), Vec::new()));
    let mut lists: HashMap<_, _> = hosts.collect();
    for namespace in &mut subsystem.namespaces {
        let (id, is_served) = (namespace.id, namespace.is_served());
        let Some(viewers) = &mut namespace.only_for else {
            lists.values_mut().filter(|_| is_served).for_each(|list| list.push(id));
            continue;
        };
        viewers.retain(|nqn| {
            let Some(list) = lists.get_mut(nqn) else {
                let remark = format!("its place for {nqn}, which the subsystem does not let in");
                notes.add(namespace_title(&subsystem.nqn, id), remark);
                return false;
            };
            list.extend(is_served.then_some(id));
            true
        });
        if is_served && viewers.is_empty() {
            let remark = "it is masked and the source shows it to no host; put it in `namespaces` \
                          of those that are to see it";
            notes.add(namespace_title(&subsystem.nqn, id), remark);
        }
    }
    for host in &mut subsystem.hosts {
        let list = host.namespaces.insert(lists.remove(&host.nqn).unwrap_or_default());
        list.sort_unstable();
        list.dedup();
    }
}

impl KeyFiles {
    /// A key never goes in the YAML, but its host must not be let in without one.
    fn assign(&mut self, host: &mut Host, subsystem: &str, notes: &mut Notes) {
        let title = format!("host {}", host.nqn);
        let Some(key) = &host.key else {
            if host.ctrl_key.take().is_some() {
                notes.add(title, "the target's key, which is of no use unless the host has one");
            }
            (host.hash, host.group) = (None, None);
            return;
        };
        let is_shared =
            |own: &&mut Key| own.name == key.name || (own.file.is_some() && own.file == key.file);
        if let Some(ctrl_key) = host.ctrl_key.as_mut().filter(is_shared) {
            notes.add(
                title,
                "one key for both sides; make the target another, and give it to the host",
            );
            ctrl_key.file = None;
        }
        for (role, key) in [("dhchap_key", &mut host.key), ("dhchap_ctrl_key", &mut host.ctrl_key)]
        {
            let Some(key) = key.as_mut().filter(|key| !key.file.as_deref().is_some_and(is_path))
            else {
                continue;
            };
            let file = self.file(&host.nqn, role, &key.name);
            let remark = format!("write it to {file}, beside the YAML");
            notes.add(format!("the {role} of {} in {subsystem}", host.nqn), remark);
            key.file = Some(file);
        }
    }

    fn file(&mut self, nqn: &str, role: &'static str, name: &str) -> String {
        let file = self.files.entry((nqn.into(), role, name.into())).or_insert_with(|| {
            let is_odd = |character: char| !character.is_ascii_alphanumeric() && character != '.';
            let stem = nqn.replace(is_odd, "-");
            // The reader refuses a path that looks like a key.
            let stem = if holds_key(&stem) { stem.to_lowercase() } else { stem };
            let ending = role.replace('_', "-");
            let numbered = (2..).map(|number| format!("keys/{stem}.{number}.{ending}"));
            let mut names = [format!("keys/{stem}.{ending}")].into_iter().chain(numbered);
            names.find(|name| self.taken.insert(name.clone())).expect("the numbers have no end")
        });
        file.clone()
    }
}

//! The kernel target's configuration, as nvmetcli saves it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use controller::{AnaState, Transport};
use nvme::Nqn;

use super::draft::*;
use super::notes::Notes;
use super::source::{Node, Setting};

/// nvmet serves a file in the blocks of its file system, up to this size.
const MAX_FILE_BLOCK_BYTES: u64 = 4096;

const PROTECTION: Setting = ("pi_enable", &[], "as protection information is not served");
const SUBSYSTEM: &[Setting] = &[
    PROTECTION,
    ("firmware", &[], "as hosts are shown nvmeofd's own version"),
    ("version", &[], "as hosts are shown the NVMe version that nvmeofd follows"),
    ("ieee_oui", &[], "as it cannot be set"),
    ("vendor_id", &[], "as it cannot be set"),
    ("subsys_vendor_id", &[], "as it cannot be set"),
    ("qid_max", &["128"], "as `engine.max_queues_per_host` is one limit for all subsystems"),
];

pub fn convert(root: Node, draft: &mut Draft) {
    let name = [("nqn", &[Nqn::DISCOVERY][..], "as discovery answers only to its standard name")];
    root.get("discovery").lose(&name, "discovery", &mut draft.notes);
    let mut hosts = HashMap::new();
    for node in root.get("hosts").items() {
        hosts.extend(node.get("nqn").text().map(|nqn| (nqn, node)));
    }
    for node in root.get("subsystems").items() {
        draft.subsystems.push(subsystem(node, &hosts, &mut draft.notes));
    }
    let listed = draft.subsystems.iter().flat_map(|subsystem| &subsystem.hosts);
    listed.for_each(|host| _ = hosts.remove(&host.nqn));
    let mut unlisted: Vec<_> = hosts.into_iter().collect();
    unlisted.sort_by(|(one, _), (other, _)| one.cmp(other));
    for (nqn, node) in unlisted {
        node.dismiss();
        draft.notes.add(format!("host {nqn}"), "no subsystem lists it");
    }
    for node in root.get("ports").items() {
        let is_carried = port(node, draft).is_some();
        referrals(node, is_carried, draft);
        if !is_carried {
            node.dismiss();
        }
    }
    if draft.discovery.len() > 1 {
        let remark = "each port showed only its own subsystems and referrals; now each shows a host \
                      every listener of the subsystems that it may use, and every referral";
        draft.notes.add("discovery", remark);
    }
}

fn port(node: Node, draft: &mut Draft) -> Option<()> {
    let endpoint = Endpoint::read(node.get("addr"), "address", &mut draft.notes)?;
    let (title, notes) = (format!("listener {endpoint}"), &mut draft.notes);
    node.name(&title);
    // It only tells the ports apart in the discovery log.
    node.get("portid").dismiss();
    let linked: Vec<_> = node.get("subsystems").items().filter_map(Node::text).collect();
    security(node.get("addr"), &title, notes)?;
    if linked.is_empty() {
        notes.add(&title, "staying closed while it has no subsystem; discovery answers there");
    }
    node.get("param").lose(&[PROTECTION], &title, notes);
    node.get("param").tuning_keys("ports", &["inline_data_size", "max_queue_size", "mdts"]);
    let ip = endpoint.address.ip();
    if endpoint.transport == Transport::Tcp && ip.is_ipv6() && ip.is_unspecified() {
        notes.add(&title, "nvmet took IPv4 there too; if hosts use that, add one on 0.0.0.0");
    }
    let states = states(node, &title, notes);
    for nqn in linked {
        match draft.subsystems.iter_mut().find(|subsystem| subsystem.nqn == nqn) {
            Some(subsystem) => {
                if *subsystem.routes.entry(endpoint).or_insert(states.clone()) != states {
                    notes.add(&title, "the ANA states of a second port with this address");
                }
            }
            None => notes.add(&title, format!("its link to {nqn}, which the source lacks")),
        }
    }
    draft.discovery.push(endpoint);
    Some(())
}

/// `None` if hosts must use TLS.
fn security(address: Node, title: &str, notes: &mut Notes) -> Option<()> {
    let (kind, demand) = (address.get("tsas").word(), address.get("treq").word());
    match (kind.starts_with("tls"), demand.as_str()) {
        (true, "not required") => notes.add(title, "TLS; hosts can connect only without it"),
        (true, _) => {
            notes.add(title, NEEDS_TLS);
            return None;
        }
        (false, "required") => notes.add(title, "`treq`, as discovery asks for no secure channel"),
        (false, _) => {}
    }
    Some(())
}

/// A group that a port does not list is inaccessible there, except the first.
fn states(port: Node, title: &str, notes: &mut Notes) -> States {
    let mut groups = std::collections::BTreeMap::from([(1, AnaState::Optimized)]);
    for group in port.get("ana_groups").items() {
        if let Some(id) = group.get("grpid").number() {
            groups.insert(id, ana_state(group.get("ana").get("state"), title, notes));
        }
    }
    States { groups, others: AnaState::Inaccessible }
}

fn referrals(port: Node, port_is_carried: bool, draft: &mut Draft) {
    for node in port.get("referrals").items() {
        match referral(node, &mut draft.notes) {
            Some(endpoint) if port_is_carried => draft.referrals.push(endpoint),
            Some(endpoint) => {
                draft.notes.add(format!("referral {endpoint}"), "its port is left out")
            }
            None => node.dismiss(),
        }
    }
}

fn referral(node: Node, notes: &mut Notes) -> Option<Endpoint> {
    let endpoint = Endpoint::read(node.get("addr"), "referral", notes)?;
    let title = format!("referral {endpoint}");
    node.name(&title);
    node.get("name").dismiss();
    node.get("addr").get("portid").dismiss();
    if !node.get("enable").is_yes() {
        notes.add(title, "it is not enabled");
        return None;
    }
    security(node.get("addr"), &title, notes)?;
    Some(endpoint)
}

fn subsystem(node: Node, hosts: &HashMap<String, Node>, notes: &mut Notes) -> Subsystem {
    let (nqn, attr) = (node.get("nqn").text().unwrap_or_default(), node.get("attr"));
    node.name(&nqn);
    attr.lose(SUBSYSTEM, &nqn, notes);
    node.get("passthru").one_or_many().for_each(|node| passthrough(node, &nqn, notes));
    let serial = attr.get("serial").text();
    if serial.is_none() {
        notes.add(&nqn, "no serial number was saved, so hosts will see another");
    }
    let allowed = node.get("allowed_hosts").items().filter_map(Node::text);
    let mut namespaces: Vec<_> =
        node.get("namespaces").items().map(|node| namespace(node, &nqn, notes)).collect();
    namespaces.sort_by_key(|namespace| namespace.id);
    if namespaces.is_empty() && !node.get("passthru").exists() {
        notes.add(&nqn, "any passthrough, which older releases of nvmetcli do not save");
    }
    Subsystem {
        serial,
        model: attr.get("model").text().or(Some("Linux".into())),
        cntlid_min: attr.get("cntlid_min").number(),
        cntlid_max: attr.get("cntlid_max").number(),
        any_host: attr.get("allow_any_host").is_yes(),
        hosts: allowed.map(|nqn| host(hosts.get(&nqn).copied(), nqn, notes)).collect(),
        namespaces,
        nqn,
        ..Subsystem::default()
    }
}

/// nvmetcli does not always save whether it is enabled, so a path is taken to mean that it is.
fn passthrough(node: Node, nqn: &str, notes: &mut Notes) {
    node.dismiss();
    let path = path(node.get("device"));
    if path.is_some() || node.get("enable").is_on() {
        let path = path.map(|path| format!(" {path}")).unwrap_or_default();
        let cure =
            "add the /dev/ngXnY of each of its namespaces, with the identities that hosts see";
        notes.add(nqn, format!("passthrough of the whole controller{path}; {cure}"));
    }
}

fn path(device: Node) -> Option<String> {
    device.get("path").text().filter(|path| path != "(null)")
}

fn host(node: Option<Node>, nqn: String, notes: &mut Notes) -> Host {
    let title = format!("host {nqn}");
    let field = |name: &str| {
        let forms = [node?.get("dhchap").get(name), node?.get(&format!("dhchap_{name}"))];
        forms.into_iter().find(|field| field.exists())
    };
    node.inspect(|node| node.name(&title));
    if field("key").is_none() {
        let remark = "the source does not say whether it has a key, and it is let in without one; \
                      if it has, import the live tree instead";
        notes.add(&title, remark);
    }
    let key = |name: &str| {
        let held = field(name).is_some_and(Node::is_on);
        held.then(|| Key { name: name.into(), file: None })
    };
    let choice = |name, choices: &[&str]| {
        field(name)?.parse(|text| {
            let word = text.trim().trim_start_matches("hmac(").trim_end_matches(')');
            let chosen = choices.contains(&word).then(|| Some(word.to_owned()));
            chosen.or(matches!(word, "" | "null" | "none").then_some(None))
        })?
    };
    let (key, ctrl_key) = (key("key"), key("ctrl_key"));
    let (hash, group) = (choice("hash", HASHES), choice("dhgroup", GROUPS));
    Host { key, ctrl_key, hash, group, nqn, namespaces: None }
}

fn namespace(node: Node, nqn: &str, notes: &mut Notes) -> Namespace {
    let (id, device) = (node.get("nsid").number().unwrap_or(0), node.get("device"));
    let title = namespace_title(nqn, id);
    node.name(&title);
    node.tuning_keys("namespaces", &["p2pmem"]);
    if node.get("resv").get("enable").is_on() {
        notes.add(&title, RESERVATIONS);
    }
    let mut disk = Disk { buffered: node.get("buffered_io").is_on(), ..Disk::default() };
    if !node.get("enable").is_yes() {
        disk.leave_out("it is not enabled");
    }
    match path(device) {
        Some(path) => {
            disk.block_size = block_size(&path, node.get("buffered_io"), &title, notes);
            disk.store = Store::Path(path);
        }
        None => disk.rule_out("it has no path"),
    }
    let groups = [node.get("ana").get("grpid").number(), node.get("ana_grpid").number()];
    Namespace {
        id,
        disk,
        uuid: device.get("uuid").identifier(32),
        nguid: device.get("nguid").identifier(32),
        ana_group: groups.into_iter().flatten().find(|&group| group > 0).unwrap_or(1),
        ..Namespace::default()
    }
}

/// What nvmet gives hosts, which no attribute shows.
fn block_size(path: &str, buffered: Node, title: &str, notes: &mut Notes) -> BlockSize {
    match std::fs::metadata(path) {
        Ok(file) if file.is_file() => BlockSize::Bytes(file.blksize().min(MAX_FILE_BLOCK_BYTES)),
        Err(_) if !path.starts_with("/dev/") || path.starts_with("/dev/shm/") => {
            let remark = "its path is not found here, so it is taken for a file with the usual \
                          4096-byte blocks; import on the target to have that looked up";
            notes.add(title, remark);
            BlockSize::Bytes(MAX_FILE_BLOCK_BYTES)
        }
        // A buffered device is opened as a file of /dev.
        _ if buffered.is_on() => BlockSize::Bytes(MAX_FILE_BLOCK_BYTES),
        _ if buffered.exists() => BlockSize::OfTheDevice,
        _ => {
            let remark = "nvmetcli does not save `buffered_io`, with which nvmet serves any device \
                          in 4096-byte blocks; if it is on, import the live tree instead";
            notes.add(title, remark);
            BlockSize::OfTheDevice
        }
    }
}

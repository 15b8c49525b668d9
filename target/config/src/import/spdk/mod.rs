//! SPDK's configuration: a list of the calls that would build it.

mod bdev;
mod calls;
mod settings;

use std::collections::HashMap;

use controller::Transport;
use nvme::Nqn;

use super::draft::*;
use super::notes::Notes;
use super::source::{Node, Setting};
use bdev::Bdevs;
use calls::{Call, Calls};
use settings::Settings;

const SUBSYSTEM: &[Setting] = &[
    ("passthrough", &[], "as namespace IDs and admin commands do not reach devices"),
    ("enable_nssr", &[], "as a subsystem reset does not reach devices"),
    ("admin_label", &[], "as discovery shows no labels"),
];
const SUBSYSTEM_TUNING: &[&str] =
    &["dmrsl", "max_discard_size_kib", "max_namespaces", "max_write_zeroes_size_kib", "wzsl"];
const NAMESPACE: &[Setting] = &[("hide_metadata", &[], "as metadata is not served")];

/// Calls on a subsystem, which are followed in their order.
const CHANGES: &[&str] = &[
    "nvmf_ns_add_host",
    "nvmf_subsystem_add_host",
    "nvmf_subsystem_add_listener",
    "nvmf_subsystem_add_ns",
    "nvmf_subsystem_allow_any_host",
    "nvmf_subsystem_listener_set_ana_state",
];

const OPEN_DISCOVERY: &str = "any list of its hosts, which `save_config` does not record; it \
                              answers every host, and shows each only the subsystems that it may use";
const UNSAVED_STATES: &str = "ANA states, which `save_config` does not record; a path is optimized \
                              unless the source says otherwise, so compare `ana` under `listen` \
                              with `nvmf_subsystem_get_listeners` before SPDK stops";

pub fn convert(root: Node, draft: &mut Draft) {
    let mut calls = Calls::read(root);
    let settings = Settings::read(&mut calls, &mut draft.notes);
    let (bdevs, notes) = (Bdevs::read(&mut calls), &mut draft.notes);
    let mut target = Target { settings, bdevs, notes };
    let mut places = HashMap::new();
    for params in calls.take("nvmf_create_subsystem") {
        let (subsystem, reports_ana) = target.subsystem(params);
        places.entry(subsystem.nqn.clone()).or_insert((draft.subsystems.len(), reports_ana));
        draft.subsystems.push(subsystem);
    }
    for call in calls.take_if(|method| CHANGES.contains(&method)) {
        let nqn = call.params.get("nqn").text().unwrap_or_default();
        call.params.name(format!("{} for {nqn}", call.method));
        if nqn == Nqn::DISCOVERY {
            draft.discovery.extend(target.change_discovery(&call));
        } else if let Some(&(place, reports_ana)) = places.get(&nqn) {
            target.change(&mut draft.subsystems[place], reports_ana, &call);
        } else {
            call.params.dismiss();
            target.notes.add(nqn, "the calls on it, as the source does not create it");
        }
    }
    for params in calls.take("nvmf_discovery_add_referral") {
        draft.referrals.extend(referral(params, target.notes).ok_or_else(|| params.dismiss()));
    }
    target.bdevs.list_the_rest(target.notes);
    target.settings.list_unused_keys(target.notes);
    calls.list_the_rest(target.notes);
}

struct Target<'a, 'b> {
    settings: Settings,
    bdevs: Bdevs<'a>,
    notes: &'b mut Notes,
}

impl Target<'_, '_> {
    /// With whether it reports ANA.
    fn subsystem(&mut self, params: Node) -> (Subsystem, bool) {
        let nqn = params.get("nqn").text().unwrap_or_default();
        params.name(&nqn);
        params.lose(SUBSYSTEM, &nqn, self.notes);
        params.tuning_keys("nvmf_create_subsystem", SUBSYSTEM_TUNING);
        let reports_ana = params.get("ana_reporting").is_yes();
        if reports_ana {
            self.notes.add(&nqn, UNSAVED_STATES);
        }
        let subsystem = Subsystem {
            nqn,
            serial: params.get("serial_number").text().or(Some("0".repeat(20))),
            model: params.get("model_number").text().or(Some("SPDK bdev Controller".into())),
            cntlid_min: params.get("min_cntlid").number(),
            cntlid_max: params.get("max_cntlid").number(),
            any_host: params.get("allow_any_host").is_yes(),
            ..Subsystem::default()
        };
        (subsystem, reports_ana)
    }

    /// Returns the listener that it adds.
    fn change_discovery(&mut self, call: &Call) -> Option<Endpoint> {
        self.notes.add("discovery", OPEN_DISCOVERY);
        if call.method == "nvmf_subsystem_add_listener" {
            return self.listener(call.params, "discovery");
        }
        call.params.dismiss();
        let host = call.params.get("host").text().map(|host| format!(" for {host}"));
        self.notes
            .add("discovery", format!("the call {}{}", call.method, host.unwrap_or_default()));
        None
    }

    fn change(&mut self, subsystem: &mut Subsystem, reports_ana: bool, call: &Call) {
        let params = call.params;
        match call.method.as_str() {
            "nvmf_ns_add_host" => unmask(subsystem, params, self.notes),
            "nvmf_subsystem_add_host" => subsystem.hosts.push(self.host(params)),
            "nvmf_subsystem_add_listener" => {
                let Some(endpoint) = self.listener(params, &subsystem.nqn) else { return };
                let (states, state) = (subsystem.routes.entry(endpoint), params.get("ana_state"));
                let states = states.or_default();
                if state.exists() {
                    states.others = ana_state(state, &subsystem.nqn, self.notes);
                }
            }
            "nvmf_subsystem_add_ns" => {
                let namespace = self.namespace(subsystem, reports_ana, params.get("namespace"));
                subsystem.namespaces.push(namespace);
            }
            "nvmf_subsystem_allow_any_host" => {
                subsystem.any_host = params.get("allow_any_host").is_yes();
            }
            _ => set_ana_state(subsystem, params, self.notes),
        }
    }

    fn listener(&mut self, params: Node, subject: &str) -> Option<Endpoint> {
        params.tuning_keys("nvmf_subsystem_add_listener", &["numa_id", "sock_impl"]);
        let socket = params.get("sock_impl").text();
        let is_ssl = socket.as_ref().unwrap_or(&self.settings.default_socket) == "ssl";
        let endpoint = Endpoint::read(params.get("listen_address"), "address", self.notes);
        let plain = endpoint.filter(|endpoint| {
            let needs_tls = params.get("secure_channel").is_on()
                || (is_ssl && endpoint.transport == Transport::Tcp);
            if needs_tls {
                self.notes.add(format!("listener {endpoint} of {subject}"), NEEDS_TLS);
            }
            !needs_tls
        });
        plain.ok_or_else(|| params.dismiss()).ok()
    }

    fn host(&mut self, params: Node) -> Host {
        let nqn = params.get("host").text().unwrap_or_default();
        if params.get("psk").is_on() {
            let remark = "its TLS key; it is let in without one, through listeners that need none";
            self.notes.add(format!("host {nqn}"), remark);
        }
        Host {
            nqn,
            key: self.settings.key(params.get("dhchap_key")),
            ctrl_key: self.settings.key(params.get("dhchap_ctrlr_key")),
            hash: self.settings.hash.clone(),
            group: self.settings.group.clone(),
            namespaces: None,
        }
    }

    fn namespace(&mut self, subsystem: &Subsystem, reports_ana: bool, node: Node) -> Namespace {
        let id = node.get("nsid").number().filter(|&id| id > 0);
        let id = id.unwrap_or_else(|| lowest_free_id(subsystem));
        let title = namespace_title(&subsystem.nqn, id);
        node.name(&title);
        node.lose(NAMESPACE, &title, self.notes);
        if node.get("ptpl_file").is_on() {
            self.notes.add(&title, RESERVATIONS);
        }
        let bdev = self.bdevs.describe(&node.get("bdev_name").text().unwrap_or_default());
        bdev.remarks.into_iter().for_each(|remark| self.notes.add(&title, remark));
        let group = node.get("anagrpid").number().filter(|&group| group > 0);
        let uuid = node.get("uuid").identifier(32);
        // Only a file that SPDK did not write lacks the UUID. Then both come from the bdev, while a
        // release that saved a UUID alone had no NGUID.
        let nguid = node.get("nguid").identifier(32).or(bdev.uuid.filter(|_| uuid.is_none()));
        if nguid.is_none() && uuid.is_some() {
            self.notes.add(&title, "no NGUID was saved; if hosts see one, set `nguid` to it");
        }
        Namespace {
            id,
            disk: bdev.disk,
            uuid: uuid.or(bdev.uuid),
            nguid,
            eui64: node.get("eui64").identifier(16),
            ana_group: group.unwrap_or(if reports_ana { id } else { 1 }),
            only_for: node.get("no_auto_visible").is_on().then(Vec::new),
        }
    }
}

fn lowest_free_id(subsystem: &Subsystem) -> u64 {
    let mut taken: Vec<_> = subsystem.namespaces.iter().map(|namespace| namespace.id).collect();
    taken.sort_unstable();
    taken.into_iter().fold(1, |free, id| if id == free { free + 1 } else { free })
}

fn unmask(subsystem: &mut Subsystem, params: Node, notes: &mut Notes) {
    let id = params.get("nsid").number().unwrap_or(0);
    let host = params.get("host").text().unwrap_or_default();
    let namespace = subsystem.namespaces.iter_mut().find(|namespace| namespace.id == id);
    match namespace.and_then(|namespace| namespace.only_for.as_mut()) {
        Some(hosts) => hosts.push(host),
        None => notes.add(
            namespace_title(&subsystem.nqn, id),
            format!("the call nvmf_ns_add_host for {host}, as there is no such masked namespace"),
        ),
    }
}

fn set_ana_state(subsystem: &mut Subsystem, params: Node, notes: &mut Notes) {
    let endpoint = Endpoint::read(params.get("listen_address"), "address", notes);
    let Some(states) = endpoint.and_then(|endpoint| subsystem.routes.get_mut(&endpoint)) else {
        params.dismiss();
        return notes.add(&subsystem.nqn, "an ANA state for a listener that it does not have");
    };
    let state = ana_state(params.get("ana_state"), &subsystem.nqn, notes);
    match params.get("anagrpid").number() {
        Some(group @ 1..) => _ = states.groups.insert(group, state),
        _ => *states = States { others: state, ..States::default() },
    }
}

fn referral(params: Node, notes: &mut Notes) -> Option<Endpoint> {
    let endpoint = Endpoint::read(params.get("address"), "referral", notes)?;
    let title = format!("referral {endpoint}");
    params.name(&title);
    if params.get("secure_channel").is_on() {
        notes.add(title, NEEDS_TLS);
        return None;
    }
    if let Some(nqn) = params.get("subnqn").text().filter(|nqn| nqn != Nqn::DISCOVERY) {
        notes.add(title, format!("it names {nqn}, and a referral can name only discovery"));
        return None;
    }
    Some(endpoint)
}

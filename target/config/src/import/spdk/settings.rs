//! What SPDK sets once for the whole target.

use std::collections::{BTreeMap, HashSet};

use super::calls::Calls;
use crate::import::draft::{GROUPS, HASHES, Key};
use crate::import::notes::Notes;
use crate::import::source::{Node, Setting};

const FILTERED: &str = "as discovery shows every listener of the subsystems that a host may use";
const TARGET: &[Setting] = &[
    ("discovery_filter", &["match_any"], FILTERED),
    ("discovery_filters", &[], FILTERED),
    ("admin_cmd_passthru", &[], "as admin commands do not reach devices"),
    ("dup_host_policy", &["allow"], "as a host may connect more than once through a listener"),
];
const TARGET_TUNING: &[&str] = &["acceptor_poll_rate", "conn_sched", "poll_groups_mask"];
const TRANSPORT: &[Setting] = &[
    ("dif_insert_or_strip", &[], "as protection information is not served"),
    ("disable_command_passthru", &[], "as the commands on offer cannot be narrowed"),
    ("masked_oncs", &[], "as the commands on offer cannot be narrowed"),
    ("masked_fuses", &[], "as the commands on offer cannot be narrowed"),
];
const TRANSPORT_TUNING: &[&str] = &[
    "abort_timeout_sec",
    "acceptor_backlog",
    "acceptor_poll_rate",
    "ack_timeout",
    "buf_cache_size",
    "c2h_success",
    "control_msg_num",
    "data_wr_pool_size",
    "in_capsule_data_size",
    "io_unit_size",
    "iobuf_large_cache_size",
    "iobuf_small_cache_size",
    "kas",
    "max_aq_depth",
    "max_io_qpairs_per_ctrlr",
    "max_io_size",
    "max_qpairs_per_ctrlr",
    "max_queue_depth",
    "max_srq_depth",
    "min_kato",
    "no_srq",
    "no_wr_batching",
    "num_cqe",
    "num_shared_buffers",
    "sock_priority",
    "zcopy",
];

#[derive(Default)]
pub struct Settings {
    /// The only ones that authentication may use.
    pub hash: Option<String>,
    pub group: Option<String>,
    /// For TCP listeners that name no kind of socket.
    pub default_socket: String,
    key_files: BTreeMap<String, Option<String>>,
    used_keys: HashSet<String>,
}

impl Settings {
    pub fn read(calls: &mut Calls, notes: &mut Notes) -> Self {
        let mut settings = Self::default();
        for params in calls.take("nvmf_set_config") {
            params.lose(TARGET, "the target", notes);
            params.tuning_keys("nvmf_set_config", TARGET_TUNING);
            settings.hash = only(params, "dhchap_digests", HASHES, notes);
            settings.group = only(params, "dhchap_dhgroups", &[GROUPS, &["null"]].concat(), notes);
        }
        for params in calls.take("nvmf_create_transport") {
            let title = format!("the {} transport", params.get("trtype").word());
            params.name(&title);
            params.lose(TRANSPORT, title, notes);
            params.tuning_keys("nvmf_create_transport", TRANSPORT_TUNING);
        }
        for params in calls.take("sock_set_default_impl") {
            settings.default_socket = params.get("impl_name").word();
            params.get("impl_name").tuning("sock_set_default_impl");
        }
        for params in calls.take("keyring_file_add_key") {
            // SPDK keeps the first key of a name.
            let name = params.get("name").text().unwrap_or_default();
            settings.key_files.entry(name).or_insert_with(|| params.get("path").text());
        }
        settings
    }

    /// SPDK's key files have the form of ours, so they are used where they are.
    pub fn key(&mut self, name: Node) -> Option<Key> {
        let name = name.exists().then(|| name.text().unwrap_or_default())?;
        let file = self.key_files.get(&name).cloned().flatten();
        self.used_keys.insert(name.clone());
        Some(Key { file, name })
    }

    pub fn list_unused_keys(&self, notes: &mut Notes) {
        for name in self.key_files.keys().filter(|&name| !self.used_keys.contains(name)) {
            notes.add(format!("SPDK's key {name}"), "no host has it for DH-HMAC-CHAP");
        }
    }
}

/// We accept one, or all.
fn only(params: Node, key: &str, all: &[&str], notes: &mut Notes) -> Option<String> {
    let allowed: Vec<_> = params.get(key).items().map(Node::word).collect();
    match &allowed[..] {
        [one] if one == "null" && all.contains(&"null") => return Some("none".into()),
        [one] if all.contains(&one.as_str()) => return Some(one.clone()),
        _ if !params.get(key).exists() => {}
        _ if all.iter().all(|own| allowed.iter().any(|word| word == own)) => {}
        _ => notes.add("the target", format!("`{key}`, as a host is held to one of them or none")),
    }
    None
}

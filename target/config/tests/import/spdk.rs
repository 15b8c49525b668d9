//! SPDK's calls, a few at a time.

use config::{Config, Store};
use controller::AnaState;
use serde_json::{Value, json};

use crate::{KEY, Notes, convert, ids, seen_by};

const NQN: &str = "nqn.2016-06.io.spdk:one";
const OTHER: &str = "nqn.2016-06.io.spdk:two";

fn call(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

fn spdk(calls: &[Value]) -> (Config, Notes) {
    convert(&json!({"subsystems": [{"subsystem": "nvmf", "config": calls}]}))
}

fn subsystem(nqn: &str, any_host: bool) -> Value {
    call("nvmf_create_subsystem", json!({"nqn": nqn, "allow_any_host": any_host}))
}

fn address(ip: &str) -> Value {
    json!({"trtype": "TCP", "traddr": ip, "trsvcid": "4420"})
}

fn listener(nqn: &str, ip: &str) -> Value {
    call("nvmf_subsystem_add_listener", json!({"nqn": nqn, "listen_address": address(ip)}))
}

fn file(name: &str, block_size: u32) -> Value {
    let path = format!("/srv/{name}");
    call("bdev_aio_create", json!({"name": name, "filename": path, "block_size": block_size}))
}

fn namespace(nqn: &str, bdev: &str, is_masked: bool) -> Value {
    let namespace = json!({"bdev_name": bdev, "no_auto_visible": is_masked});
    call("nvmf_subsystem_add_ns", json!({"nqn": nqn, "namespace": namespace}))
}

fn host(name: &str) -> Value {
    call("nvmf_subsystem_add_host", json!({"nqn": NQN, "host": name}))
}

fn unmask(id: u32, name: &str) -> Value {
    call("nvmf_ns_add_host", json!({"nqn": NQN, "nsid": id, "host": name}))
}

#[test]
fn a_masked_namespace_of_an_open_subsystem_is_not_shown_to_all() {
    let mut calls = vec![file("a", 512), file("b", 512), subsystem(NQN, true)];
    calls.extend([namespace(NQN, "a", false), namespace(NQN, "b", true)]);
    let (config, notes) = spdk(&calls);
    assert_eq!((ids(&config.subsystems[0]), &config.subsystems[0].hosts), (vec![1], &None));
    notes.has(&["namespace 2", "it is masked"]);

    calls.push(unmask(2, "one"));
    let (config, notes) = spdk(&calls);
    assert_eq!(seen_by(&config.subsystems[0]), [("one", vec![1, 2])]);
    notes.has(&[NQN, "access for any host"]);
}

#[test]
fn unmasking_lets_no_host_into_a_subsystem() {
    let mut calls = vec![file("a", 512), subsystem(NQN, false), host("one")];
    calls.extend([namespace(NQN, "a", true), unmask(1, "two")]);
    let (config, notes) = spdk(&calls);
    assert_eq!(seen_by(&config.subsystems[0]), [("one", vec![])]);
    notes.has(&["namespace 1", "for two"]);
}

#[test]
fn the_entry_that_a_note_offers_serves_the_namespace_as_it_was() {
    let raid = call("bdev_raid_create", json!({"name": "r", "base_bdevs": ["a", "b"]}));
    let mut added = namespace(NQN, "r", false);
    added["params"]["namespace"]["uuid"] = crate::UUID.into();
    let (_, notes) = spdk(&[file("a", 512), file("b", 512), raid, subsystem(NQN, true), added]);
    let note = notes.has(&["namespace 1", "copied out before SPDK stops"]);
    let entry = note.split('`').nth(1).unwrap();
    let yaml = format!(
        "listen: [address: '::1']\nsubsystems:\n- nqn: n\n  hosts: any\n  namespaces:\n  {entry}"
    );
    let config = config::parse(&yaml, "/new.yaml".as_ref()).unwrap();
    let namespace = &config.subsystems[0].namespaces[0];
    assert_eq!(namespace.uuid.to_string(), crate::UUID);
    assert!(matches!(&namespace.store, Store::Path(spec) if spec.block_size == Some(512)));
}

#[test]
fn a_layer_over_an_lvol_or_an_encrypted_disk_is_to_be_copied_out_too() {
    let (config, notes) = spdk(&[
        file("a", 512),
        call("accel_crypto_key_create", json!({"name": "k", "key": "00112233"})),
        call("bdev_crypto_create", json!({"name": "c", "base_bdev_name": "a", "key": "00112233"})),
        call("bdev_delay_create", json!({"name": "d", "base_bdev_name": "lvs/thin"})),
        call("bdev_passthru_create", json!({"name": "p", "base_bdev_name": "p"})),
        subsystem(NQN, true),
        namespace(NQN, "c", false),
        namespace(NQN, "d", false),
        namespace(NQN, "p", false),
    ]);
    assert!(config.subsystems[0].namespaces.is_empty());
    for title in ["namespace 1", "namespace 2", "namespace 3"] {
        notes.has(&[title, "copied out before SPDK stops"]);
    }
    assert!(!notes.0.concat().contains("00112233"));
}

#[test]
fn subsystems_that_share_a_listener_keep_their_own_ana_states() {
    let state =
        json!({"nqn": OTHER, "listen_address": address("::1"), "ana_state": "inaccessible"});
    let mut calls = vec![file("a", 512), file("b", 512)];
    for (nqn, bdev) in [(NQN, "a"), (OTHER, "b")] {
        calls.extend([subsystem(nqn, true), namespace(nqn, bdev, false), listener(nqn, "::1")]);
    }
    calls.push(call("nvmf_subsystem_listener_set_ana_state", state));
    let (config, _) = spdk(&calls);
    let states = config.namespaces().map(|(_, own)| config.listeners[0].ana.get(&own.ana_group));
    assert_eq!(states.collect::<Vec<_>>(), [None, Some(&AnaState::Inaccessible)]);
}

#[test]
fn a_wildcard_puts_no_subsystem_on_a_network_that_it_was_not_on() {
    let mut calls = vec![subsystem(NQN, true), subsystem(OTHER, true)];
    calls.extend([listener(NQN, "0.0.0.0"), listener(OTHER, "192.0.2.1")]);
    let (config, notes) = spdk(&calls);
    let [only] = &config.listeners[..] else { panic!("{:?}", config.listeners) };
    assert_eq!(only.address.to_string(), "192.0.2.1:4420");
    notes.has(&["0.0.0.0:4420", "overlaps"]);
}

#[test]
fn a_subsystem_whose_listeners_are_lost_is_on_none() {
    let mut secure = listener(OTHER, "192.0.2.2");
    secure["params"]["secure_channel"] = true.into();
    let (config, notes) =
        spdk(&[subsystem(NQN, true), subsystem(OTHER, true), listener(NQN, "192.0.2.1"), secure]);
    assert!(!config.listeners.iter().any(|listener| config.subsystems[1].is_on(listener)));
    notes.has(&["192.0.2.2:4420", "TLS"]);
}

#[test]
fn calls_that_nothing_uses_are_named() {
    let (_, notes) = spdk(&[
        file("a", 512),
        call("bdev_split_create", json!({"base_bdev": "b", "split_count": 2})),
        call("bdev_set_qos_limit", json!({"name": "c", "rw_ios_per_sec": 1000})),
        call("keyring_file_add_key", json!({"name": "psk0", "path": "/psk"})),
        call("iscsi_create_auth_group", json!({"secrets": [{"secret": KEY}]})),
        call("iobuf_set_options", json!({})),
        call("nvmf_create_transport", json!({"trtype": "TCP", "max_queue_depth": 64})),
        call("nvmf_novelty", json!({"nqn": NQN})),
    ]);
    for name in [
        "bdev a",
        "bdev_split_create",
        "bdev c",
        "psk0",
        "iscsi_create_auth_group",
        "iobuf_set_options",
        "max_queue_depth",
        "nvmf_novelty",
    ] {
        notes.has(&[name]);
    }
}

#[test]
fn a_path_with_marks_of_yaml_and_of_terminals_names_the_same_file() {
    let name = "a\": [b] #\\ \n\u{1b}[2J\u{202e}\u{e0001}é";
    let (config, _) = spdk(&[file(name, 512), subsystem(NQN, true), namespace(NQN, name, false)]);
    let Store::Path(spec) = &config.subsystems[0].namespaces[0].store else { panic!() };
    assert_eq!(spec.path.to_str().unwrap(), format!("/srv/{name}"));
}

#[test]
fn a_key_that_is_in_no_file_is_asked_for_and_never_named() {
    let mut host = host("one");
    host["params"]["dhchap_key"] = "c2VjcmV0".into();
    host["params"]["dhchap_ctrlr_key"] = "c2VjcmV0".into();
    let (_, notes) = spdk(&[subsystem(NQN, false), host]);
    notes.has(&["the dhchap_key of one", "keys/one.dhchap-key"]);
    notes.has(&["the dhchap_ctrl_key of one", "keys/one.dhchap-ctrl-key"]);
    notes.has(&["host one", "one key for both sides"]);
    assert!(!notes.0.concat().contains("c2VjcmV0"));
}

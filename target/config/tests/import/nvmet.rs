//! nvmet's tree, and what nvmetcli may save of it.

use std::path::Path;

use config::Store;
use config::import::import;
use engine::storage::Cache;
use serde_json::json;

use crate::{KEY, UUID, checked, convert, ids};

/// Each line is an attribute and its value, or a link and its target.
fn plant(root: &Path, lines: &str) {
    for line in lines.lines() {
        let (name, value) = line.trim().split_once(['=', '>']).unwrap();
        let path = root.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match line.contains('>') {
            true => std::os::unix::fs::symlink(root.join(value), path).unwrap(),
            false => std::fs::write(path, format!("{value}\n")).unwrap(),
        }
    }
}

#[test]
fn the_live_tree_gives_what_nvmetcli_does_not_save() {
    let root = tempfile::tempdir().unwrap();
    let tree = format!(
        "hosts/one/dhchap_key={KEY}
        ports/1/addr_trtype=tcp
        ports/1/addr_traddr=192.0.2.1
        ports/1/addr_trsvcid=4421
        ports/1/subsystems/store>subsystems/store
        subsystems/store/attr_allow_any_host=0
        subsystems/store/attr_novelty=1
        subsystems/store/allowed_hosts/one>hosts/one
        subsystems/store/namespaces/3/enable=1
        subsystems/store/namespaces/3/buffered_io=1
        subsystems/store/namespaces/3/device_path=/dev/absent
        subsystems/store/namespaces/3/device_uuid={UUID}
        subsystems/whole/passthru/enable=1
        subsystems/whole/passthru/device_path=/dev/nvme9"
    );
    plant(root.path(), &tree);
    let (config, notes) = checked(&import(root.path()).unwrap());
    let store = &config.subsystems[0];
    assert!(store.is_on(&config.listeners[0]) && config.listeners[0].address.port() == 4421);
    assert_eq!((ids(store), store.namespaces[0].uuid.to_string()), (vec![3], UUID.into()));
    // A host of Linux 6.12 sees these blocks on a buffered device whose own are 512 bytes.
    let Store::Path(spec) = &store.namespaces[0].store else { panic!() };
    assert_eq!((spec.cache, spec.block_size), (Cache::Buffered, Some(4096)));
    notes.has(&["dhchap_key of one", "keys/one.dhchap-key"]);
    notes.has(&["store", "novelty"]);
    notes.has(&["whole", "passthrough", "/dev/nvme9"]);
}

#[test]
fn what_may_stand_only_once_is_kept_by_the_first_namespace() {
    let namespace =
        |id, path| json!({"nsid": id, "enable": 1, "device": {"path": path, "uuid": UUID}});
    let namespaces = [namespace(1, "/dev/a"), namespace(2, "/dev/a"), namespace(3, "/dev/b")];
    let (config, notes) = convert(&json!({"subsystems": [{"nqn": "n", "namespaces": namespaces}]}));
    assert_eq!(ids(&config.subsystems[0]), [1, 3]);
    assert_eq!(config.subsystems[0].namespaces[0].uuid.to_string(), UUID);
    notes.has(&["namespace 2", "/dev/a is served as n namespace 1"]);
    notes.has(&["namespace 3", "hosts will see a new disk"]);
}

#[test]
fn hosts_whose_names_differ_only_in_marks_get_a_key_file_each() {
    let hosts = ["a:b", "a/b"].map(|nqn| json!({"nqn": nqn, "dhchap": {"key": KEY}}));
    let subsystem = json!({"nqn": "n", "allowed_hosts": ["a:b", "a/b"]});
    let (_, notes) = convert(&json!({"hosts": hosts, "subsystems": [subsystem]}));
    notes.has(&["a:b", "keys/a-b.dhchap-key"]);
    notes.has(&["a/b", "keys/a-b.2.dhchap-key"]);
}

#[test]
fn a_group_that_a_port_lacks_stays_inaccessible_there() {
    let port = json!({"addr": {"trtype": "tcp", "traddr": "::1"}, "subsystems": ["n"]});
    let namespace = json!({"nsid": 1, "enable": 1, "ana_grpid": 300, "device": {"path": "/dev/a"}});
    let (config, _) =
        convert(&json!({"ports": [port], "subsystems": [{"nqn": "n", "namespaces": [namespace]}]}));
    let group = config.subsystems[0].namespaces[0].ana_group;
    assert_eq!(config.listeners[0].ana[&group], controller::AnaState::Inaccessible);
}

#[test]
fn the_referrals_of_a_port_that_is_left_out_are_named() {
    let referral = json!({"enable": 1, "addr": {"trtype": "tcp", "traddr": "192.0.2.7"}});
    let (config, notes) =
        convert(&json!({"ports": [{"addr": {"trtype": "fc"}, "referrals": [referral]}]}));
    assert!(config.referrals.is_empty());
    notes.has(&["referral", "192.0.2.7"]);
}

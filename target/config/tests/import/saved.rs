//! Files that nvmetcli saved from Linux 6.12, and that SPDK saved. Each is named for the release or
//! commit of its tool. The keys in them were made for these tests.

use config::{Config, Namespace, Store, Subsystem};
use controller::AnaState;

use crate::{Notes, convert, fixture, ids, seen_by};

const GPU1: &str = "nqn.2026-12.org.example:gpu1";
const GPU2: &str = "nqn.2026-12.org.example:gpu2";

fn saved(name: &str) -> (Config, Notes) {
    let (config, notes) = convert(&fixture(&format!("saved/{name}.json")));
    assert!(!notes.0.concat().contains("not understood"), "{:#?}", notes.0);
    (config, notes)
}

fn listeners(config: &Config, subsystem: &Subsystem) -> Vec<String> {
    let own = config.listeners.iter().filter(|listener| subsystem.is_on(listener));
    own.map(|listener| listener.name.clone()).collect()
}

fn disk(namespace: &Namespace) -> (&str, Option<u32>) {
    match &namespace.store {
        Store::Path(spec) => (spec.path.to_str().unwrap(), spec.block_size),
        Store::Null { block_size, .. } => ("null", Some(*block_size)),
    }
}

#[test]
fn nvmetcli_gives_the_disks_that_a_host_saw() {
    for name in ["nvmetcli-0.8", "nvmetcli-7a94d92"] {
        let (config, notes) = saved(name);
        let [scratch, store] = &config.subsystems[..] else { panic!() };
        assert_eq!((&*store.serial, &*store.model), ("3efe3fa6f88808a1a614", "Linux"));
        assert_eq!((&*scratch.model, &scratch.hosts), ("Scratch space", &None));
        assert_eq!(seen_by(store), [(GPU2, vec![1, 2, 5]), (GPU1, vec![1, 2, 5])]);
        let [file, device, far] = &store.namespaces[..] else { panic!() };
        assert_eq!([file, device].map(disk), [("/srv/vol1.img", Some(4096)), ("/dev/loop0", None)]);
        assert_eq!(file.uuid.to_string(), "d7f9dcf8-9a11-497d-b47b-433f4b56250d");
        assert_eq!(
            [file, device].map(|own| u128::from_be_bytes(own.nguid)),
            [0, 0x0a1b2c3d_4e5f_6071_8293_a4b5c6d7e8f9]
        );
        assert_eq!(listeners(&config, store), ["rdma-192.0.2.1-4420", "tcp-192.0.2.2-4420"]);
        assert_eq!(listeners(&config, scratch), ["tcp-2001:db8::1-4421"]);
        assert_eq!(config.listeners[1].ana[&far.ana_group], AnaState::NonOptimized);
        assert_eq!(config.referrals[0].address.to_string(), "192.0.2.7:8009");
        notes.has(&["namespace 6", "not enabled", "88ad543e-78d1-44cd-ac52-283165963115"]);
        notes.has(&["scratch namespace 2", "buffered_io"]);
        notes.has(&["192.0.2.2:4430", "TLS"]);
        notes.has(&["retired"]);
    }
}

#[test]
fn a_key_is_asked_for_or_said_to_be_unknown() {
    saved("nvmetcli-0.8").1.has(&[GPU2, "does not say whether it has a key"]);
    let (config, notes) = saved("nvmetcli-7a94d92");
    notes.has(&["dhchap_key of", GPU2]);
    notes.has(&["dhchap_ctrl_key of", GPU2]);
    let rights = &config.subsystems[1].hosts.as_ref().unwrap()[0].rights;
    assert_eq!((rights.dhchap_hash, rights.dhchap_group), (Some(2), Some(2)));
}

#[test]
fn spdk_keeps_its_masks_and_its_listener_for_discovery() {
    let (config, notes) = saved("spdk-26.05");
    let [pool, store] = &config.subsystems[..] else { panic!() };
    assert_eq!(seen_by(store), [(GPU2, vec![1, 2, 3, 4, 7]), (GPU1, vec![1, 3, 4, 7])]);
    assert_eq!(listeners(&config, store), ["rdma-192.0.2.1-4420", "tcp-192.0.2.2-4420"]);
    assert_eq!(listeners(&config, pool), ["tcp-2001:db8::1-4421"]);
    assert!(config.listeners.iter().any(|own| own.address.to_string() == "192.0.2.1:8009"));
    notes.has(&["192.0.2.2:4430", "TLS"]);
    notes.has(&["store", "ANA states"]);
    notes.has(&["store namespace 7", "reservations"]);
}

#[test]
fn spdk_keeps_its_block_sizes_and_identities() {
    let (config, notes) = saved("spdk-26.05");
    assert_eq!(
        config.namespaces().map(|(_, own)| disk(own)).collect::<Vec<_>>(),
        [
            ("/srv/cached.img", Some(512)),
            ("null", Some(4096)),
            ("/srv/vol1.img", Some(512)),
            ("/srv/vol2.img", Some(4096)),
            ("/dev/loop0", Some(4096)),
            ("/srv/golden.img", Some(4096)),
            ("/dev/loop1", None),
        ]
    );
    // Hosts saw the UUID of the layer on top, and not that of the file under it.
    let layered = &config.subsystems[0].namespaces[0];
    assert_eq!(layered.uuid.to_string(), "cf985d0b-1032-59be-b730-de59abbdbecf");
    assert_eq!(layered.nguid, layered.uuid.into_bytes());
    let [limited, _, _, golden, _] = &config.subsystems[1].namespaces[..] else { panic!() };
    assert_eq!((limited.rate.bytes_per_second, golden.read_only), (Some(100 << 20), true));
    assert!(!notes.has(&["pool namespace 6", "2048"]).contains("block_size"));
}

#[test]
fn what_only_spdk_can_read_is_to_be_copied_out() {
    let (config, notes) = saved("spdk-26.05");
    assert_eq!(ids(&config.subsystems[0]), [7, 8]);
    for (id, kind) in (1..).zip(["lvol", "RAID", "RAID", "split", "memory"]) {
        notes.has(&[&format!("pool namespace {id}"), kind, "copied out before SPDK stops"]);
    }
}

#[test]
fn hosts_keep_the_key_files_that_spdk_used() {
    let yaml = config::import::import_json(&fixture("saved/spdk-26.05.json")).unwrap().yaml;
    assert!(yaml.contains("dhchap_key_file: \"/etc/spdk/gpu2.key\""), "{yaml}");
    assert!(yaml.contains("dhchap_ctrl_key_file: \"/etc/spdk/target.key\""), "{yaml}");
}

#[test]
fn no_file_is_refused_for_what_a_host_wrote_into_it() {
    let yaml = config::import::import_json(&fixture("saved/spdk-26.05.json")).unwrap().yaml;
    let loaded = config::Reader::new().offline().parse(&yaml, "/new.yaml".as_ref()).unwrap();
    let store = &loaded.config.subsystems[1];
    let is_raw = |own: &Namespace| loaded.options[&(store.nqn.clone(), own.id)].raw;
    assert!(store.namespaces.iter().all(is_raw));
}

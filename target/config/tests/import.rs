#[path = "import/any_source.rs"]
mod any_source;
#[path = "import/nvmet.rs"]
mod nvmet;
#[path = "import/saved.rs"]
mod saved;
#[path = "import/spdk.rs"]
mod spdk;

use std::path::Path;

use config::import::{Imported, import, import_json};
use config::{Config, Store, Subsystem};
use serde_json::Value;

const KEY: &str = "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:";
const UUID: &str = "7b4f0c1e-52a3-4d6b-9c18-0e2f3a4b5c6d";

struct Notes(Vec<String>);

impl Notes {
    /// The note that has all of `words`.
    #[track_caller]
    fn has(&self, words: &[&str]) -> &str {
        let note = self.0.iter().find(|note| words.iter().all(|word| note.contains(word)));
        note.unwrap_or_else(|| panic!("no note has {words:?}:\n{}", self.0.join("\n")))
    }
}

fn fixture(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn convert(source: &Value) -> (Config, Notes) {
    checked(&import_json(source).unwrap())
}

/// Asserts what holds for every import, and reads it as `check --offline` does.
fn checked(Imported { yaml, left_out }: &Imported) -> (Config, Notes) {
    let comments = yaml.lines().filter_map(|line| line.strip_prefix("# Not carried over: "));
    assert_eq!(&comments.collect::<Vec<_>>(), left_out);
    assert!(yaml.split('\n').all(|line| config::printable(line) == line));
    assert!(!yaml.to_uppercase().contains(&KEY[10..30]));
    let loaded = config::Reader::new().offline().parse(yaml, Path::new("/new.yaml")).unwrap();
    (loaded.config, Notes(left_out.clone()))
}

fn ids(subsystem: &Subsystem) -> Vec<u32> {
    subsystem.namespaces.iter().map(|namespace| namespace.id.get()).collect()
}

/// Each listed host, with the namespaces that it sees.
fn seen_by(subsystem: &Subsystem) -> Vec<(&str, Vec<u32>)> {
    let hosts = subsystem.hosts.as_ref().unwrap().iter().map(|host| {
        let listed = host.rights.namespaces.as_ref();
        let listed = listed.map(|ids| ids.iter().map(|id| id.get()).collect());
        (host.rights.nqn.as_str(), listed.unwrap_or_else(|| ids(subsystem)))
    });
    hosts.collect()
}

fn imported(name: &str) -> (Config, String) {
    let imported = import(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)).unwrap();
    assert!(!imported.yaml.contains("DHHC"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("keys")).unwrap();
    std::fs::write(folder.path().join("keys/nqn.2026-12.org.example-gpu2.dhchap-key"), KEY)
        .unwrap();
    (
        config::parse(&imported.yaml, &folder.path().join("new.yaml")).unwrap(),
        imported.left_out.join("\n"),
    )
}

#[test]
fn nvmetcli_keeps_its_names_identities_and_restrictions() {
    let (config, left_out) = imported("nvmetcli.json");
    let [store, open] = &config.subsystems[..] else { panic!() };
    assert_eq!(
        (store.serial.as_str(), store.model.as_str(), &store.cntlids),
        ("0123456789012345", "Linux", &(1..=99))
    );
    let hosts = store
        .hosts
        .as_ref()
        .unwrap()
        .iter()
        .map(|host| (host.rights.dhchap_key.is_some(), host.rights.dhchap_group));
    assert_eq!(hosts.collect::<Vec<_>>(), [(false, None), (true, Some(2))]);
    let [namespace] = &store.namespaces[..] else { panic!() };
    assert_eq!(
        (namespace.id.get(), namespace.uuid.to_string(), namespace.nguid, namespace.ana_group),
        (5, UUID.into(), [0; 16], 2)
    );
    assert_eq!(
        config.listeners.iter().map(|own| (store.is_on(own), open.is_on(own))).collect::<Vec<_>>(),
        [(true, false), (false, true)]
    );
    assert_eq!(
        (config.listeners[0].ana[&2], config.referrals.len(), open.hosts.is_none()),
        (controller::AnaState::NonOptimized, 1, true)
    );
    assert!(
        ["the loop address", "namespace 6: it is not enabled", "dhchap_key of"]
            .iter()
            .all(|note| left_out.contains(note)),
        "{left_out}"
    );
}

#[test]
fn spdk_keeps_its_names_and_identities_and_lists_the_rest() {
    let (config, left_out) = imported("spdk.json");
    let subsystem = &config.subsystems[0];
    assert_eq!(
        (subsystem.nqn.as_str(), subsystem.serial.as_str()),
        ("nqn.2016-06.io.spdk:cnode1", "SPDK00000000000001")
    );
    let [file, null] = &subsystem.namespaces[..] else { panic!() };
    assert_eq!(
        (file.uuid.to_string(), file.nguid, file.eui64, file.rate.iops),
        (UUID.into(), file.uuid.into_bytes(), [1, 2, 3, 4, 5, 6, 7, 8], Some(20_000))
    );
    assert!(
        matches!(&file.store, Store::Path(spec) if spec.path == Path::new("/srv/vol #1.img") && spec.block_size == Some(512))
    );
    assert_eq!(
        (null.id.get(), &null.store),
        (2, &Store::Null { bytes: 4 << 20, block_size: 4096 })
    );
    assert!(left_out.contains("the bdev Nvme0n1 has no path"), "{left_out}");
}

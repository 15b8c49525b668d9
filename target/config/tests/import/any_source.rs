//! What holds for every source: the fixtures, changed at random.

use config::import::import_json;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{KEY, checked, fixture};

const FIXTURES: &[&str] = &[
    "nvmetcli.json",
    "saved/nvmetcli-0.8.json",
    "saved/nvmetcli-7a94d92.json",
    "saved/spdk-26.05.json",
    "spdk.json",
];
const SEEDS: u64 = 3000;

/// The JSON pointer of every value under `value`.
fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        pointers(member, format!("{own}/{key}"), all);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{own}/{index}"), all);
    }
    all.push(own);
}

fn awkward(rng: &mut Rng) -> Value {
    let values = json!([
        null,
        true,
        false,
        [],
        {},
        -1,
        0,
        1,
        2,
        129,
        520,
        8193,
        65536,
        1.5,
        u64::MAX,
        "",
        " ",
        "~",
        "null",
        "any",
        "0",
        "1",
        "0.0.0.0",
        "::",
        "fe80::1%eth0",
        "tcp",
        "rdma",
        "4420",
        "inaccessible",
        "a b",
        " /a ",
        "~/a",
        "/a: [b] #\"c\\",
        "/a\nlisten: []",
        "/\u{1b}[2J\u{9b}\r\u{85}\u{2028}\u{202e}\u{feff}\u{ffff}\u{e0001}",
        "/a\0",
        "é".repeat(120),
        "nqn.2014-08.org.nvmexpress.discovery",
        "00000000-0000-0000-0000-000000000000",
        "DHHC_1",
        KEY,
        format!("/{KEY}"),
        format!("a {KEY}"),
    ]);
    rng.choice(values.as_array().unwrap()).unwrap().clone()
}

/// Values that are copied between like keys make names, addresses and identities collide.
fn change(source: &mut Value, rng: &mut Rng) {
    let mut all = Vec::new();
    pointers(source, String::new(), &mut all);
    // The two outermost levels tell whose configuration it is.
    all.retain(|pointer| pointer.matches('/').count() > 2);
    let place = rng.choice(&all).unwrap();
    let key = &place[place.rfind('/').unwrap()..];
    let alike: Vec<_> = all.iter().filter(|other| other.ends_with(key)).collect();
    let other = source.pointer(rng.choice(alike).unwrap()).cloned().unwrap_or_default();
    let Some(value) = source.pointer_mut(place) else { return };
    match (rng.u8(..4), value) {
        (0, Value::Array(items)) => items.extend(rng.choice(items.clone())),
        (0, Value::Object(map)) => _ = map.insert(awkward(rng).to_string(), KEY.into()),
        (0 | 1, value) => *value = other,
        (_, value) => *value = awkward(rng),
    }
}

#[test]
fn the_output_is_valid_and_plain_text_and_holds_no_key() {
    let sources: Vec<_> = FIXTURES.iter().map(|name| fixture(name)).collect();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut source = rng.choice(&sources).unwrap().clone();
        (0..rng.u8(1..40)).for_each(|_| change(&mut source, &mut rng));
        let imported = import_json(&source).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let outcome = std::panic::catch_unwind(|| checked(&imported));
        assert!(outcome.is_ok(), "seed {seed}:\n{}", imported.yaml);
    }
}

/// Something that is left out whole is named in a note, and its keys need not be.
#[test]
fn a_new_key_in_anything_that_is_carried_is_named() {
    let carried = [
        ("nvmetcli.json", ["/hosts/1", "/ports/0", "/subsystems/0"].as_slice()),
        ("spdk.json", &["/subsystems/1/config/0", "/subsystems/1/config/1", "/subsystems/2"]),
    ];
    for (name, parts) in carried {
        let (source, mut all) = (fixture(name), vec![String::new()]);
        for part in parts {
            pointers(source.pointer(part).unwrap(), part.to_string(), &mut all);
        }
        for pointer in all.iter().filter(|own| source.pointer(own).unwrap().is_object()) {
            let mut source = source.clone();
            source.pointer_mut(pointer).unwrap()["novelty"] = "its-secret-value".into();
            let yaml = import_json(&source).unwrap().yaml;
            assert!(yaml.contains("novelty"), "{name} {pointer}:\n{yaml}");
            assert!(!yaml.contains("its-secret-value"), "{name} {pointer}:\n{yaml}");
        }
    }
}

//! The API, as a client other than the command line meets it. `make test-api` tries each call.

use initiator_tests::Transport;
use initiator_tests::shell::assert_has;
use initiator_tests::target::{Endpoint, Target};
use serde_json::{Value, json};

use super::helpers::{POOLS, text};
use crate::Suite;

const CURL: &str = "curl -s --noproxy '*' -H content-type:application/json";

pub fn add(suite: &mut Suite) {
    suite.here(lists_come_in_pages_that_survive_a_deletion);
    suite.here(bad_requests_get_a_code_a_cause_and_a_cure);
    suite.here(names_and_labels_stay_text);
    suite.here(on_tcp_only_clients_with_a_certificate_get_in_and_are_logged);
}

fn request(target: &Target, method: &str, path: &str, body: Value) -> (u16, Value) {
    std::fs::write(target.path("body"), body.to_string()).unwrap();
    let data = if body.is_null() { "" } else { "--data-binary @body" };
    let status = target.run(&format!(
        "{CURL} --unix-socket state/api.sock --path-as-is -X {method} {data} -o reply -w '%{{http_code}}' 'http://localhost/v1/{path}'"
    ));
    (status.parse().unwrap(), serde_json::from_str(&target.run("cat reply")).unwrap())
}

fn lists_come_in_pages_that_survive_a_deletion() {
    let target = Target::serving(Transport::Tcp, POOLS);
    for (name, label) in ["e", "d", "c", "b", "a"].into_iter().zip(["x", "y"].iter().cycle()) {
        let new = json!({"name": name, "pool": "a", "bytes": 1, "labels": {"team": label}});
        assert_eq!([0; 2].map(|_| request(&target, "POST", "volumes", new.clone()).0), [201, 200]);
    }
    let page = |query: &str| {
        let page = request(&target, "GET", &format!("volumes?{query}"), Value::Null).1;
        let names = page["volumes"].as_array().unwrap().iter().map(|own| text(own, "name"));
        (String::from_iter(names), page["next"].as_str().map(String::from))
    };
    let (first, next) = page("limit=2");
    target.call("volume delete b");
    assert_eq!(
        (first.as_str(), page(&format!("after={}", next.unwrap()))),
        ("ab", ("cde".into(), None))
    );
    assert_eq!([page("label=team=x").0, page("pool=b").0], ["ace", ""]);
}

fn bad_requests_get_a_code_a_cause_and_a_cure() {
    let target = Target::serving(Transport::Tcp, POOLS);
    let named = |name: &str| json!({"name": name, "pool": "a", "bytes": 1});
    let names = [
        "",
        "..",
        "../x",
        "a/b",
        "a\nb",
        "\u{1b}[2J",
        "-x",
        "3c1d2a0e-7b55-4a3e-9d0c-5f6e7a8b9c0d",
        &"x".repeat(129),
    ];
    let mut cases = Vec::from(names.map(|name| ("POST", "volumes", named(name), 400, "invalid")));
    cases.extend([
        ("POST", "volumes", named(&"x".repeat(70_000)), 413, "too_large"),
        ("POST", "volumes", json!({"name": "x", "pool": "a", "size": 1}), 400, "invalid"),
        ("POST", "volumes", json!({"name": "x", "pool": "c", "bytes": 1}), 404, "not_found"),
        ("DELETE", "volumes/..%2Fb", Value::Null, 400, "invalid"),
        ("GET", "volumes/x", Value::Null, 404, "not_found"),
        ("PUT", "volumes", Value::Null, 405, "wrong_method"),
    ]);
    for (method, path, body, status, code) in cases {
        let (given, error) = request(&target, method, path, body);
        assert_eq!((given, text(&error, "code")), (status, code), "{error}");
        assert!(!text(&error, "cause").is_empty() && !text(&error, "cure").is_empty());
    }
    assert_eq!(target.run("find a b -name '*.img' -o -name '*.json'"), "");
}

fn names_and_labels_stay_text() {
    let metrics = Endpoint::new(Transport::Tcp).address;
    let target =
        Target::serving(Transport::Tcp, &format!("{POOLS}metrics: {{listen: '{metrics}'}}\n"));
    let hostile = json!({"name": "a\u{1b}[2J\nforged 1", "pool": "a", "bytes": 1});
    assert_eq!(request(&target, "POST", "volumes", hostile).0, 400);
    let hostile = json!({"name": "one", "pool": "a", "bytes": 1, "labels": {"a": "\u{1b}[2J"}});
    assert_eq!(request(&target, "POST", "volumes", hostile).0, 400);
    let label = "\"} \\ é";
    let new = json!({"name": "one", "pool": "a", "bytes": 1, "labels": {"team": label}});
    assert_eq!(request(&target, "POST", "volumes", new).1["labels"]["team"], label);
    let page = target.run(&format!("{CURL} http://{metrics}/metrics"));
    assert_has(&page, "nvmeofd_volume_pool_volumes{pool=\"a\"} 1");
    let shown = page + &target.admin("volume show one") + &target.admin("status") + &target.log();
    assert!(!shown.contains('\u{1b}') && !shown.contains("\nforged"));
}

fn on_tcp_only_clients_with_a_certificate_get_in_and_are_logged() {
    let (mut target, address) =
        (Target::new(Transport::Tcp), Endpoint::new(Transport::Tcp).address);
    let new = "openssl req -x509 -newkey ed25519 -nodes -addext subjectAltName=IP:127.0.0.1";
    target.run(&format!("for name in target driver other; do {new} -subj /CN=$name -keyout $name.key -out $name.pem; done; cp driver.pem clients.pem"));
    let files = "certificate_file: target.pem, key_file: target.key, client_ca_file: clients.pem";
    target.configure(&format!("{POOLS}api: {{listen: '{address}', {files}}}\n"));
    target.start();
    let gets_in = |flags: &str, scheme: &str| {
        let call = format!("-f -X DELETE {scheme}://{address}/v1/volumes/one");
        target.attempt(&format!("{CURL} --cacert target.pem {flags} {call}")).0 == 0
    };
    let admitted = || {
        ["driver", "other"]
            .map(|own| gets_in(&format!("--cert {own}.pem --key {own}.key"), "https"))
    };
    assert_eq!([gets_in("", "https"), gets_in("", "http")], [false; 2]);
    assert_eq!(admitted(), [true, false]);
    target.await_log("driver");
    target.run("cp other.pem clients.pem");
    target.admin("reload");
    assert_eq!(admitted(), [false, true]);
}

//! NVMe/TCP inside TLS, with the kernel's host and tlshd.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use initiator_tests::host::commands::{Hello, get_property};
use initiator_tests::host::tcp::Protocol;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::kernel::{self, Connection, Load};
use initiator_tests::proxy::Proxy;
use initiator_tests::shell::{PATIENCE, Undo, assert_has, read, until};
use initiator_tests::target::{Endpoint, Target, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, in_guest, pattern, sh};
use serde_json::json;

use crate::Suite;
use crate::keys::{controller, fingerprint, write_keys};
use crate::volumes::helpers::{POOLS, text};

const NVME: &str = "/run/tls/nvme";
const INVALID_HOST: u16 = 0x184;
/// With its TLS PSK for host 1 in version 0, worked out apart from the program.
const KEY: &str = "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";
const PSK: &str = "62cb5e0cfad717313dd67f467439fdcabaf407259fb68e0cbf629c3a7bf8f677";
/// As those, for SHA-384: each version's start, its digest, and an OpenSSL session with its PSK.
const LONG_KEY: &str =
    "NVMeTLSkey-1:02:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vcSEgBQ==:";
const LONG_PSKS: [(&str, &str, &str); 2] = [
    (
        "NVMe0R02",
        "",
        "MD8CAQECAgMEBAITAgQABDB3c3vYELbqYb/2MPNdbV0iZ14H8em0b5O2JwgJKcSHfOudPBRE3rsh1baaooViVLM=",
    ),
    (
        "NVMe1R02",
        " vyqyf7WNZehhV6xk3SSPJI2RDWzdgNmez4OK8mNlKnAzeXUbXMs2lkehMvyux4QZ",
        "MD8CAQECAgMEBAITAgQABDD9NUrjWj7G6JB360VnVx6MDpxjZuDARlb/zaqc/EzGQh8J5771jIfO1OgjRGlh8Io=",
    ),
];

pub fn add(suite: &mut Suite) {
    suite.guest(a_missing_module_is_named);
    suite.guest(fio_verifies_with_each_identity);
    suite.guest(a_key_admits_only_its_own_host_and_never_in_the_clear);
    suite.guest(discovery_says_which_and_authentication_works_inside);
    suite.guest(handshakes_that_stall_end_and_keep_nobody_out);
    suite.guest(no_payload_shows_and_a_damaged_record_is_never_taken);
    suite.guest(sha384_works_with_each_identity);
    suite.guest(a_key_update_is_followed_or_named);
    suite.guest(the_key_changes_under_fio_with_a_reconnect_at_each_step);
    suite.guest(a_grant_can_have_a_key);
    // `make test-newest-kernel` has such a host.
    if !in_guest() || is_at_least((6, 18)) {
        suite.guest(concatenation_makes_the_key_from_an_authentication);
    }
}

fn is_at_least(version: (u32, u32)) -> bool {
    let release = read("/proc/sys/kernel/osrelease");
    let mut numbers =
        release.split(|own: char| !own.is_ascii_digit()).map(|own| own.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= version
}

fn start_tlshd() {
    sh!("{}/lab/tls", env!("CARGO_MANIFEST_DIR"));
}

fn new_key(hash: u8) -> String {
    sh!("{NVME} gen-tls-key --hmac {hash}")
}

/// Puts a key of host 1 in the kernel's keyring until the second is dropped. Returns its serial.
fn insert(key: &str, version: u8, subsystem: &str) -> (u32, Undo) {
    let flags = format!(
        "--keydata {key} --hostnqn {} --subsysnqn {subsystem} --identity {version}",
        host_nqn(1)
    );
    let identity = sh!("{NVME} check-tls-key {flags}");
    let serial = sh!("{NVME} check-tls-key {flags} --insert | awk '{{print $NF}}'");
    (
        u32::from_str_radix(&serial, 16).unwrap(),
        Undo(format!("{NVME} tls-key --revoke '{identity}'")),
    )
}

/// Hosts 1 and 2 have the keys in host.psk, and host 3 has none.
fn yaml(endpoint: Endpoint, mode: &str, more: &str) -> String {
    let [one, two, three] = [1, 2, 3].map(host_nqn);
    let hosts = format!(
        "[{{nqn: {one}, tls_key_file: host.psk, {more}}}, {{nqn: {two}, tls_key_file: host.psk}}, {three}]"
    );
    format!("listen: [{{{}, tls: {mode}}}]\n", endpoint.keys())
        + &subsystem_for(&hosts, &["path: a.img, size: 32M"])
}

fn serving(mode: &str, key: &str) -> Target {
    start_tlshd();
    let mut target = Target::new(Transport::Tcp);
    write_keys(&target, "host.psk", &[key]);
    target.configure(&yaml(target.endpoint, mode, ""));
    target.start();
    target
}

fn connect(endpoint: Endpoint, host: u8, more: &str) -> std::io::Result<Connection> {
    Connection::try_directly(&format!(
        "{},nr_io_queues=1,reconnect_delay=1,tls{more}",
        endpoint.options(host)
    ))
}

#[track_caller]
fn await_refusal(target: &Target, reason: &str) {
    until(reason, || target.status()["refused_hosts"].to_string().contains(reason));
}

fn a_missing_module_is_named() {
    let target = Target::new(Transport::Tcp);
    write_keys(&target, "host.psk", &[KEY]);
    target.configure(&yaml(target.endpoint, "required", ""));
    for command in ["serve --config", "doctor"] {
        let (status, output) = target
            .attempt(&format!("setpriv --bounding-set -net_admin nvmeofd {command} nvmeofd.yaml"));
        assert_eq!(status, 1);
        assert_has(&output, "modprobe tls");
    }
}

fn fio_verifies_with_each_identity() {
    let target = serving("required", KEY);
    for (version, digests) in [(0, ",hdr_digest,data_digest"), (1, "")] {
        let key = new_key(1);
        write_keys(&target, "host.psk", &[KEY, &key]);
        target.admin("reload");
        let _key = insert(&key, version, NQN);
        let host = connect(target.endpoint, 1, digests).unwrap();
        kernel::verify(&host.disk(1), "--size=4M --bsrange=4k-1m --iodepth=8");
        assert_eq!(controller(&target)["tls_key"], fingerprint(&key));
    }
    assert_eq!(target.status()["connections"]["lost"], 0);
}

fn a_key_admits_only_its_own_host_and_never_in_the_clear() {
    let target = serving("optional", KEY);
    let knock = |host| Queue::connect(target.endpoint, &Hello::admin(host)).1.code();
    assert_eq!(knock(1), INVALID_HOST);
    await_refusal(&target, "came in the clear");
    let mut keyless = Host::new(target.endpoint, 3);
    assert_eq!(keyless.write(1, 0, &[1; 4096]), 0);

    for version in [0, 1] {
        let _wrong = insert(&new_key(1), version, NQN);
        assert!(connect(target.endpoint, 1, "").is_err());
        await_refusal(&target, "TLS key differs");
    }
    let (serial, _key) = insert(KEY, 1, NQN);
    assert!(connect(target.endpoint, 2, &format!(",tls_key={serial}")).is_err());
    await_refusal(&target, "another host or subsystem");

    target.configure(&yaml(target.endpoint, "required", ""));
    assert_has(&target.admin("reload --dry-run"), "which has no TLS");
    target.admin("reload --force");
    keyless.io.await_end();
    assert_eq!(knock(3), INVALID_HOST);
}

fn discovery_says_which_and_authentication_works_inside() {
    let target = serving("optional", KEY);
    let entry = |host, flags: &str| {
        let discover = format!(
            "{NVME} discover {} {} {flags}",
            target.endpoint.flags(),
            kernel::identity(host)
        );
        sh!("{discover} | grep -B4 -A4 'subnqn: *{NQN}'")
    };
    let [keyed, keyless] = [1, 3].map(|host| entry(host, ""));
    assert!(keyed.contains("treq:    required") && keyed.contains("sectype: tls13"), "{keyed}");
    assert!(
        keyless.contains("treq:    not required") && keyless.contains("sectype: none"),
        "{keyless}"
    );

    let secret = sh!("nvme gen-dhchap-key --hmac 1 --nqn {}", host_nqn(1));
    write_keys(&target, "host.key", &[&secret]);
    target.reload(&yaml(target.endpoint, "required", "dhchap_key_file: host.key"), "");
    let _keys = [NQN, "nqn.2014-08.org.nvmexpress.discovery"].map(|own| insert(KEY, 1, own));
    assert_has(&entry(1, "--tls"), "treq:    required");
    assert!(connect(target.endpoint, 1, "").is_err());
    let host = connect(target.endpoint, 1, &format!(",dhchap_secret={secret}")).unwrap();
    sh!("dd if={} of=/dev/null bs=4k count=1 iflag=direct", host.disk(1));
    let used = controller(&target);
    assert_eq!(
        [&used["tls_key"], &used["dhchap_key"]],
        [&json!(fingerprint(KEY)), &json!(fingerprint(&secret))]
    );
}

fn handshakes_that_stall_end_and_keep_nobody_out() {
    let (target, _key) = (serving("required", KEY), insert(KEY, 1, NQN));
    let garbage = [&[22, 3, 1, 0, 200][..], &pattern(1, 200)].concat();
    let beginnings = [&[][..], &[22], &[22, 3, 1, 255, 255, 1], &garbage];
    let stalled = beginnings.iter().cycle().take(40).map(|bytes| {
        let mut stream = TcpStream::connect(target.endpoint.address).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    });
    let stalled: Vec<_> = stalled.collect();
    let host = connect(target.endpoint, 1, "").unwrap();
    for mut stream in stalled {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    sh!("dd if={} of=/dev/null bs=4k count=1 iflag=direct", host.disk(1));
}

fn no_payload_shows_and_a_damaged_record_is_never_taken() {
    let (target, _key) = (serving("optional", KEY), insert(KEY, 1, NQN));
    let (proxy, data) = (Proxy::new(target.endpoint), pattern(1, 64).repeat(1024));
    let shows = |capture: Vec<u8>| {
        assert!(capture.len() > data.len());
        capture.windows(32).any(|own| *own == data[..32])
    };
    assert_eq!(Host::new(proxy.endpoint, 3).write(1, 0, &data), 0);
    assert!(shows(proxy.take_capture()));

    let host = connect(proxy.endpoint, 1, "").unwrap();
    let disk = host.disk(1);
    std::fs::write(target.path("data"), &data).unwrap();
    target.run(&format!("dd if=data of={disk} bs=64k oflag=direct; dd if={disk} bs=64k count=1 iflag=direct | cmp - data"));
    assert!(!shows(proxy.take_capture()));
    let mut load = Load::start(&disk);
    proxy.damage();
    target.await_log("a TLS record was damaged");
    load.await_progress();
    load.finish();
}

/// OpenSSL's client, which takes a line `K` for a request to update both keys.
struct Client(Child, Protocol);

impl Client {
    fn new(target: &Target, (start, digest): (&str, &str), flags: &str) -> Self {
        let (address, identity) =
            (target.endpoint.address, format!("{start} {} {NQN}{digest}", host_nqn(1)));
        let script = format!(
            "exec timeout 60 openssl s_client -quiet -no_ign_eof -connect {address} {flags} -psk_identity '{identity}' 2> {}",
            target.path("client")
        );
        let child = Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut client = Self(child.unwrap(), Protocol::new(0));
        client.flush();
        client.0.stdout.as_mut().unwrap().read_exact(&mut [0; 128]).unwrap();
        client
    }

    fn flush(&mut self) {
        let _ = self.0.stdin.as_mut().unwrap().write_all(&std::mem::take(&mut self.1.outgoing));
    }

    /// The status, or `None` once the connection has ended.
    fn run(&mut self, command: nvme::Command, data: Data) -> Option<u16> {
        self.1.send(command, data);
        self.flush();
        let mut response = [0; 24];
        self.0.stdout.as_mut().unwrap().read_exact(&mut response).ok()?;
        self.1.incoming.extend(response);
        Some(self.1.answer()?.code())
    }
}

/// The lab's tlshd cannot use such a key.
fn sha384_works_with_each_identity() {
    let (target, (connect, data)) = (serving("required", LONG_KEY), Hello::admin(1).connect());
    for ((start, digest, session), group) in LONG_PSKS.into_iter().zip(["ffdhe3072", "P-384"]) {
        let pem = format!(
            "-----BEGIN SSL SESSION PARAMETERS-----\n{session}\n-----END SSL SESSION PARAMETERS-----\n"
        );
        std::fs::write(target.path("session"), pem).unwrap();
        let flags = format!("-psk_session {} -groups {group}", target.path("session"));
        let mut client = Client::new(&target, (start, digest), &flags);
        assert_eq!(client.run(connect, Data::InCapsule(&data)), Some(0));
        assert_eq!(controller(&target)["tls_key"], fingerprint(LONG_KEY));
        client.0.wait().unwrap();
    }
}

fn a_key_update_is_followed_or_named() {
    let (target, (connect, data)) = (serving("required", KEY), Hello::admin(1).connect());
    let connected = || {
        let mut client = Client::new(&target, ("NVMe0R01", ""), &format!("-psk {PSK}"));
        assert_eq!(client.run(connect, Data::InCapsule(&data)), Some(0));
        client
    };
    // At the end of its input it sends close_notify.
    connected().0.wait().unwrap();
    target.await_log("the host closed the connection");

    let mut client = connected();
    for round in 1..=2 {
        client.1.outgoing.extend(b"K\n");
        client.flush();
        until("it has updated", || {
            read(target.path("client")).matches("KEYUPDATE").count() == round
        });
        let status = client.run(get_property(0, true), Data::None);
        if !is_at_least((6, 14)) {
            assert_eq!(status, None);
            target.await_log("needs Linux 6.14");
            break;
        }
        assert_eq!(status, Some(0));
    }
    client.0.wait().unwrap();
}

fn the_key_changes_under_fio_with_a_reconnect_at_each_step() {
    let (target, old) = (serving("required", KEY), insert(KEY, 1, NQN));
    let (host, new) = (connect(target.endpoint, 1, "").unwrap(), new_key(1));
    let mut load = Load::start(&host.disk(1));
    let mut reconnect = || {
        host.reset();
        load.await_progress();
        controller(&target)["tls_key"].take()
    };

    target.configure(&yaml(target.endpoint, "off", ""));
    assert_has(&target.admin("reload --dry-run"), "would lose TLS");
    target.configure(&yaml(target.endpoint, "required", ""));
    write_keys(&target, "host.psk", &[&new]);
    assert_has(
        &target.admin("reload --dry-run"),
        &format!("with the TLS key {}", fingerprint(KEY)),
    );
    write_keys(&target, "host.psk", &[&new, KEY]);
    assert!(!target.admin("reload").contains("warning"));
    assert_eq!(reconnect(), fingerprint(KEY));
    let _new = insert(&new, 1, NQN);
    assert!(reconnect().is_string());
    drop(old);
    assert_eq!(reconnect(), fingerprint(&new));
    write_keys(&target, "host.psk", &[&new]);
    assert!(!target.admin("reload").contains("warning"));
    assert_eq!(reconnect(), fingerprint(&new));
    load.finish();
}

fn a_grant_can_have_a_key() {
    let mut target = serving("optional", KEY);
    target.reload(&format!("{POOLS}{}", yaml(target.endpoint, "optional", "")), "");
    let volume = target.call("volume create one --pool a --size 1MiB");
    target.call(&format!("volume grant one {} --tls-key-file host.psk", host_nqn(1)));
    target.crash_and_restart();
    let nqn = text(&volume, "nqn");
    let hello = Hello { subsystem: nqn.into(), ..Hello::admin(1) };
    assert_eq!(Queue::connect(target.endpoint, &hello).1.code(), INVALID_HOST);
    let flags = format!("{} -n {nqn} {} --tls", target.endpoint.flags(), kernel::identity(1));
    let (_key, _disconnect) = (insert(KEY, 1, nqn), Undo(format!("nvme disconnect -n {nqn}")));
    sh!("{NVME} connect {flags}");
    assert_has(&target.upgrade().1, "has taken over");
    until("it is back", || {
        target.call("volume show one")["connected_hosts"] == json!([host_nqn(1)])
    });
}

fn concatenation_makes_the_key_from_an_authentication() {
    let target = serving("required", KEY);
    let secret = sh!("nvme gen-dhchap-key --hmac 1 --nqn {}", host_nqn(1));
    write_keys(&target, "host.key", &[&secret]);
    let yaml = yaml(target.endpoint, "required", "dhchap_key_file: host.key");
    target.reload(&yaml.replacen("tls_key_file: host.psk, ", "", 1), "");
    let options = format!("{},nr_io_queues=1,dhchap_secret={secret}", target.endpoint.options(1));
    assert!(Connection::try_directly(&options).is_err());
    let host = Connection::directly(&format!("{options},concat"));
    let load = Load::start(&host.disk(1));
    host.reset();
    load.finish();
    let used = controller(&target);
    assert_eq!(
        (&used["encrypted"], &used["dhchap_key"]),
        (&json!(true), &json!(fingerprint(&secret)))
    );
}

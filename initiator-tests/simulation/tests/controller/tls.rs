//! Who may connect, given what a handshake has proved.

use controller::{Host, PortId, QueueId, TlsMode};
use nvme::tls::PskIdentity;
use nvme::{Status, TlsKey};
use wire::auth;
use wire::commands::{ENABLE, Hello, configure};

use crate::bench::Bench;

const KEY: &str = "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";
const REFUSED: Status = Status::CONNECT_INVALID_HOST.retryable();
const ASCR: u64 = 1 << 18;

fn set_keys(bench: &mut Bench, hosts: &[u8]) {
    let keys =
        hosts.iter().map(|&own| (wire::host_nqn(own).parse().unwrap(), KEY.parse().unwrap()));
    bench.target.set_tls_keys(&wire::NQN.parse().unwrap(), keys.collect());
    bench.change(|_| {});
}

fn serving(mode: TlsMode) -> Bench {
    let mut bench = Bench::idle();
    bench.target.set_tls_ports([(PortId(1), mode)].into());
    set_keys(&mut bench, &[1, 2]);
    bench
}

fn secured(bench: &mut Bench, host: u8) -> QueueId {
    let identity = format!("NVMe0R01 {} {}", wire::host_nqn(host), wire::NQN);
    let (queue, identity) =
        (bench.admit(host).unwrap(), PskIdentity::parse(identity.as_bytes()).unwrap());
    let key = bench.target.tls_secrets(&identity)[0].fingerprint();
    bench.target.secure(queue, identity, key);
    queue
}

#[test]
fn a_key_serves_only_its_own_names_and_only_while_it_is_configured() {
    let mut bench = serving(TlsMode::Optional);
    let discovery = Hello { subsystem: nvme::Nqn::DISCOVERY.into(), ..Hello::admin(1) };
    for (hello, status) in
        [(Hello::admin(2), REFUSED), (discovery, REFUSED), (Hello::admin(1), Status::SUCCESS)]
    {
        let queue = secured(&mut bench, 1);
        assert_eq!(bench.send(queue, hello.connect()).status, status);
    }
    let queue = secured(&mut bench, 1);
    set_keys(&mut bench, &[2]);
    assert_eq!(bench.send(queue, Hello::admin(1).connect()).status, REFUSED);
}

#[test]
fn no_queue_joins_an_encrypted_controller_in_the_clear() {
    let mut bench = serving(TlsMode::Optional);
    let admin = secured(&mut bench, 1);
    let io = Hello::admin(1).io(bench.send(admin, Hello::admin(1).connect()).result as u16, 1);
    bench.run(admin, configure(ENABLE));
    for keyed in [&[1][..], &[]] {
        set_keys(&mut bench, keyed);
        let queue = bench.admit(1).unwrap();
        assert_eq!(bench.send(queue, io.connect()).status, REFUSED);
    }
    assert!(!bench.is_closed(admin));
}

#[test]
fn a_host_in_the_clear_is_cut_off_when_it_gains_a_key() {
    let mut bench = serving(TlsMode::Optional);
    let [(gains, _), (stays, _)] = [3, 4].map(|host| bench.host(host));
    set_keys(&mut bench, &[3]);
    assert_eq!([bench.is_closed(gains), bench.is_closed(stays)], [true, false]);
}

#[test]
fn where_tls_is_required_an_authentication_that_makes_no_key_fails() {
    let mut bench = serving(TlsMode::Required);
    let host = Host {
        dhchap_key: auth::KEY.parse().ok(),
        ..Host::new(wire::host_nqn(3).parse().unwrap())
    };
    bench.change(|own| own.hosts = Some(vec![host]));
    let queue = bench.admit(3).unwrap();
    assert_eq!(bench.send(queue, Hello::admin(3).connect()).result & ASCR, ASCR);
    bench.send(queue, auth::negotiate());
    // Failure1, for a mismatch of concatenation.
    assert!(matches!(bench.page(queue, auth::receive())[..8], [0, 0xf1, _, _, _, _, 1, 3]));
    assert_eq!(bench.run(queue, configure(ENABLE)).status, Status::AUTHENTICATION_REQUIRED);
}

#[test]
fn a_key_of_the_wrong_kind_or_with_a_slip_is_refused() {
    for text in
        [auth::KEY, "", "# none", &KEY.replace(":01:", ":02:"), &KEY.replace("AAEC", "AAED")]
    {
        assert!(text.parse::<TlsKey>().is_err(), "{text}");
    }
}

//! One entry for each parser, with inputs to start from. None may panic or hang, whatever it gets.

use std::path::Path;

use backend::{Cache, Spec};
use controller::Transport;
use nvme::Qid;
use wire::commands::*;
use wire::tcp::Protocol;
use zerocopy::IntoBytes;

use crate::catalog::{state_folder, state_folder_seeds};
use crate::host::Host;
use crate::scenario::Scenario;
use crate::system::{Hardware, Settings};

pub struct Parser {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const PARSERS: &[Parser] = &[
    Parser { name: "yaml", run: yaml, seeds: yaml_seeds },
    Parser { name: "import", run: import, seeds: import_seeds },
    Parser { name: "words", run: words, seeds: word_seeds },
    Parser { name: "capsules", run: capsules, seeds: capsule_seeds },
    Parser { name: "authentication", run: authentication, seeds: authentication_seeds },
    Parser { name: "pdus", run: pdus, seeds: pdu_seeds },
    Parser { name: "rdma", run: rdma_request, seeds: rdma_request_seeds },
    Parser { name: "images", run: image, seeds: image_seeds },
    Parser { name: "state", run: state_folder, seeds: state_folder_seeds },
];

const KEY: &str = "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:";

fn yaml(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    // These would make it read whatever file the input names.
    if !text.contains("include") && !text.contains("key_file") && !text.contains('\\') {
        let shown =
            config::parse(&text, Path::new("fuzz.yaml")).err().map(|error| error.to_string());
        assert!(shown.is_none_or(|shown| !shown.contains('\x1b')));
    }
}

fn yaml_seeds() -> Vec<Vec<u8>> {
    let merged = "x-a: &a {size: 1G, limits: {iops: 5}}\nlisten: [{address: '::1', ana: {1: inaccessible}}]\nengine: {cpus: [0, 2-3]}\n\
        subsystems:\n- nqn: n\n  hosts: [{nqn: h, read_only: [1]}]\n  namespaces: [{<<: *a, id: 1, path: p, nguid: none}]";
    vec![merged.into()]
}

fn import(bytes: &[u8]) {
    if let Ok(Ok(imported)) =
        serde_json::from_slice(bytes).map(|json| config::import::import_json(&json))
    {
        yaml(imported.yaml.as_bytes());
    }
}

fn import_seeds() -> Vec<Vec<u8>> {
    [
        &include_bytes!("../../../target/config/tests/nvmetcli.json")[..],
        include_bytes!("../../../target/config/tests/spdk.json"),
    ]
    .map(Vec::from)
    .into()
}

/// Sizes, addresses, processors, keys, NQNs and stored reservations.
fn words(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (config::parse_size(&text), config::parse_address(&text), config::parse_cpus(&text));
    let _ = (text.parse::<nvme::DhchapKey>(), controller::check_reservation_record(bytes));
    let _ = (text.parse::<nvme::TlsKey>(), nvme::tls::PskIdentity::parse(bytes));
    assert!(
        nvme::Nqn::from_field(bytes)
            .ok()
            .is_none_or(|nqn| nvme::Nqn::from_field(&nqn.to_field()) == Ok(nqn))
    );
}

fn word_seeds() -> Vec<Vec<u8>> {
    let record = r#"{"version":1,"namespace":"58c1aef8-d178-5665-90af-df866d656537","generation":1,"registrants":[],"reservation":null}"#;
    ["1.5 GiB", "[::1]:4420", "0,2-5", KEY, wire::NQN, record].map(Vec::from).into()
}

/// Runs `attack` on a connected host, and then checks that nothing was left behind.
fn connected(
    transport: Transport,
    digests: u8,
    key: Option<&str>,
    attack: impl FnOnce(&mut Scenario),
) {
    let mut scenario = Scenario::new(
        0,
        Hardware { reactors: 1, ..Hardware::PLAIN },
        vec![Host { digests, ..Host::new(1, transport, 32, 1) }],
    );
    match key {
        None => scenario.connect(),
        Some(key) => {
            scenario
                .stage
                .system
                .reload(&Settings { key: Some(key.parse().unwrap()), ..Settings::default() });
            scenario.hosts[0].connect(&mut scenario.stage);
        }
    }
    // The host stops listening, and the disk checks nothing that it is given.
    scenario.hosts[0].links.iter_mut().for_each(|link| link.dead = true);
    scenario.stage.system.world.borrow_mut().disk.lenient = true;
    attack(&mut scenario);
    scenario.wind_down();
}

/// Each is a byte for its queue, a byte for its data in units of 8, a command and that data.
fn send_capsules(scenario: &mut Scenario, mut bytes: &[u8]) {
    while let [which, units, rest @ ..] = bytes {
        let (capsule, rest) = rest.split_at(rest.len().min(64 + 8 * usize::from(*units)));
        let links = &scenario.hosts[0].links;
        let Some(queue) =
            links.get(usize::from(*which) % links.len().max(1)).map(|link| link.queue)
        else {
            return;
        };
        scenario.stage.system.world.borrow_mut().pairs.entry(queue).and_modify(|pair| {
            pair.capsules.push_back(capsule.into());
            pair.buffers.extend([(1, vec![0; 512]), (2, vec![0; 4096])]);
        });
        if which & 0x80 == 0 {
            scenario.settle();
        }
        bytes = rest;
    }
}

fn capsules(bytes: &[u8]) {
    connected(Transport::Rdma, 0, None, |scenario| send_capsules(scenario, bytes));
}

fn capsule(queue: u8, (mut command, data): (nvme::Command, Vec<u8>), read: u32) -> Vec<u8> {
    command.sgl = match read {
        0 => nvme::Sgl::unkeyed(nvme::SglKind::IN_CAPSULE, 0, data.len() as u32),
        _ => nvme::Sgl::keyed(nvme::SglKind::KEYED, 0, read, if read == 512 { 1 } else { 2 }),
    };
    [&[queue, (data.len() / 8) as u8], command.as_bytes(), &data].concat()
}

fn capsule_seeds() -> Vec<Vec<u8>> {
    let (bare, block) = (|command| (command, Vec::new()), |command| (command, vec![0; 512]));
    let halves = [(COMPARE, nvme::Fuse::FIRST), (WRITE, nvme::Fuse::SECOND)];
    vec![
        [capsule(0, bare(identify(0, 1)), 4096), capsule(0, bare(log(2, 1, 0, 512)), 512)].concat(),
        [
            capsule(0, bare(set_feature(0x83, 1, 1)), 0),
            capsule(0, bare(command(EVENT_REQUEST, 0, &[])), 0),
            capsule(0, bare(configure(0)), 0),
        ]
        .concat(),
        [
            capsule(1, block(blocks(WRITE, 1, 0, 1)), 0),
            capsule(1, bare(blocks(READ, 1, 0, 8)), 4096),
        ]
        .concat(),
        [capsule(1, deallocate(1, &[(0, 4), (9, 1)]), 0), capsule(1, copy(1, 50, &[(0, 4)]), 0)]
            .concat(),
        [
            capsule(1, reservation(REGISTER, 0, &[0, 1]), 0),
            capsule(1, reservation(ACQUIRE, 0x100, &[1, 0]), 0),
        ]
        .concat(),
        halves
            .map(|(opcode, fuse)| capsule(1, block(fused(blocks(opcode, 1, 0, 1), fuse)), 0))
            .concat(),
        capsule(1, Hello::admin(1).connect(), 0),
    ]
}

fn authentication(bytes: &[u8]) {
    connected(Transport::Rdma, 0, Some(KEY), |scenario| {
        scenario.settle();
        send_capsules(scenario, bytes);
    });
}

fn authentication_seeds() -> Vec<Vec<u8>> {
    let send = |message: Vec<u8>| {
        capsule(0, (command(0x7f, 5, &[0xe901_0100, message.len() as u32]), message), 0)
    };
    let receive = capsule(0, (command(0x7f, 6, &[0xe901_0100, 4096]), Vec::new()), 4096);
    let exchange = |group: u8| {
        let negotiate =
            [&[0, 0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1][..], &[1; 30], &[group; 30]].concat();
        let reply =
            [&[1, 2, 0, 0, 1, 0, 32, 0, 1, 0, 0, group, 1, 0, 0, 0][..], &[5; 320]].concat();
        [send(negotiate), receive.clone(), send(reply), receive.clone()].concat()
    };
    vec![exchange(0), exchange(1)]
}

/// The first byte gives the digests, and the size of the pieces in which the rest arrives.
fn pdus(bytes: &[u8]) {
    let [first, stream @ ..] = bytes else { return };
    connected(Transport::Tcp, first & 3, None, |scenario| {
        let queue = scenario.hosts[0].links[1].queue;
        for piece in stream.chunks(usize::from(first >> 2) * 2 + 8) {
            scenario
                .stage
                .system
                .world
                .borrow_mut()
                .sockets
                .entry(queue)
                .and_modify(|socket| socket.to_target.extend(piece));
            scenario.settle();
        }
    });
}

fn pdu_seeds() -> Vec<Vec<u8>> {
    let stream = |digests: u8| {
        let mut host = Protocol::new(digests);
        host.outgoing = vec![digests | 32 << 2];
        host.send(blocks(WRITE, 1, 0, 1), wire::Data::Out(&[0; 512]));
        host.send(blocks(WRITE, 1, 0, 1), wire::Data::InCapsule(&[0; 512]));
        [host.outgoing.clone(), host.pdu(6, 4, [0u32, 0, 512, 0].as_bytes(), &[0; 512])].concat()
    };
    vec![stream(0), stream(3), [&[0][..], &Protocol::new(0).outgoing].concat()]
}

/// The first byte is the host's limit on RDMA READs, and the rest its private data. What is accepted
/// must make a queue that can be opened and ended.
fn rdma_request(bytes: &[u8]) {
    let [max_reads, private_data @ ..] = bytes else { return };
    let Ok((Qid(qid), entries)) = controller::check_rdma_request(private_data, *max_reads) else {
        return;
    };
    let hardware = Hardware { reactors: 1, max_reads: *max_reads, ..Hardware::PLAIN };
    let mut scenario = Scenario::new(0, hardware, Vec::new());
    let system = &mut scenario.stage.system;
    let hello = Hello { qid, entries, ..Hello::admin(1) };
    let Ok(queue) = system.try_open(Transport::Rdma, &hello, 0) else { return };
    scenario.settle();
    let system = &mut scenario.stage.system;
    system.control.target.queue_closed(queue, controller::HOST_CLOSED, system.now());
    scenario.wind_down();
}

fn rdma_request_seeds() -> Vec<Vec<u8>> {
    let request = |qid: u8, entries: u8| {
        [&[16, 0, 0, qid, 0, entries, 0, entries - 1, 0][..], &[0; 24]].concat()
    };
    vec![request(0, 32), request(1, 128)]
}

/// A file with these contents, whose format and block size are to be told.
fn image(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let spec = Spec {
        path: file.path().into(),
        size: Some(1 << 20),
        block_size: None,
        cache: Cache::Auto,
        read_only: false,
        shared: false,
    };
    let description = backend::describe(&spec).expect("no contents make a file unfit");
    assert!([512, 4096].contains(&description.block_size));
    let format = backend::details(&spec, &description).format;
    assert!(format.is_some() || !bytes.starts_with(b"QFI\xfb"), "a qcow image passes for raw");
}

fn image_seeds() -> Vec<Vec<u8>> {
    let with = |(offset, magic): (usize, &[u8])| {
        let mut image = vec![0; 4608];
        image[offset..][..magic.len()].copy_from_slice(magic);
        image
    };
    let signatures: [(usize, &[u8]); 8] = [
        (0, b"QFI\xfb\0\0\0\x03"),
        (64, b"\x7f\x10\xda\xbe"),
        (4096, b"koly\0\0\0\x04"),
        (512, b"EFI PART"),
        (0, b"XFSB"),
        (1080, b"\x53\xef"),
        (3, b"NTFS"),
        (3, b"EXFAT"),
    ];
    signatures.map(with).into()
}

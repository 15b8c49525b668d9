use std::path::Path;

use config::*;
use engine::storage::Spec;

const HEAD: &str =
    "listen: [{address: 192.0.2.1, name: a}]\nsubsystems:\n- nqn: nqn.2026-12.org.example:test\n";

fn parsed(text: &str) -> Result<Config, Diagnostic> {
    parse(text, Path::new("/etc/nvmeofd/store.yaml"))
}

fn spec(config: &Config, index: usize) -> &Spec {
    match &config.subsystems[0].namespaces[index].store {
        Store::Path(spec) => spec,
        Store::Null { .. } => panic!("it has no path"),
    }
}

#[test]
fn sizes_mean_what_they_do_to_truncate() {
    let ten = 10 << 30;
    let good = [
        ("10G", ten),
        ("10GiB", ten),
        ("10 GiB", ten),
        ("10g", ten),
        ("10GB", 10_000_000_000),
        ("1.5k", 1536),
        ("4_096", 4096),
        ("512B", 512),
    ];
    good.into_iter().for_each(|(text, bytes)| assert_eq!(parse_size(text), Ok(bytes), "{text}"));
    for text in ["", "G", "-1", "1x", "1 G B", "8E", "99999999999999999999", "1.2.3", "1bb"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn files_load_as_people_save_them() {
    let text = "x-disk: &disk {size: 10 GiB, block_size: \"512\"}\nlisten:\n  - {address: '[2001:db8::1]', transport: RDMA, port: '4421'}\n\
        subsystems:\n  - nqn: n\n    hosts: Any\n    serial: 007\n    namespaces:\n      - {<<: *disk, id: '1', path: a.img}\n      \
        - {size: 1G, <<: [*disk], id: 0x2, path: ../b.img, read_only: no}\n";
    let wide: Vec<u8> =
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    for bytes in [
        text.into(),
        format!("\u{feff}---\r\n{}...\r\n", text.replace('\n', " \r\n")).into_bytes(),
        wide,
    ] {
        std::fs::write(folder.path().join("store.yaml"), bytes).unwrap();
        let config = load(&folder.path().join("store.yaml")).unwrap();
        assert_eq!(
            (config.listeners[0].address.to_string(), config.subsystems[0].serial.as_str()),
            ("[2001:db8::1]:4421".into(), "007")
        );
        let (a, b) = (spec(&config, 0), spec(&config, 1));
        assert_eq!(
            (a.size, a.block_size, b.size, b.block_size),
            (Some(10 << 30), Some(512), Some(1 << 30), Some(512))
        );
        assert_eq!(
            (&a.path, &b.path),
            (&folder.path().join("a.img"), &folder.path().join("../b.img"))
        );
    }
}

#[test]
fn a_mistake_gets_its_line_its_cause_and_its_cure() {
    let uuid = "uuid: 7b4f0c1e-52a3-4d6b-9c18-0e2f3a4b5c6d";
    let twins = format!(
        "  hosts: any\n  namespaces:\n  - {{id: 1, path: a, {uuid}}}\n  - {{id: 2, path: b, {uuid}}}"
    );
    let cases = [
        (
            "  hosts: any\n  namespace: []",
            5,
            "unknown key `namespace`\n  help: did you mean `namespaces`?",
        ),
        ("  serial: x", 3, "`hosts: any`"),
        ("  hosts:", 3, "`hosts` is missing"),
        ("  hosts: any\n  hosts: any", 5, "`hosts` stands twice"),
        ("  hosts: any\n  listeners: [b]", 5, "did you mean `a`?"),
        ("  hosts: any\n\tserial: x", 5, "not tabs"),
        ("  hosts: any\n  serial:\u{a0}x\n  model: y", 5, "no-break space"),
        ("  hosts: [{nqn: h, namespaces: }]", 4, "`namespaces` has no value"),
        ("  hosts: [{nqn: h, dhchap_key_file: 'DHHC-1:00:c2VjcmV0:'}]", 4, "cannot be `<a key>`"),
        ("  hosts: [{nqn: \"h\\e[2J\"}]", 4, "h\\u{1b}[2J"),
        (
            "  hosts: any\n  namespaces:\n  - {id: 1, path: a}\n  - {id: 1, path: b}",
            7,
            "namespace ID 1 stands twice, also at /etc/nvmeofd/store.yaml:6",
        ),
        (
            "  hosts: any\n  namespaces: [{id: 1, backend: null, size: 1M, passthrough: true}]",
            5,
            "only an NVMe namespace",
        ),
        (&twins, 7, "the UUID 7b4f0c1e"),
        ("  hosts: any\n  namespaces: [{id: 0, path: a}]", 5, "from 1 to 8192"),
        ("  hosts: any\n  namespaces: [{id: 1, path: a, block_size: 1k}]", 5, "512 or 4096"),
        (
            "  hosts: any\n  namespaces: [{id: 1, path: a, shared: true, cache: buffered}]",
            5,
            "must be direct",
        ),
        (
            "  hosts: any\n- {nqn: 'nqn.2026-12.org.example:test', hosts: any}",
            5,
            "the subsystem nqn.2026-12.org.example:test stands twice",
        ),
    ];
    for (text, line, words) in cases {
        let error = parsed(&format!("{HEAD}{text}\n")).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("error: /etc/nvmeofd/store.yaml:{line}: "))
                && error.contains(words),
            "{error}"
        );
    }
}

#[test]
fn endless_files_are_refused() {
    let laughs: String =
        (1..40).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(parsed(&format!("x-0: &a0 [lol]\n{laughs}")).unwrap_err().cause.contains("too large"));
    assert!(parsed(&"- ".repeat(1_000_000)).unwrap_err().cause.contains("nested too deeply"));
    assert!(parsed(&"[".repeat(1_000_000)).is_err());
    assert!(parsed("listen: &a [*a]").is_err());
    assert!(load(Path::new("/dev/zero")).unwrap_err().cause.contains("larger than 8 MiB"));
}

/// Hosts drop a disk whose identity changes. The values come from Python's `uuid.uuid5`.
#[test]
fn derived_identities_never_change() {
    let config =
        parsed(&format!("{HEAD}  hosts: any\n  namespaces: [{{id: 1, path: a}}]")).unwrap();
    let (subsystem, namespace) = config.namespaces().next().unwrap();
    assert_eq!(namespace.uuid.to_string(), "58c1aef8-d178-5665-90af-df866d656537");
    assert_eq!(u128::from_be_bytes(namespace.nguid), 0x707443eb7c0e5053b4ba14c329e492b6);
    assert_eq!(subsystem.serial, "59F319998CD3599C8D0C");
    assert_eq!(
        nqn_for_path("m", Path::new("/srv/a.img")).as_str(),
        "nqn.2014-08.org.nvmexpress:uuid:ef23a823-ff3e-5ddc-9b3c-8f15e8ae11c2"
    );
}

fn limited(limits: &str) -> Result<Loaded, Diagnostic> {
    let text =
        format!("{HEAD}  hosts: any\n  namespaces: [{{id: 1, path: a, limits: {{{limits}}}}}]");
    Reader::new().parse(&text, Path::new("a.yaml"))
}

#[test]
fn counts_are_taken_as_people_type_them() {
    let iops = |text| {
        limited(&format!("iops: '{text}'")).map(|l| l.config.subsystems[0].namespaces[0].rate.iops)
    };
    for text in [
        "100k",
        "100K",
        "100 k",
        "0.1M",
        "100,000",
        "100 000",
        "100_000",
        "1e5",
        "100k/s",
        "100k IOPS",
    ] {
        assert_eq!(iops(text), Ok(Some(100_000)), "{text}");
    }
    assert_eq!(iops("64Ki"), Ok(Some(65_536)));
    for text in ["1,5k", "1.000", "1.0005k", "k", "100kb", "2G", "-1k", "1e99", "0k"] {
        assert!(iops(text).is_err(), "{text}");
    }
}

#[test]
fn a_rate_that_may_mean_bits_keeps_its_meaning_and_draws_a_warning() {
    let cases = [
        ("10Gbit", 1_250_000_000, false),
        ("10 Gbit/s", 1_250_000_000, false),
        ("10Gbps", 1_250_000_000, false),
        ("8Gibit", 1 << 30, false),
        ("500MBps", 500_000_000, false),
        ("500 MB/s", 500_000_000, false),
        ("1G", 1 << 30, false),
        ("10Gb", 10_000_000_000, true),
        ("10Gb/s", 10_000_000_000, true),
    ];
    for (text, bytes, warns) in cases {
        let loaded = limited(&format!("bandwidth: {text}")).unwrap();
        let rate = loaded.config.subsystems[0].namespaces[0].rate.bytes_per_second;
        assert_eq!((rate, !loaded.warnings.is_empty()), (Some(bytes), warns), "{text}");
    }
}

#[test]
fn hosts_may_be_plain_names() {
    let config = parsed(&format!("{HEAD}  hosts: [nqn.2026-12.a:b, {{nqn: c}}]")).unwrap();
    let hosts = config.subsystems[0].hosts.iter().flatten();
    assert!(hosts.map(|host| host.rights.nqn.as_str()).eq(["nqn.2026-12.a:b", "c"]));
    for hosts in ["[any]", "['nqn:nqn.2026-12.a:b']", "nqn.2026-12.a:b,nqn.2026-12.a:c", "all"] {
        assert!(parsed(&format!("{HEAD}  hosts: {hosts}")).is_err(), "{hosts}");
    }
}

#[test]
fn a_key_in_the_file_is_sent_to_a_key_file() {
    for (key, meant) in
        [("dhchap_key", "dhchap_key_file"), ("dhchap-ctrl-secret", "dhchap_ctrl_key_file")]
    {
        let error = parsed(&format!("{HEAD}  hosts: [{{nqn: h, {key}: 'DHHC-1:00:c2Vj:'}}]"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(&format!("`{meant}`")) && !error.contains("c2Vj"), "{error}");
    }
}

#[test]
fn reading_offline_needs_no_key_file() {
    let text =
        format!("{HEAD}  hosts: [{{nqn: h, dhchap_key_file: /absent, dhchap_hash: sha256}}]");
    assert!(parsed(&text).unwrap_err().cause.contains("/absent"));
    assert!(Reader::new().offline().parse(&text, Path::new("a.yaml")).is_ok());
}

#[test]
fn a_mistake_in_an_included_file_can_cost_that_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("a", "[{nqn: good, hosts: any}]"),
        ("b", "[{nqn: other, hosts: any}, {nqn: good, hosts: any}]"),
        ("c", "[{nqn: keyed, hosts: [{nqn: h, dhchap_key_file: absent}]}]"),
        ("d", "[{"),
    ];
    for (name, list) in files {
        let path = folder.path().join(name).with_extension("yaml");
        std::fs::write(path, format!("subsystems: {list}")).unwrap();
    }
    std::os::unix::fs::symlink("absent", folder.path().join("e.yaml")).unwrap();
    let text = format!("{HEAD}  hosts: any\ninclude: {}", folder.path().display());
    assert!(parsed(&text).is_err());

    let loaded = Reader::new().tolerant().parse(&text, Path::new("a.yaml")).unwrap();
    let served = loaded.config.subsystems.iter().map(|subsystem| subsystem.nqn.as_str());
    assert!(served.eq(["nqn.2026-12.org.example:test", "good"]));
    let mut skipped: Vec<_> = loaded.skipped.iter().map(|s| s.file.file_stem().unwrap()).collect();
    skipped.sort();
    assert_eq!(skipped, ["b", "c", "d"]);
    assert!(loaded.warnings[0].cause.contains("e.yaml has vanished"));
}

fn with_namespace(keys: &str) -> String {
    format!("{HEAD}  hosts: any\n  namespaces: [{{id: 1, {keys}}}]\n")
}

#[test]
fn an_image_is_a_path_that_no_file_has_and_is_part_of_the_identity() {
    let [a, b, file] = ["rbd: rbd/a", "rbd: rbd/b", "path: 'rbd:rbd/a'"]
        .map(|keys| parsed(&with_namespace(keys)).unwrap());
    assert_eq!(spec(&a, 0).path, Path::new("rbd:rbd/a"));
    assert_eq!(spec(&file, 0).path, Path::new("/etc/nvmeofd/rbd:rbd/a"));
    let [a, b] = [a, b].map(|config| config.subsystems[0].namespaces[0].clone());
    assert!(a.uuid != b.uuid && a.nguid != b.nguid);
    // As Python's `uuid5` derives it. Another value would lose users' disks.
    assert_eq!(a.uuid.to_string(), "6fcc680d-00e1-57bf-a10f-17ca77c2f7aa");

    let text = format!(
        "ceph: {{user: client.nvmeofd, group: rbd/store}}\npools: [{{name: big, rbd_pool: rbd}}]\n{}",
        with_namespace("rbd: rbd/a")
    );
    let loaded = Reader::new().parse(&text, Path::new("/store.yaml")).unwrap();
    let group = loaded.ceph.group.unwrap();
    assert_eq!([loaded.ceph.user, group.pool, group.name], ["nvmeofd", "rbd", "store"]);
    assert_eq!(loaded.ceph.config, Path::new("/etc/ceph/ceph.conf"));
    assert_eq!(loaded.pools[0].path, Path::new("rbd:rbd"));
}

#[test]
fn what_does_not_suit_ceph_is_refused() {
    let refusal = |text: &str| parsed(text).unwrap_err().to_string();
    for name in ["a", "a/", "/a", "a/b/c", "a/b@snapshot", "a/..", r#""a/b\0""#] {
        assert!(refusal(&with_namespace(&format!("rbd: {name}"))).contains("POOL/IMAGE"), "{name}");
    }
    for (key, value) in [
        ("path", "a.img"),
        ("backend", "null"),
        ("shared", "true"),
        ("cache", "direct"),
        ("preallocate", "true"),
        ("passthrough", "true"),
    ] {
        let words = refusal(&with_namespace(&format!("rbd: a/b, {key}: {value}")));
        assert!(words.contains(&format!("`{key}` cannot go with `rbd`")), "{words}");
    }
    for (top, part) in [
        ("ceph: {group: store}", "POOL/NAME"),
        ("ceph: {user: 'client.'}", "name a Ceph user"),
        ("pools: [{name: a}]", "`rbd_pool`"),
        ("pools: [{name: a, rbd_pool: a/b}]", "name a Ceph pool"),
        ("pools: [{name: a, path: a, rbd_pool: a}]", "both"),
        (
            "pools: [{name: a, rbd_pool: a}, {name: b, rbd_pool: a}]",
            "the Ceph pool `a` stands twice",
        ),
    ] {
        let words = refusal(&format!("{top}\n{}", with_namespace("rbd: a/b")));
        assert!(words.contains(part), "{words}");
    }
}

#[test]
fn a_volumes_image_is_no_namespace_of_the_file() {
    let beside_pool = |image: &str| {
        let namespace = with_namespace(&format!("rbd: {image}"));
        parsed(&format!("pools: [{{name: big, rbd_pool: a}}]\n{namespace}"))
    };
    let uuid = "0b6e3c52-7f0d-4a51-9a53-1c0d2f6a8e47";
    for image in [format!("a/{uuid}.img"), format!("a/{uuid}.0.img")] {
        assert!(beside_pool(&image).unwrap_err().to_string().contains("the pool `big`"));
    }
    assert!(beside_pool(&format!("b/{uuid}.img")).is_ok() && beside_pool("a/one.img").is_ok());
}

#[test]
fn a_subsystem_of_a_group_has_nothing_that_only_one_target_could_serve() {
    let grouped = |rest: &str| parsed(&format!("ceph: {{group: rbd/store}}\n{rest}"));
    let mixed = with_namespace("rbd: a/b}, {id: 2, path: a.img");
    let ranged = with_namespace("rbd: a/b") + "  cntlid_max: 99\n";
    for (text, part) in [(mixed, "could not serve this namespace"), (ranged, "remove `cntlid_min`")]
    {
        assert!(parsed(&text).is_ok());
        assert!(grouped(&text).unwrap_err().to_string().contains(part));
    }
    assert!(grouped(&with_namespace("rbd: a/b}, {id: 2, path: /dev/a, shared: true")).is_ok());
}

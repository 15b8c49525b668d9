//! Every key of the file. The reader's suggestions and the JSON Schema both come from here.

use controller::limits::{MAX_ANA_GROUP, MAX_NSID};
use serde_json::{Value, json};

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    about: &'static str,
}

pub enum Kind {
    Text,
    Flag,
    Size,
    /// A number above zero, with or without a fraction.
    Ratio,
    Number(u64, u64),
    /// A number that may also be written as `100k`.
    Count(u64, u64),
    Choice(&'static [&'static str]),
    Section(&'static [Key]),
    Sections(&'static [Key]),
    List(&'static Kind),
    Either(&'static Kind, &'static Kind),
    /// Keys are numbers.
    Table(&'static Kind),
    Null,
}

const fn key(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, required: false, about }
}

const fn required(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, required: true, about }
}

use Kind::*;

const NSID: Kind = Number(1, MAX_NSID as u64);
const TRANSPORT: Key =
    key("transport", Choice(&["rdma", "tcp"]), "The transport; rdma by default.");
const ADDRESS: Key = required("address", Text, "An IPv4 or IPv6 address.");
const PORT: Key = key("port", Number(1, 65_535), "The port; 4420 by default.");
const LIMITS: Key = key("limits", Section(RATE), "Limits for reads and writes together.");
const SUBSYSTEMS: Key = key("subsystems", Sections(SUBSYSTEM), "What is served.");

pub const TOP: &[Key] = &[
    required("listen", Sections(LISTENER), "Where hosts connect. Discovery answers on each."),
    SUBSYSTEMS,
    key("pools", Sections(POOL), "Where the API makes volumes."),
    key("ceph", Section(CEPH), "The cluster that holds the RBD images."),
    key("api", Section(API), "The API on TCP; by default it is only on api.sock."),
    key("include", Text, "A folder whose *.yaml files add subsystems."),
    key("referrals", Sections(REFERRAL), "Other discovery services to tell hosts of."),
    key("state_dir", Text, "Holds identities, reservations and the admin socket."),
    key("engine", Section(ENGINE), "Processors, memory and limits on hosts."),
    key("metrics", Section(METRICS), "The Prometheus endpoint; off by default."),
];

pub const DROP_IN: &[Key] = &[SUBSYSTEMS];
pub const REFERRAL: &[Key] = &[ADDRESS, TRANSPORT, PORT];
pub const METRICS: &[Key] =
    &[required("listen", Text, "An address and port, such as 127.0.0.1:9420.")];

pub const POOL: &[Key] = &[
    required("name", Text, "Letters, digits, `.`, `_` and `-`."),
    key("path", Text, "A folder of its own. Snapshots need XFS or Btrfs."),
    key("rbd_pool", Text, "A Ceph pool, in place of `path`."),
    key(
        "overcommit",
        Ratio,
        "How many times its file system its volumes may add up to; 20 by default.",
    ),
];

pub const CEPH: &[Key] = &[
    key("config", Text, "The cluster's ceph.conf; /etc/ceph/ceph.conf by default."),
    key("user", Text, "The Ceph user, without `client.`; admin by default."),
    key("group", Text, "POOL/NAME. Targets that name the same one act as one."),
    key("name", Text, "This target's name in its group."),
];

pub const API: &[Key] = &[
    required("listen", Text, "An address and port, such as 192.0.2.1:9421."),
    required("certificate_file", Text, "The target's certificate chain, as PEM."),
    required("key_file", Text, "Its private key, as PEM."),
    required("client_ca_file", Text, "The authorities whose clients may call, as PEM."),
];

pub const LISTENER: &[Key] = &[
    ADDRESS,
    TRANSPORT,
    PORT,
    key("name", Text, "For subsystems and `drain` to refer to."),
    key("tls", Choice(&["off", "optional", "required"]), "For TCP; off by default."),
    key("tos", Number(0, 255), "The IP type of service: the DSCP times four."),
    key(
        "ana",
        Table(&Choice(&["optimized", "non_optimized", "inaccessible"])),
        "The state of each ANA group through this listener; optimized by default.",
    ),
];

pub const SUBSYSTEM: &[Key] = &[
    required("nqn", Text, "The name that hosts connect to."),
    required(
        "hosts",
        Either(&Text, &List(&Either(&Text, &Section(HOST)))),
        "Who may connect: `any`, or a list of NQNs and hosts.",
    ),
    key("listeners", List(&Text), "Listeners by name; all by default."),
    key("serial", Text, "Up to 20 ASCII characters; derived from the NQN by default."),
    key("model", Text, "Up to 40 ASCII characters."),
    key("cntlid_min", Number(1, 0xffef), "The lowest controller ID that this target gives out."),
    key("cntlid_max", Number(1, 0xffef), "The highest."),
    key("namespaces", Sections(NAMESPACE), "Its disks."),
];

pub const HOST: &[Key] = &[
    required("nqn", Text, "The host's NQN, from /etc/nvme/hostnqn."),
    key("tls_key_file", Text, "A file with the host's TLS keys; it must then use TLS."),
    key("dhchap_key_file", Text, "A file with the host's key; it must then authenticate."),
    key("dhchap_ctrl_key_file", Text, "A file with the target's key, for mutual authentication."),
    key("dhchap_hash", Choice(&["sha256", "sha384", "sha512"]), "The only hash to accept."),
    key(
        "dhchap_group",
        Choice(&["none", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"]),
        "The only Diffie-Hellman group to accept.",
    ),
    key("namespaces", List(&NSID), "The namespaces that it sees; all by default."),
    key("read_only", Either(&Flag, &List(&NSID)), "The namespaces that it may only read, or true."),
    LIMITS,
];

pub const NAMESPACE: &[Key] = &[
    required("id", NSID, "The namespace ID."),
    key("path", Text, "A file, a block device, or /dev/ngXnY for passthrough."),
    key("rbd", Text, "POOL/IMAGE: an RBD image of the Ceph cluster, in place of `path`."),
    key("passthrough", Flag, "Drives an NVMe namespace by NVMe commands, whatever its path."),
    key("backend", Either(&Null, &Choice(&["null"])), "`null` keeps nothing, for benchmarks."),
    key("size", Size, "Creates a sparse file or an image, or grows one; never shrinks."),
    key("block_size", Size, "512 or 4096. A device's own by default, and never less."),
    key("format", Choice(&["raw"]), "Serves the bytes as they are, even if they look like qcow2."),
    key("preallocate", Flag, "Takes all of a file's room at once, and never gives any back."),
    key("cache", Choice(&["auto", "direct", "buffered"]), "`auto` is direct where possible."),
    key("read_only", Flag, "Refuses every write."),
    key("shared", Flag, "Another target serves the same device."),
    key("uuid", Text, "Derived from the NQN and the ID by default."),
    key("nguid", Text, "32 hexadecimal digits, or `none`; derived by default."),
    key("eui64", Text, "16 hexadecimal digits; none by default."),
    key("ana_group", Number(1, MAX_ANA_GROUP as u64), "Its ANA group; 1 by default."),
    LIMITS,
];

pub const RATE: &[Key] = &[
    key("iops", Count(1, 1_000_000_000), "Commands a second, such as 100k."),
    key("bandwidth", Size, "Bytes a second, such as 500MB, or bits, such as 10Gbit."),
];

pub const ENGINE: &[Key] = &[
    key("cpus", Either(&Size, &List(&Size)), "The processors for reactors, such as 2-5."),
    key("memory", Size, "All buffers together, such as 256MiB."),
    key("shared_receive_queues", Flag, "False gives each queue pair receives of its own."),
    key("rdma_devices", Sections(RDMA_DEVICE), "Overrides what is chosen for an RDMA device."),
    key("max_queues_per_host", Count(1, 1024), "I/O queues for each controller; 16 by default."),
    key("max_controllers", Count(1, 65_519), "Controllers in all; by default as memory allows."),
    key(
        "max_controllers_per_host",
        Count(1, 65_519),
        "For each host and subsystem; 32 by default.",
    ),
    key(
        "max_pending_queues",
        Count(2, 1 << 24),
        "Queues still connecting; by default all that fit.",
    ),
    key(
        "stall_timeout",
        Either(&Text, &Either(&Number(0, 86_400), &Flag)),
        "When a stalled store's commands get a path error: 20s by default, or `off`.",
    ),
];

pub const RDMA_DEVICE: &[Key] = &[
    key("name", Text, "The device, such as mlx5_0; every device by default."),
    key("shared_receive_queues", Flag, "Whether its queue pairs share their receives."),
    key("in_capsule_data", Flag, "Whether small writes may come with their command."),
    key("inline_sends", Flag, "Whether answers are posted inline."),
    key("send_with_invalidate", Flag, "Whether an answer invalidates the host's key."),
    key("relaxed_ordering", Flag, "Whether PCIe may reorder its writes to buffers."),
    key("thread_domains", Flag, "Whether each reactor has a doorbell of its own."),
    key("loses_receives", Flag, "Whether a failed queue pair can keep a shared receive."),
];

/// The JSON Schema of the file, for editors.
pub fn schema() -> Value {
    let mut schema = section(TOP);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "nvmeofd configuration".into();
    schema
}

fn section(keys: &[Key]) -> Value {
    let described = keys.iter().map(|key| {
        let mut schema = describe(&key.kind);
        schema["description"] = key.about.into();
        (key.name.to_owned(), schema)
    });
    json!({
        "type": "object",
        "properties": Value::Object(described.collect()),
        "required": keys.iter().filter(|key| key.required).map(|key| key.name).collect::<Vec<_>>(),
        "patternProperties": {"^(x-|<<$)": {}},
        "additionalProperties": false,
    })
}

fn describe(kind: &Kind) -> Value {
    match kind {
        Text => json!({"type": "string"}),
        Flag => json!({"type": "boolean"}),
        Null => json!({"type": "null"}),
        Size => json!({"type": ["string", "integer"]}),
        Ratio => json!({"type": ["number", "string"], "exclusiveMinimum": 0}),
        Number(least, most) | Count(least, most) => {
            json!({"type": ["integer", "string"], "minimum": least, "maximum": most})
        }
        Choice(words) => json!({"enum": words}),
        Section(keys) => section(keys),
        Sections(keys) => json!({"type": "array", "items": section(keys)}),
        List(item) => json!({"type": "array", "items": describe(item)}),
        Either(a, b) => json!({"anyOf": [describe(a), describe(b)]}),
        Table(value) => json!({"type": "object", "additionalProperties": describe(value)}),
    }
}

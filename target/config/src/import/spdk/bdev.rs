//! From the name of a bdev to what holds its data.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::calls::{Call, Calls};
use crate::import::draft::{BlockSize, Disk, Store};
use crate::import::notes::Notes;
use crate::import::source::Node;

/// Deeper than any real stack; it ends a loop.
const MAX_LAYERS: usize = 16;
const COPY_OUT: &str = "its data must be copied out before SPDK stops";
const METADATA: &str = "its blocks have metadata or protection information, which is not served";
const FILE_TUNING: &[&str] = &["conserve_cpu", "fallocate", "io_mechanism", "nowait"];
const NULL_TUNING: &[&str] = &[
    "optimal_write_size",
    "physical_block_size",
    "preferred_unmap_alignment",
    "preferred_unmap_granularity",
    "preferred_write_alignment",
    "preferred_write_granularity",
];

pub struct Bdevs<'a> {
    calls: Vec<(String, Call<'a>)>,
    /// By name and by UUID, as SPDK finds them.
    places: HashMap<String, usize>,
    /// The names of the bdevs that are split.
    splits: BTreeSet<String>,
    limits: BTreeMap<String, Vec<Node<'a>>>,
    used: HashSet<usize>,
}

#[derive(Default)]
pub struct Bdev {
    pub disk: Disk,
    pub uuid: Option<u128>,
    /// What is lost although it is served.
    pub remarks: Vec<String>,
    has_metadata: bool,
}

impl<'a> Bdevs<'a> {
    pub fn read(calls: &mut Calls<'a>) -> Self {
        let splits = calls.take("bdev_split_create").into_iter().map(|params| {
            params.dismiss();
            params.get("base_bdev").text().unwrap_or_default()
        });
        let (splits, mut limits) = (splits.collect(), BTreeMap::<_, Vec<_>>::new());
        for params in calls.take("bdev_set_qos_limit") {
            limits.entry(params.get("name").text().unwrap_or_default()).or_default().push(params);
        }
        let creates = |method: &str| {
            method.starts_with("bdev_")
                && (method.ends_with("_create") || method.ends_with("_attach_controller"))
        };
        let calls: Vec<_> =
            calls.take_if(creates).into_iter().map(|call| (name(&call), call)).collect();
        let mut places = HashMap::new();
        for (place, (name, call)) in calls.iter().enumerate() {
            call.params.name(format!("bdev {name}"));
            for alias in call.params.get("uuid").text().into_iter().chain([name.clone()]) {
                places.entry(alias).or_insert(place);
            }
        }
        Self { calls, places, splits, limits, used: HashSet::new() }
    }

    pub fn describe(&mut self, name: &str) -> Bdev {
        let mut bdev = self.layer(name, 0);
        if bdev.has_metadata {
            // The size counts the metadata, so it is not one to speak of.
            bdev.disk.block_size = BlockSize::Unknown;
            bdev.disk.rule_out(METADATA);
        }
        bdev
    }

    pub fn list_the_rest(self, notes: &mut Notes) {
        let unused = self.calls.iter().enumerate().filter(|(place, _)| !self.used.contains(place));
        for (place, (name, call)) in unused {
            call.params.dismiss();
            let remark = match self.places[name] == place {
                true => "no namespace names it, so it is not served",
                false => "a second call with its name, such as for another path to it",
            };
            notes.add(format!("bdev {name} ({})", call.method), remark);
        }
        for name in self.splits {
            notes.add(format!("bdev {name}"), "its division by bdev_split_create");
        }
        for (name, calls) in self.limits {
            calls.into_iter().for_each(Node::dismiss);
            notes.add(format!("bdev {name}"), "its limits, as no namespace names it");
        }
    }

    fn find(&mut self, name: &str) -> Option<(String, Call<'a>)> {
        let &place = self.places.get(name)?;
        self.used.insert(place);
        Some(self.calls[place].clone())
    }

    fn layer(&mut self, name: &str, depth: usize) -> Bdev {
        if depth > MAX_LAYERS {
            return copy_out(name, "stacked on itself");
        }
        let (mut bdev, name) = match self.find(name) {
            Some((name, call)) => (self.created(&name, &call, depth), name),
            None => (self.discovered(name, depth), name.into()),
        };
        limit(&mut bdev, self.limits.remove(&name).unwrap_or_default());
        bdev
    }

    /// One that a call makes.
    fn created(&mut self, name: &str, call: &Call<'a>, depth: usize) -> Bdev {
        let (kind, params) = (kind(call), call.params);
        let mut bdev = match kind {
            "aio" | "uring" | "xnvme" => file(kind, params),
            "null" => null(params),
            // These hand every block on as it is.
            "passthru" | "delay" | "error" => {
                params.dismiss();
                let mut bdev = self.layer(&base(params), depth + 1);
                bdev.remarks.push(format!("the {kind} bdev {name}; what is under it is served"));
                bdev
            }
            _ => self.opaque(name, kind, params, depth),
        };
        bdev.has_metadata |= params.get("md_size").is_on() | params.get("dif_type").is_on();
        Bdev { uuid: params.get("uuid").identifier(32), ..bdev }
    }

    /// One whose data only SPDK can read.
    fn opaque(&mut self, name: &str, kind: &str, params: Node, depth: usize) -> Bdev {
        params.dismiss();
        let members: Vec<_> = params.get("base_bdevs").items().filter_map(Node::text).collect();
        for (_, member) in members.iter().filter_map(|member| self.find(member)) {
            member.params.dismiss();
        }
        let mut bdev = match (kind, members.first()) {
            ("raid", Some(first)) => {
                let what = format!("a RAID of {} that only SPDK can assemble", members.join(", "));
                self.over(first, copy_out(name, &what), depth)
            }
            ("crypto", _) => self.over(&base(params), copy_out(name, "encrypted by SPDK"), depth),
            ("malloc", _) => copy_out(name, "in SPDK's memory"),
            _ => copy_out(name, &format!("of the kind `{kind}`, which only SPDK serves")),
        };
        if let Some(bytes) = params.get("block_size").number().filter(|&bytes| bytes > 0) {
            bdev.disk.block_size = BlockSize::Bytes(bytes);
        }
        if kind == "zone_block" {
            bdev.disk.rule_out("only an NVMe device can be served as zoned");
        }
        bdev.disk.read_only |= params.get("read_only").is_on();
        bdev
    }

    /// One that SPDK finds on another, so that only its name is saved.
    fn discovered(&mut self, name: &str, depth: usize) -> Bdev {
        if let Some(controller) = numbered(name, 'n').filter(|own| self.is_nvme(own)) {
            let (_, call) = self.find(controller).expect("it was just seen");
            return nvme(name, call.params);
        }
        if name.contains('/') || uuid::Uuid::try_parse(name).is_ok() {
            return copy_out(name, "an lvol, which only SPDK can read");
        }
        match numbered(name, 'p') {
            Some(whole) if self.splits.contains(whole) => {
                self.over(whole, copy_out(name, &format!("a split of {whole}")), depth)
            }
            Some(whole) if self.places.contains_key(whole) || numbered(whole, 'n').is_some() => {
                self.over(whole, copy_out(name, &format!("a GPT partition of {whole}")), depth)
            }
            _ => copy_out(name, "not in the source, as with an lvol or a RAID with a superblock"),
        }
    }

    fn is_nvme(&self, name: &str) -> bool {
        self.places.get(name).is_some_and(|&place| kind(&self.calls[place].1) == "nvme")
    }

    /// Gives `bdev` the format of what it lies on.
    fn over(&mut self, base: &str, mut bdev: Bdev, depth: usize) -> Bdev {
        // Limits below are shared with the rest of that bdev, so they stay to be listed.
        let limits = std::mem::take(&mut self.limits);
        let base = self.layer(base, depth + 1);
        self.limits = limits;
        if let BlockSize::Bytes(_) = base.disk.block_size {
            bdev.disk.block_size = base.disk.block_size;
        }
        bdev.disk.read_only = base.disk.read_only;
        Bdev { has_metadata: base.has_metadata, ..bdev }
    }
}

fn kind<'a>(call: &'a Call) -> &'a str {
    let kind = call.method.trim_start_matches("bdev_");
    kind.trim_end_matches("_create").trim_end_matches("_attach_controller")
}

fn name(call: &Call) -> String {
    let text = |key| call.params.get(key).text();
    match kind(call) {
        "error" => format!("EE_{}", base(call.params)),
        "lvol" => [text("lvs_name"), text("lvol_name")].map(Option::unwrap_or_default).join("/"),
        kind => text("name").unwrap_or_else(|| format!("of the kind `{kind}`")),
    }
}

fn base(params: Node) -> String {
    params.get("base_bdev_name").text().or(params.get("base_name").text()).unwrap_or_default()
}

/// `Nvme0` from `Nvme0n1`.
fn numbered(name: &str, letter: char) -> Option<&str> {
    let (stem, number) = name.rsplit_once(letter)?;
    number.parse::<u32>().is_ok().then_some(stem)
}

fn copy_out(name: &str, what: &str) -> Bdev {
    let mut bdev = Bdev::default();
    bdev.disk.leave_out(format!("the bdev {name} is {what}: {COPY_OUT}"));
    bdev
}

fn nvme(name: &str, params: Node) -> Bdev {
    params.dismiss();
    let cure = match params.get("trtype").word().as_str() {
        "pcie" => "once SPDK has stopped, bind that to the kernel's driver",
        _ => "connect to that with `nvme connect`",
    };
    let mut disk = Disk { block_size: BlockSize::OfTheDevice, ..Disk::default() };
    disk.leave_out(format!(
        "the bdev {name} has no path, as it is on the NVMe controller at {}: {cure}, and serve \
         its /dev/ngXnY, unless its format has metadata",
        params.get("traddr").word()
    ));
    let is_checked = params.get("prchk_guard").is_on() || params.get("prchk_reftag").is_on();
    let remarks = is_checked.then(|| "the checks of protection information".into());
    Bdev { disk, remarks: remarks.into_iter().collect(), ..Bdev::default() }
}

fn file(kind: &str, params: Node) -> Bdev {
    params.tuning_keys(&format!("bdev_{kind}_create"), FILE_TUNING);
    let mut bdev = Bdev::default();
    let Some(path) = params.get("filename").text() else {
        bdev.disk.rule_out("its bdev has no path");
        return bdev;
    };
    let size = params.get("block_size");
    // Without a size, aio and uring take a device's own and refuse a file.
    let is_device = path.starts_with("/dev/");
    match size.number() {
        Some(bytes @ 1..) => bdev.disk.block_size = BlockSize::Bytes(bytes),
        _ if size.is_on() || (kind == "xnvme" && !is_device) => {
            bdev.disk.leave_out("the source does not give its block size");
        }
        _ => bdev.disk.block_size = BlockSize::OfTheDevice,
    }
    if bdev.disk.block_size == BlockSize::OfTheDevice && !is_device {
        let remark = "no block size was saved, so its path is taken for a device; if it is a file, \
                      set `block_size` to what hosts see now";
        bdev.remarks.push(remark.into());
    }
    bdev.disk.read_only = params.get("readonly").is_on();
    bdev.disk.store = Store::Path(path);
    bdev
}

fn null(params: Node) -> Bdev {
    params.tuning_keys("bdev_null_create", NULL_TUNING);
    // They mean something only with metadata, which is refused.
    params.get("dif_is_head_of_md").dismiss();
    params.get("dif_pi_format").dismiss();
    let [blocks, size] = ["num_blocks", "block_size"].map(|key| params.get(key).number());
    let mut disk = Disk::default();
    match blocks.zip(size).and_then(|(blocks, size)| Some((blocks.checked_mul(size)?, size))) {
        Some((bytes @ 1.., size)) if i64::try_from(bytes).is_ok() => {
            (disk.store, disk.block_size) = (Store::Null { bytes }, BlockSize::Bytes(size));
        }
        _ => disk.rule_out("its null bdev has no size that can be served"),
    }
    Bdev { disk, ..Bdev::default() }
}

/// A later call overrides an earlier one, zero is no limit, and the tightest layer wins.
fn limit(bdev: &mut Bdev, calls: Vec<Node>) {
    let last = |key| {
        let given: Vec<_> = calls.iter().filter_map(|params| params.get(key).number()).collect();
        given.last().copied().filter(|&limit| limit > 0)
    };
    let tighten = |own: &mut Option<u64>, key| *own = last(key).into_iter().chain(*own).min();
    tighten(&mut bdev.disk.iops, "rw_ios_per_sec");
    tighten(&mut bdev.disk.mebibytes_per_second, "rw_mbytes_per_sec");
    for key in ["r_mbytes_per_sec", "w_mbytes_per_sec"] {
        if last(key).is_some() {
            bdev.remarks.push(format!("`{key}`, as `limits` counts reads and writes together"));
        }
    }
}

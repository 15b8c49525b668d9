//! SPDK's configuration: a list of the calls that would build it.

use controller::limits::MAX_NSID;

use super::*;

/// Calls that only tune SPDK itself.
const TUNING: &[&str] =
    &["nvmf_set_config", "nvmf_set_max_subsystems", "nvmf_set_crdt", "nvmf_create_transport"];

struct Calls<'a>(Vec<(String, &'a Value)>);

impl<'a> Calls<'a> {
    fn named(&self, method: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |(own, _)| own == method).map(|&(_, params)| params)
    }

    fn of(&self, method: &'static str, nqn: &Value) -> impl Iterator<Item = &'a Value> {
        self.named(method).filter(move |params| params["nqn"] == *nqn)
    }
}

pub fn convert(json: &Value, draft: &mut Draft) {
    let all = items(&json["subsystems"]).flat_map(|subsystem| items(&subsystem["config"]));
    let calls = Calls(all.map(|call| (text(&call["method"]), &call["params"])).collect());
    for source in calls.named("nvmf_create_subsystem") {
        let nqn = &source["nqn"];
        let mut namespaces = Vec::new();
        for params in calls.of("nvmf_subsystem_add_ns", nqn) {
            let next =
                namespaces.iter().filter_map(|ns: &Value| ns["id"].as_u64()).max().unwrap_or(0) + 1;
            namespaces.extend(namespace(&calls, params, next, draft));
        }
        let listeners: Vec<_> = calls
            .of("nvmf_subsystem_add_listener", nqn)
            .filter_map(|p| listener(p, draft))
            .collect();
        let hosts = match is_set(&source["allow_any_host"]) {
            true => "any".into(),
            false => calls
                .of("nvmf_subsystem_add_host", nqn)
                .map(|params| host(params, draft))
                .collect::<Value>(),
        };
        draft.subsystems.push(json!({
            "nqn": text(nqn),
            "hosts": hosts,
            "listeners": listeners,
            "serial": given(&source["serial_number"]),
            "model": given(&source["model_number"]),
            "cntlid_min": number(&source["min_cntlid"]).filter(|&id| id != 1),
            "cntlid_max": number(&source["max_cntlid"]).filter(|&id| id != 0xffef),
            "namespaces": namespaces,
        }));
    }
    for params in calls.named("nvmf_discovery_add_referral") {
        let referral = draft.endpoint(&params["address"]);
        draft.referrals.extend(referral);
    }
    let carried = [
        "create_subsystem",
        "subsystem_add_ns",
        "subsystem_add_listener",
        "subsystem_add_host",
        "discovery_add_referral",
    ];
    for (method, _) in &calls.0 {
        if method.strip_prefix("nvmf_").is_some_and(|name| !carried.contains(&name))
            && !TUNING.contains(&method.as_str())
        {
            draft.note(format!("the call {method}"));
        }
    }
}

fn listener(params: &Value, draft: &mut Draft) -> Option<String> {
    let endpoint = draft.endpoint(&params["listen_address"])?;
    if is_set(&params["secure_channel"]) {
        draft.note(format!(
            "the listener on {}: it requires TLS, which is not served",
            text(&endpoint["address"])
        ));
        return None;
    }
    Some(draft.listener(endpoint))
}

fn host(params: &Value, draft: &mut Draft) -> Value {
    let mut host = json!({"nqn": text(&params["host"])});
    for (theirs, ours) in [("dhchap_key", "dhchap_key"), ("dhchap_ctrlr_key", "dhchap_ctrl_key")] {
        if !params[theirs].is_null() {
            draft.key_file(&mut host, ours);
        }
    }
    if !params["psk"].is_null() {
        draft.note(format!("the TLS key of {}", text(&params["host"])));
    }
    host
}

fn namespace(calls: &Calls, params: &Value, next_id: u64, draft: &mut Draft) -> Option<Value> {
    let source = &params["namespace"];
    let (id, name) =
        (number(&source["nsid"]).filter(|&id| id > 0).unwrap_or(next_id), &source["bdev_name"]);
    let title = format!("{} namespace {id}", text(&params["nqn"]));
    let uuid = identifier(&source["uuid"]);
    let bdev = |method| calls.named(method).find(|bdev| bdev["name"] == *name);
    let mut namespace = if id > MAX_NSID.into() || is_set(&source["no_auto_visible"]) {
        draft.note(format!("{title}: its ID is above {MAX_NSID}, or it is masked; add it by hand"));
        return None;
    } else if let Some(file) = bdev("bdev_aio_create").or(bdev("bdev_uring_create")) {
        let block_size = number(&file["block_size"]).filter(|&size| size > 0);
        json!({"path": text(&file["filename"]), "block_size": block_size, "read_only": is_set(&file["readonly"]).then_some(true)})
    } else if let Some(null) = bdev("bdev_null_create") {
        let (blocks, block_size) =
            (number(&null["num_blocks"]).unwrap_or(0), number(&null["block_size"]).unwrap_or(512));
        json!({"backend": "null", "size": blocks.saturating_mul(block_size), "block_size": block_size})
    } else {
        let uuid = uuid.map(|uuid| format!(" with `uuid: {uuid}`")).unwrap_or_default();
        draft.note(format!(
            "{title}: the bdev {} has no path; if it is an NVMe device, bind it to the kernel and add its /dev/ngXnY{uuid}",
            text(name)
        ));
        return None;
    };
    if uuid.is_none() {
        draft.note(format!("{title}: no UUID was saved, so hosts will see a new disk"));
    }
    if !source["ptpl_file"].is_null() {
        draft.note(format!("{title}: its stored reservations"));
    }
    if let Some(qos) = bdev("bdev_set_qos_limit") {
        let limit = |key: &str| number(&qos[key]).filter(|&limit| limit > 0);
        namespace["limits"] = json!({});
        limit("rw_ios_per_sec").inspect(|iops| namespace["limits"]["iops"] = json!(iops));
        limit("rw_mbytes_per_sec")
            .inspect(|size| namespace["limits"]["bandwidth"] = format!("{size}MiB").into());
        if limit("r_mbytes_per_sec").or(limit("w_mbytes_per_sec")).is_some() {
            draft.note(format!("{title}: separate limits for reads and writes"));
        }
    }
    namespace["id"] = id.into();
    namespace["uuid"] = uuid.into();
    namespace["nguid"] = identifier(&source["nguid"]).unwrap_or("none".into()).into();
    namespace["eui64"] = identifier(&source["eui64"]).into();
    namespace["ana_group"] =
        number(&source["anagrpid"]).filter(|group| (2..=128).contains(group)).into();
    Some(namespace)
}

//! `status` as tables.

use std::net::SocketAddr;

use config::{format_size, printable};

use super::{Controller, Listener, Namespace, RefusedHost, Status, group, pools, table};

const LISTENER: &[&str] = &["LISTENER", "TRANSPORT", "ADDRESS", "DEVICE", "STATE", "TLS"];
const NAMESPACE: &[&str] = &["NSID", "PATH", "SIZE", "BLOCK", "MODE", "STATE", "ALLOCATED", "FREE"];
const CONTROLLER: &[&str] =
    &["CNTLID", "HOST", "FROM", "LISTENER", "QUEUES", "AUTHENTICATED", "KEY", "TLS"];
const REFUSED: &[&str] = &["REFUSED HOST", "FROM", "SUBSYSTEM", "TIMES", "LAST", "REASON"];

pub fn tables(status: &Status) -> String {
    let mut text = table(LISTENER, status.listeners.iter().map(listener_row));
    text.extend(status.group.iter().map(|own| format!("\n{}", group(own))));
    if !status.pools.is_empty() {
        text += &format!("\n{}", pools(&status.pools));
    }
    for subsystem in &status.subsystems {
        let hosts = if subsystem.any_host { "any host" } else { "listed hosts" };
        text +=
            &format!("\n{} (serial {}, {hosts})\n", printable(&subsystem.nqn), subsystem.serial);
        let owners = subsystem.namespaces.iter().any(|own| own.owner.is_some()).then_some("OWNER");
        let row = |own: &Namespace| {
            [namespace_row(own), Vec::from_iter(owners.map(|_| or_dash(own.owner.clone())))]
                .concat()
        };
        text +=
            &table(&[NAMESPACE, owners.as_slice()].concat(), subsystem.namespaces.iter().map(row));
        text += &match subsystem.controllers.is_empty() {
            true => "No host is connected.\n".into(),
            false => table(CONTROLLER, subsystem.controllers.iter().map(controller_row)),
        };
    }
    if !status.refused_hosts.is_empty() {
        text += &format!("\n{}", table(REFUSED, status.refused_hosts.iter().map(refused_row)));
    }
    let namespaces = || status.subsystems.iter().flat_map(|subsystem| &subsystem.namespaces);
    let problems = (status.listeners.iter().filter_map(|listener| listener.problem.as_ref()))
        .chain(status.group.iter().flat_map(|own| &own.problems))
        .chain(status.skipped_files.iter().map(|file| &file.problem))
        .chain(status.volume_problems.iter().chain(&status.upgrade_failure))
        .chain(namespaces().filter_map(|namespace| namespace.problem.as_ref()));
    let warnings = namespaces()
        .filter_map(|own| own.warning.as_ref())
        .chain(&status.warnings)
        .chain(status.group.iter().flat_map(|own| &own.warnings));
    text.extend(problems.map(|problem| format!("\nproblem: {}\n", printable(problem))));
    text.extend(warnings.map(|warning| format!("\nwarning: {}\n", printable(warning))));
    text
}

fn listener_row(listener: &Listener) -> Vec<String> {
    vec![
        listener.name.clone(),
        listener.transport.clone(),
        SocketAddr::new(listener.address, listener.port).to_string(),
        or_dash(listener.device.clone()),
        listener.state.clone(),
        listener.tls.clone(),
    ]
}

fn namespace_row(namespace: &Namespace) -> Vec<String> {
    let read_only = namespace.read_only.then_some("read-only");
    let mode = [namespace.backend.as_deref(), namespace.cache.as_deref(), read_only];
    vec![
        namespace.id.to_string(),
        or_dash(
            namespace
                .volume
                .as_ref()
                .map(|name| format!("volume {name}"))
                .or(namespace.path.clone()),
        ),
        or_dash(namespace.size_bytes.map(format_size)),
        or_dash(namespace.block_size.map(|size| size.to_string())),
        mode.into_iter().flatten().collect::<Vec<_>>().join(", "),
        if namespace.stalled && namespace.state == "ok" { "stalled" } else { &namespace.state }
            .into(),
        or_dash(namespace.allocated_bytes.map(format_size)),
        or_dash(namespace.free_bytes.map(format_size)),
    ]
}

fn controller_row(controller: &Controller) -> Vec<String> {
    vec![
        controller.cntlid.to_string(),
        controller.host.clone(),
        controller.address.ip().to_string(),
        controller.listener.clone(),
        controller.io_queues.to_string(),
        if controller.authenticated { "yes" } else { "no" }.into(),
        or_dash(controller.dhchap_key.clone()),
        or_dash(controller.tls_key.clone().or(controller.encrypted.then(|| "generated".into()))),
    ]
}

fn refused_row(refused: &RefusedHost) -> Vec<String> {
    vec![
        or_dash(refused.host.clone()),
        refused.address.to_string(),
        or_dash(refused.subsystem.clone()),
        refused.count.to_string(),
        format!("{} s ago", refused.seconds_ago),
        refused.reason.clone(),
    ]
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or("-".into())
}

//! `status` as tables.

use config::{format_size, printable};

use super::{Status, table};

pub fn tables(status: &Status) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let listeners = status.listeners.iter().map(|l| {
        let address = std::net::SocketAddr::new(l.address, l.port).to_string();
        vec![
            l.name.clone(),
            l.transport.clone(),
            address,
            or_dash(l.device.clone()),
            l.state.clone(),
        ]
    });
    let mut text = table(&["LISTENER", "TRANSPORT", "ADDRESS", "DEVICE", "STATE"], listeners);
    for subsystem in &status.subsystems {
        let hosts = if subsystem.any_host { "any host" } else { "listed hosts" };
        text +=
            &format!("\n{} (serial {}, {hosts})\n", printable(&subsystem.nqn), subsystem.serial);
        let namespaces = subsystem.namespaces.iter().map(|ns| {
            let mode =
                [ns.backend.as_deref(), ns.cache.as_deref(), ns.read_only.then_some("read-only")];
            vec![
                ns.id.to_string(),
                or_dash(ns.path.clone()),
                or_dash(ns.size_bytes.map(format_size)),
                or_dash(ns.block_size.map(|size| size.to_string())),
                mode.into_iter().flatten().collect::<Vec<_>>().join(", "),
                ns.state.clone(),
                or_dash(ns.allocated_bytes.map(format_size)),
                or_dash(ns.free_bytes.map(format_size)),
            ]
        });
        text += &table(
            &["NSID", "PATH", "SIZE", "BLOCK", "MODE", "STATE", "ALLOCATED", "FREE"],
            namespaces,
        );
        let controllers = subsystem.controllers.iter().map(|c| {
            let authenticated = if c.authenticated { "yes" } else { "no" };
            let (address, queues) = (c.address.ip().to_string(), c.io_queues.to_string());
            vec![
                c.cntlid.to_string(),
                c.host.clone(),
                address,
                c.listener.clone(),
                queues,
                authenticated.into(),
            ]
        });
        text += &match subsystem.controllers.is_empty() {
            true => "No host is connected.\n".into(),
            false => table(
                &["CNTLID", "HOST", "FROM", "LISTENER", "QUEUES", "AUTHENTICATED"],
                controllers,
            ),
        };
    }
    let namespaces = || status.subsystems.iter().flat_map(|subsystem| &subsystem.namespaces);
    let problems = (status.listeners.iter().filter_map(|listener| listener.problem.as_ref()))
        .chain(status.skipped_files.iter().map(|file| &file.problem))
        .chain(namespaces().filter_map(|namespace| namespace.problem.as_ref()));
    let warnings = namespaces().filter_map(|own| own.warning.as_ref()).chain(&status.warnings);
    text.extend(problems.map(|problem| format!("\nproblem: {}\n", printable(problem))));
    text.extend(warnings.map(|warning| format!("\nwarning: {}\n", printable(warning))));
    text
}

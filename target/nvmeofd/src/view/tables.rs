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
            ]
        });
        text += &table(&["NSID", "PATH", "SIZE", "BLOCK", "MODE", "STATE"], namespaces);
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
    let namespaces = status.subsystems.iter().flat_map(|subsystem| &subsystem.namespaces);
    for problem in status
        .listeners
        .iter()
        .map(|l| &l.problem)
        .chain(namespaces.map(|ns| &ns.problem))
        .flatten()
    {
        text += &format!("\nproblem: {}\n", printable(problem));
    }
    text
}

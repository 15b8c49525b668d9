//! `serve PATH`: a configuration made from flags.

use std::path::{Path, PathBuf};

use backend::{Cache, Spec};
use config::{
    Config, DEFAULT_STATE_DIR, Diagnostic, Engine, Host, Listener, Loaded, Namespace, Options,
    Store, Subsystem, nqn_for_path, printable, transport_name,
};
use controller::Transport;
use nvme::Nsid;

use crate::cli;
use crate::failure::Result;

pub fn config(flags: &cli::Quick) -> Result<Loaded> {
    let absolute = |path: &Path| {
        std::path::absolute(path)
            .map_err(|error| Diagnostic::new(format!("{}: {error}", path.display()), "give a path"))
    };
    let path = absolute(flags.path.as_deref().unwrap_or(Path::new("")))?;
    let nqn = flags.nqn.clone().unwrap_or_else(|| nqn_for_path(&machine(), &stable(&path)));
    if nqn.is_discovery() {
        return Err(Diagnostic::new("--nqn is discovery's own name", "choose another").into());
    }
    let host =
        |nqn: &nvme::Nqn| Host { rights: controller::Host::new(nqn.clone()), rate: <_>::default() };
    let hosts = Some(flags.allow_host.iter().map(host).collect::<Vec<_>>())
        .filter(|hosts| !hosts.is_empty());
    let spec = Spec {
        path,
        size: flags.size,
        block_size: None,
        cache: Cache::Auto,
        read_only: flags.read_only,
        shared: false,
    };
    let namespace = Namespace::new(&nqn, Nsid::new(1).expect("1 is valid"), Store::Path(spec));
    let transport = flags.transport.map_or(Transport::Rdma, Transport::from);
    let mut options = Options::default();
    (options.raw, options.preallocate) = (flags.format.is_some(), flags.preallocate);
    options.passthrough = flags.passthrough;
    let name = (nqn.clone(), namespace.id);
    let mut loaded = Loaded::from(Config {
        listeners: flags.listen.iter().map(|&address| Listener::new(transport, address)).collect(),
        subsystems: vec![Subsystem { namespaces: vec![namespace], ..Subsystem::new(nqn, hosts) }],
        referrals: Vec::new(),
        state_dir: absolute(&flags.state_dir.clone().unwrap_or_else(own_state_dir))?,
        engine: Engine::default(),
        metrics: None,
    });
    loaded.options.insert(name, options);
    Ok(loaded)
}

/// The state folder of `serve PATH` for this user.
pub fn own_state_dir() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    own.filter(|_| !rustix::process::geteuid().is_root())
        .map_or(DEFAULT_STATE_DIR.into(), |own| own.join("nvmeofd"))
}

fn machine() -> String {
    let id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    Some(id.trim().to_owned()).filter(|id| !id.is_empty()).unwrap_or_else(name)
}

/// Only the folder is resolved: a link in /dev/disk/by-id is steadier than what it points to.
fn stable(path: &Path) -> PathBuf {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or_else(|| path.into())
}

/// The command that connects a Linux host, for each listener.
pub fn connect_lines(config: &Config) -> String {
    let line = |listener: &Listener| {
        let (ip, port) = (listener.address.ip(), listener.address.port());
        let address = if ip.is_unspecified() { "ADDRESS".into() } else { ip.to_string() };
        connect_line(
            transport_name(listener.transport),
            &address,
            port,
            config.subsystems[0].nqn.as_str(),
        ) + "\n"
    };
    config.listeners.iter().map(line).collect()
}

pub fn connect_line(transport: &str, address: &str, port: u16, nqn: &str) -> String {
    let plain = nqn.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:_".contains(&byte));
    let nqn =
        if plain { nqn.into() } else { format!("'{}'", printable(nqn).replace('\'', r"'\''")) };
    format!("nvme connect -t {transport} -a {address} -s {port} -n {nqn}")
}

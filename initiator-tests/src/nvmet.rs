//! The kernel's own target, as a peer.

use crate::shell::Undo;
use crate::target::Endpoint;
use crate::{NQN, sh};

/// Serves `path` as namespace 1 until the result is dropped.
pub fn serve(endpoint: Endpoint, path: &str) -> Undo {
    let (transport, ip, port) =
        (endpoint.transport(), endpoint.address.ip(), endpoint.address.port());
    let undo = Undo(format!(
        "cd /sys/kernel/config/nvmet; rm ports/1/subsystems/*; rmdir ports/1 subsystems/{NQN}/namespaces/1 subsystems/{NQN}"
    ));
    sh!("modprobe nvmet-{transport}; cd /sys/kernel/config/nvmet
        mkdir subsystems/{NQN} subsystems/{NQN}/namespaces/1 ports/1
        echo 1 > subsystems/{NQN}/attr_allow_any_host
        echo -n {path} > subsystems/{NQN}/namespaces/1/device_path
        echo 1 > subsystems/{NQN}/namespaces/1/enable
        cd ports/1; echo {transport} > addr_trtype; echo ipv4 > addr_adrfam; echo {ip} > addr_traddr; echo {port} > addr_trsvcid
        ln -s /sys/kernel/config/nvmet/subsystems/{NQN} subsystems/");
    undo
}

//! Listeners of both transports. One that cannot bind yet waits, and is tried again.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use config::printable;
use controller::{Origin, PortId, Transport};
use slog::{info, warn};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

use super::start::Refused;
use super::*;
use crate::doctor::Machine;

pub const BACKLOG: i32 = 4096;
/// Finds a vanished host that asked for no Keep Alive.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

pub type Key = (Transport, SocketAddr);

pub enum Bound {
    Rdma(verbs::Id),
    Tcp(Rc<TcpListener>, #[expect(dead_code, reason = "dropping it stops the accepting")] Running),
    Waiting(String),
}

pub struct Listener {
    pub port: PortId,
    pub bound: Bound,
    pub tos: Option<u8>,
    pub drained: bool,
}

pub type Listeners = BTreeMap<Key, Listener>;

impl Daemon {
    /// Binds the listeners of `config` that are not here yet. With `strict`, none may wait.
    pub fn bind_new(
        &mut self,
        handle: &Handle,
        config: &Config,
        strict: bool,
    ) -> std::result::Result<Listeners, Refused> {
        let mut new = Listeners::new();
        for wanted in config
            .listeners
            .iter()
            .filter(|wanted| !self.listeners.contains_key(&wanted.key()))
            .collect::<Vec<_>>()
        {
            let taken =
                |id: &u16| self.listeners.values().chain(new.values()).any(|own| own.port.0 == *id);
            let port =
                PortId((1..).find(|id| !taken(id)).expect("there are fewer listeners than IDs"));
            let bound = match self.bind(handle, wanted.key(), wanted.tos, port) {
                Ok(bound) => bound,
                Err(error) => {
                    let (kind, diagnostic) =
                        (error.kind(), explain(wanted.key(), &error).at(wanted.location.clone()));
                    // The port may be held by a listener that this same change removes.
                    let ours = self.listeners.keys().any(|(transport, own)| {
                        (*transport, own.port()) == (wanted.transport, wanted.address.port())
                    });
                    let ip = wanted.address.ip();
                    let absent = !ip.is_unspecified()
                        && !ip.is_loopback()
                        && Machine::this().interfaces.iter().all(|(_, own)| *own != ip);
                    if strict
                        || !absent
                            && kind != io::ErrorKind::AddrNotAvailable
                            && !(ours && kind == io::ErrorKind::AddrInUse)
                    {
                        return Err(Refused(
                            Failure::from(diagnostic).at_run_time(),
                            kind == io::ErrorKind::AddrInUse,
                        ));
                    }
                    Bound::Waiting(format!("{}; {}", diagnostic.cause, diagnostic.cure))
                }
            };
            new.insert(wanted.key(), Listener { port, bound, tos: wanted.tos, drained: false });
        }
        Ok(new)
    }

    /// Keeps the listeners of the configuration, with the `new` ones, and closes the rest.
    pub fn adopt_listeners(&mut self, new: Listeners) {
        new.iter().for_each(|(key, listener)| self.log_listener(*key, &listener.bound));
        let mut all = std::mem::take(&mut self.listeners);
        all.extend(new);
        for wanted in &self.config.listeners {
            let Some(mut listener) = all.remove(&wanted.key()) else { continue };
            if std::mem::replace(&mut listener.tos, wanted.tos) != wanted.tos
                && let Bound::Tcp(socket, _) = &listener.bound
            {
                let _ = set_tos(&SockRef::from(&**socket), wanted.address, wanted.tos);
            }
            self.listeners.insert(wanted.key(), listener);
        }
        self.hide_waiting_listeners();
    }

    pub fn retry_listeners(&mut self, handle: &Handle) {
        let waiting = self
            .listeners
            .iter()
            .filter(|(_, listener)| matches!(listener.bound, Bound::Waiting(_)));
        for (key, tos, port) in
            waiting.map(|(&key, own)| (key, own.tos, own.port)).collect::<Vec<_>>()
        {
            let bound = self.bind(handle, key, tos, port).unwrap_or_else(|error| {
                let diagnostic = explain(key, &error);
                Bound::Waiting(format!("{}; {}", diagnostic.cause, diagnostic.cure))
            });
            if !matches!(bound, Bound::Waiting(_)) {
                self.log_listener(key, &bound);
            }
            self.listeners.entry(key).and_modify(|listener| listener.bound = bound);
        }
        self.hide_waiting_listeners();
    }

    /// A host that discovery sent to one would wait for it.
    pub fn hide_waiting_listeners(&mut self) {
        let waiting = self.listeners.values().filter(|own| matches!(own.bound, Bound::Waiting(_)));
        self.control.target.set_waiting_ports(waiting.map(|own| own.port).collect());
    }

    pub fn log_listener(&self, (transport, address): Key, bound: &Bound) {
        let (transport, address) = (config::transport_name(transport), address.to_string());
        match bound {
            Bound::Waiting(why) => {
                warn!(self.log, "listener is waiting"; "transport" => transport, "address" => address, "reason" => printable(why))
            }
            _ => info!(self.log, "listening"; "transport" => transport, "address" => address),
        }
    }

    fn bind(
        &mut self,
        handle: &Handle,
        (transport, address): Key,
        tos: Option<u8>,
        port: PortId,
    ) -> io::Result<Bound> {
        if transport == Transport::Rdma {
            return self.listen_rdma(handle, address).map(Bound::Rdma);
        }
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        // Connections inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE))?;
        set_tos(&socket, address, tos)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let listener = Rc::new(TcpListener::from_std(socket.into())?);
        Ok(Bound::Tcp(listener.clone(), Running::new(accept(handle.clone(), listener, port))))
    }

    fn admit_tcp(&mut self, stream: TcpStream, peer: SocketAddr, port: PortId) -> io::Result<()> {
        let origin = Origin {
            port,
            transport: Transport::Tcp,
            local: stream.local_addr()?,
            peer,
            agreed: None,
        };
        let stream = stream.into_std()?;
        // io_uring then waits for it; it would otherwise report that it is not ready.
        stream.set_nonblocking(false)?;
        let queue = self.control.target.admit(origin, monotonic()).map_err(io::Error::other)?;
        self.control.open_tcp(queue, stream.into());
        Ok(())
    }
}

async fn accept(handle: Handle, listener: Rc<TcpListener>, port: PortId) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => handle.with(|daemon| {
                if let Err(error) = daemon.admit_tcp(stream, peer, port) {
                    daemon.journal.refused(peer, error.to_string());
                }
            }),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

fn set_tos(socket: &Socket, address: SocketAddr, tos: Option<u8>) -> io::Result<()> {
    let tos = tos.unwrap_or(0).into();
    if address.is_ipv6() { socket.set_tclass_v6(tos) } else { socket.set_tos_v4(tos) }
}

fn explain((transport, address): Key, error: &io::Error) -> Diagnostic {
    let finding = || Machine::this().address(transport, address.ip()).into_error();
    let cure = match error.raw_os_error().unwrap_or(0) {
        libc::EADDRNOTAVAIL | libc::ENODEV => match finding() {
            Some(diagnostic) => return diagnostic,
            None => {
                "load the connection manager with `modprobe rdma_ucm`, and check that the interface is up"
            }
        },
        libc::EADDRINUSE => {
            "stop the target that has it (nvmet, SPDK or another nvmeofd), or choose another port"
        }
        libc::EACCES | libc::EPERM => {
            "use a port above 1023, and give this user access to /dev/infiniband"
        }
        libc::ENOMEM => {
            "raise the locked-memory limit (`ulimit -l`, LimitMEMLOCK=infinity), or lower engine.memory"
        }
        _ => "`nvmeofd doctor` may find the cause",
    };
    Diagnostic::new(format!("cannot listen on {address}: {error}"), cure)
}

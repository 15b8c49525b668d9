//! A TCP listener, which hands its connections to the reactors.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use controller::{Origin, PortId, Target, Transport};
use engine::monotonic;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use super::handshakes::{Handshakes, blocking};
use super::journal::Journal;
use super::reactors::Reactors;
use crate::shortage::{Lack, Shortages, keep_reserve};
use crate::tasks::Running;

/// Finds a vanished host that asked for no Keep Alive.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Accepts until it is dropped.
pub struct Acceptor {
    listener: Rc<TcpListener>,
    _accepting: Running,
}

impl Acceptor {
    pub fn new(
        listener: TcpListener,
        port: PortId,
        reactors: Rc<Reactors>,
        journal: Rc<Journal>,
        shortages: Rc<Shortages>,
        handshakes: Rc<Handshakes>,
    ) -> Self {
        let listener = Rc::new(listener);
        let accepting =
            Running::new(accept(listener.clone(), port, reactors, journal, shortages, handshakes));
        Self { listener, _accepting: accepting }
    }

    pub fn set_tos(&self, address: SocketAddr, tos: Option<u8>) -> io::Result<()> {
        set_tos(&SockRef::from(&*self.listener), address, tos)
    }
}

pub fn listen(address: SocketAddr, tos: Option<u8>, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // Connections inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    set_tos(&socket, address, tos)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    TcpListener::from_std(socket.into())
}

fn set_tos(socket: &Socket, address: SocketAddr, tos: Option<u8>) -> io::Result<()> {
    let tos = tos.unwrap_or(0).into();
    if address.is_ipv6() { socket.set_tclass_v6(tos) } else { socket.set_tos_v4(tos) }
}

async fn accept(
    listener: Rc<TcpListener>,
    port: PortId,
    reactors: Rc<Reactors>,
    journal: Rc<Journal>,
    shortages: Rc<Shortages>,
    handshakes: Rc<Handshakes>,
) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                shortages.pause(Lack::of(&error)).await;
                continue;
            }
        };
        let room = shortages.check_memory(reactors.queue_count());
        if let Err(error) = room.and_then(|()| admit(&reactors, &handshakes, stream, peer, port)) {
            Lack::of(&error).inspect(|&lack| shortages.note(lack));
            journal.refused(peer, error.to_string());
        }
    }
}

fn admit(
    reactors: &Reactors,
    handshakes: &Rc<Handshakes>,
    stream: TcpStream,
    peer: SocketAddr,
    port: PortId,
) -> io::Result<()> {
    keep_reserve(&stream)?;
    let local = stream.local_addr()?;
    let origin = Origin { port, transport: Transport::Tcp, local, peer, agreed: None };
    let admit = |target: &mut Target| target.admit(origin, monotonic()).map_err(io::Error::other);
    reactors.ask(|control| {
        if control.target.speaks_tls(port) {
            spawn_local(handshakes.clone().open(admit(&mut control.target)?, stream, peer));
        } else {
            let (socket, queue) = (blocking(stream)?, admit(&mut control.target)?);
            control.open_tcp(queue, socket);
        }
        Ok(())
    })
}

//! A listener, and the address of a referral.

use std::net::SocketAddr;

use controller::limits::MAX_ANA_GROUP;
use controller::{AnaState, TlsMode, Transport};

use super::field::{Field, Result, Section};
use crate::model::Listener;
use crate::units::parse_address;

pub fn endpoint(section: &Section) -> Result<(Transport, SocketAddr)> {
    let transport =
        section.read("transport", |field| field.choice(&[Transport::Rdma, Transport::Tcp]))?;
    let field = section.need("address");
    let mut address = field.parse(parse_address)?;
    if let Some(port) = section.read("port", Field::number)? {
        if field.text()?.parse::<SocketAddr>().is_ok_and(|written| written.port() != port) {
            return Err(
                field.error("`address` and `port` name different ports", "keep one of them")
            );
        }
        address.set_port(port);
    }
    Ok((transport.unwrap_or(Transport::Rdma), address))
}

pub fn tls(section: Section) -> Result<Option<(SocketAddr, TlsMode)>> {
    let modes = [None, Some(TlsMode::Optional), Some(TlsMode::Required)];
    match (section.read("tls", |field| field.choice(&modes))?.flatten(), endpoint(&section)?) {
        (Some(_), (Transport::Rdma, _)) => Err(section
            .need("tls")
            .error("RDMA has no TLS", "set `transport: tcp`, or remove this")),
        (mode, (_, address)) => Ok(mode.map(|mode| (address, mode))),
    }
}

pub fn read(section: Section) -> Result<Listener> {
    let (transport, address) = endpoint(&section)?;
    let mut listener = Listener::new(transport, address);
    listener.name = section.read("name", Field::text)?.map_or(listener.name, String::from);
    listener.tos = section.read("tos", Field::number)?;
    for (group, state) in section.read("ana", Field::table)?.into_iter().flatten() {
        let group = group.parse().ok().filter(|group| (1..=MAX_ANA_GROUP).contains(group));
        let cure = format!("use a number from 1 to {MAX_ANA_GROUP}");
        let group = group.ok_or_else(|| state.error("this is not an ANA group", cure))?;
        listener.ana.insert(
            group,
            state.choice(&[AnaState::Optimized, AnaState::NonOptimized, AnaState::Inaccessible])?,
        );
    }
    Ok(Listener { location: Some(section.location), ..listener })
}

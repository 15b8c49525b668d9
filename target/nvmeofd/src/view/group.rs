//! The group of targets, in the status.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use config::printable;
use serde::{Deserialize, Serialize};

use super::table::table;

#[derive(Serialize, Deserialize)]
pub struct Group {
    /// As `ceph.group` gives it.
    pub name: String,
    /// This target's name.
    pub target: String,
    /// If not, the rest is as it was last seen.
    pub is_member: bool,
    pub members: Vec<Member>,
    pub last_failover: Option<Failover>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// `serving`, `draining` or `evicted`.
    pub state: String,
    /// Its address in Ceph.
    pub client: String,
    pub listeners: Vec<SocketAddr>,
    /// How many it owns.
    pub namespaces: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Failover {
    /// The target that was fenced, and the one that did it.
    pub from: String,
    pub by: String,
    pub namespaces: u64,
    /// Seconds since 1970.
    pub time: u64,
}

pub fn group(group: &Group) -> String {
    let row = |own: &Member| {
        let listeners: Vec<_> = own.listeners.iter().map(SocketAddr::to_string).collect();
        let this = if own.name == group.target { " (this)" } else { "" };
        vec![
            own.name.clone() + this,
            own.state.clone(),
            own.namespaces.to_string(),
            listeners.join(", "),
        ]
    };
    let members = table(&["TARGET", "STATE", "OWNS", "LISTENERS"], group.members.iter().map(row));
    let failover = group.last_failover.as_ref().map(|own| {
        // Whatever another machine's clock said, it must be a date.
        let time = httpdate::fmt_http_date(
            UNIX_EPOCH + Duration::from_secs(own.time.min(u32::MAX.into())),
        );
        format!(
            "Last failover: from {} on {time}. Namespaces: {}.\n",
            printable(&own.from),
            own.namespaces
        )
    });
    format!("Group {}\n{members}{}", printable(&group.name), failover.unwrap_or_default())
}

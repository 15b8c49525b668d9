//! Reservations as they are stored through a power loss.

use nvme::reservation::Rtype;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::rules::State;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// A namespace with another identity does not inherit the record.
    namespace: Uuid,
    generation: u32,
    registrants: Vec<Registrant>,
    reservation: Option<Reservation>,
    /// They do not persist, and are only passed from one process to the next.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    volatile: bool,
}

#[derive(Serialize, Deserialize)]
struct Registrant {
    host_id: Uuid,
    key: u64,
}

#[derive(Serialize, Deserialize)]
struct Reservation {
    host_id: Uuid,
    rtype: u8,
}

/// Why stored reservations cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRecord {
    #[error("the record is damaged")]
    Damaged,
    #[error("the record has format {0}, from a newer nvmeofd")]
    Newer(u32),
}

/// A namespace whose record fails this must not be served: its fencing would be forgotten.
pub fn check_reservation_record(bytes: &[u8]) -> Result<(), InvalidRecord> {
    decode(bytes).map(drop)
}

pub fn encode(namespace: [u8; 16], state: &State) -> Vec<u8> {
    let registrant = |&(host, key): &_| Registrant { host_id: Uuid::from_bytes(host), key };
    let record = Record {
        version: VERSION,
        namespace: Uuid::from_bytes(namespace),
        generation: state.generation,
        registrants: state.registrants.iter().map(registrant).collect(),
        reservation: state
            .reservation
            .map(|(host, rtype)| Reservation { host_id: Uuid::from_bytes(host), rtype: rtype.0 }),
        volatile: !state.ptpl,
    };
    serde_json::to_vec_pretty(&record).expect("a record has no maps")
}

pub fn decode(bytes: &[u8]) -> Result<([u8; 16], State), InvalidRecord> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(bytes).or(Err(InvalidRecord::Damaged))?;
    if version > VERSION {
        return Err(InvalidRecord::Newer(version));
    }
    let record: Record = serde_json::from_slice(bytes).or(Err(InvalidRecord::Damaged))?;
    let state = State {
        generation: record.generation,
        ptpl: !record.volatile,
        registrants: record
            .registrants
            .iter()
            .map(|own| (own.host_id.into_bytes(), own.key))
            .collect(),
        reservation: record.reservation.map(|held| (held.host_id.into_bytes(), Rtype(held.rtype))),
    };
    if state.reservation.is_some_and(|(_, rtype)| !rtype.is_valid()) {
        return Err(InvalidRecord::Damaged);
    }
    Ok((record.namespace.into_bytes(), state))
}

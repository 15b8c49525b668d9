//! How much a pool holds.

use std::io;

use serde_json::{Value, json};

use crate::client::Client;

/// In bytes as clients count them, before replication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    pub bytes: u64,
    pub free_bytes: u64,
}

pub(crate) fn measure(client: &Client, pool: u64) -> io::Result<Option<Room>> {
    let usage = client.ask_monitor(&json!({"prefix": "df", "format": "json"}))?;
    let map = client.ask_monitor(&json!({"prefix": "osd dump", "format": "json"}))?;
    Ok(room_in(&usage, &map, pool))
}

fn room_in(usage: &Value, map: &Value, pool: u64) -> Option<Room> {
    let entry = |answer: &Value, key: &str| {
        answer["pools"].as_array()?.iter().find(|entry| entry[key] == pool).cloned()
    };
    let quota = entry(map, "pool").and_then(|entry| entry["quota_max_bytes"].as_u64());
    let counts = entry(usage, "id").unwrap_or_default();
    let stored = counts["stats"]["stored"].as_u64().unwrap_or(0);
    let within_quota = quota.filter(|&quota| quota > 0).map(|quota| quota.saturating_sub(stored));
    let free_bytes = counts["stats"]["max_avail"].as_u64().into_iter().chain(within_quota).min()?;
    Some(Room { bytes: stored + free_bytes, free_bytes })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Room, room_in};

    #[test]
    fn the_lesser_of_the_quota_and_the_disks_counts() {
        let usage = json!({"pools": [{"id": 2, "stats": {"stored": 30, "max_avail": 100}}]});
        let uncounted = json!({"pools": []});
        let quota = |bytes| json!({"pools": [{"pool": 2, "quota_max_bytes": bytes}]});
        assert_eq!(room_in(&usage, &quota(0), 2), Some(Room { bytes: 130, free_bytes: 100 }));
        assert_eq!(room_in(&usage, &quota(50), 2), Some(Room { bytes: 50, free_bytes: 20 }));
        assert_eq!(room_in(&uncounted, &quota(50), 2), Some(Room { bytes: 50, free_bytes: 50 }));
        assert_eq!(room_in(&uncounted, &quota(0), 2), None);
    }
}

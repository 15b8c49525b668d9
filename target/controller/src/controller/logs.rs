//! The log pages that a controller fills as things happen.

use std::collections::VecDeque;

use nvme::log::{ErrorEntry, ReservationNotification};
use nvme::reservation::Notice;
use nvme::{Command, Nsid, Qid, Status};
use zerocopy::IntoBytes;

use crate::io::is_block_command;
use crate::limits::{ERROR_LOG_ENTRIES, MAX_NOTIFICATIONS};

/// Error Information: the newest failures first.
#[derive(Default)]
pub struct ErrorLog {
    entries: VecDeque<ErrorEntry>,
    count: u64,
}

impl ErrorLog {
    pub fn add(&mut self, qid: Qid, command: &Command, status: Status) {
        let on_blocks = qid != Qid::ADMIN && is_block_command(command);
        self.count += 1;
        self.entries.truncate(ERROR_LOG_ENTRIES - 1);
        self.entries.push_front(ErrorEntry {
            error_count: self.count.into(),
            sqid: qid.0.into(),
            cid: command.cid,
            status: (status.field() << 1).into(),
            parameter_location: u16::MAX.into(),
            lba: if on_blocks { command.slba() } else { 0 }.into(),
            nsid: if command.opcode == Command::FABRICS { 0.into() } else { command.nsid },
            ..ErrorEntry::default()
        });
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn page(&self) -> Vec<u8> {
        let mut entries: Vec<_> = self.entries.iter().copied().collect();
        entries.resize(ERROR_LOG_ENTRIES, ErrorEntry::default());
        entries.as_bytes().into()
    }
}

/// Reservation Notification: the oldest unread one first.
#[derive(Default)]
pub struct NotificationLog {
    unread: VecDeque<ReservationNotification>,
    count: u64,
}

impl NotificationLog {
    pub fn add(&mut self, nsid: Nsid, notice: Notice) {
        // The count goes on when the log is full, so the host can see the gap.
        self.count += 1;
        if self.unread.len() < MAX_NOTIFICATIONS {
            self.unread.push_back(ReservationNotification {
                count: self.count.into(),
                kind: notice.0,
                nsid: nsid.get().into(),
                ..ReservationNotification::default()
            });
        }
    }

    pub fn page(&self) -> Vec<u8> {
        let mut entry = self.unread.front().copied().unwrap_or_default();
        entry.available = self.unread.len().saturating_sub(1) as u8;
        entry.as_bytes().into()
    }

    /// Moves on to the next, and says whether there is one.
    pub fn advance(&mut self) -> bool {
        self.unread.pop_front();
        !self.unread.is_empty()
    }
}

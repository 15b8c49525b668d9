//! What the state folder must get before any of a batch's namespaces is served.

use std::path::PathBuf;

use crate::finding::Succession;
use crate::opening::{Order, Step};
use crate::state::{Folder, Record};
use crate::world::Found;

#[derive(Default)]
pub struct Writes {
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Those of them that stand for a store that was never served.
    pub new_records: Vec<PathBuf>,
    /// Those of them that a removed namespace gets back from the identities.
    pub restored: Vec<PathBuf>,
}

/// As much of an order as bears on its files.
pub struct Outcome {
    title: String,
    uuid: uuid::Uuid,
    succession: Option<Succession>,
    found: Option<Found>,
    /// It stays on record, so that only the same store comes back without `confirm`.
    set_aside: Option<Record>,
    is_new: bool,
}

impl Outcome {
    /// `None` if it has no files.
    pub fn of(order: &Order) -> Option<Self> {
        let (finding, found) = (&order.finding, order.open().and_then(|open| open.found.clone()));
        let displaced = finding.displaced().filter(|_| order.open().is_some());
        let set_aside = displaced.cloned().map(Record::put_aside);
        let has_files = found.is_some() || set_aside.is_some() || finding.succession.is_some();
        (has_files && !finding.wanted.options.grouped).then(|| Self {
            title: finding.wanted.title.clone(),
            uuid: finding.wanted.uuid(),
            succession: finding.succession.clone(),
            found,
            set_aside,
            is_new: finding.record.is_none() && matches!(order.step, Step::Opened(..)),
        })
    }
}

impl Writes {
    /// It reads the folder, and so may block.
    pub fn list(folder: &Folder, outcomes: Vec<Outcome>) -> Self {
        let (mut writes, real) = (Self::default(), folder.machine.real_path(&folder.path));
        for Outcome { title, uuid, succession, found, set_aside, is_new } in outcomes {
            let mut record = found.map(|found| Record::of(&title, &found, &real)).or(set_aside);
            if let Some(Succession::Return(removed)) = &succession {
                record = record.or(removed.record.clone());
                writes.restored.extend(folder.files_of(uuid));
                let file = folder.reservations_file(uuid);
                writes.files.extend(removed.reservations.clone().map(|text| (file, text.into())));
            }
            let stored = || Record::load(folder, uuid).ok().flatten();
            let Some(record) =
                record.filter(|new| succession.is_some() || stored().as_ref() != Some(new))
            else {
                continue;
            };
            writes.files.push(record.file(folder, uuid));
            writes.new_records.extend(is_new.then(|| folder.record_file(uuid)));
        }
        writes
    }

    pub fn and(mut self, mut more: Self) -> Self {
        self.files.append(&mut more.files);
        self.new_records.append(&mut more.new_records);
        self.restored.append(&mut more.restored);
        self
    }
}

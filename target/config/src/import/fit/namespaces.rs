//! Which namespaces can be served, and under which identities.

use std::collections::{HashMap, HashSet};

use controller::limits::MAX_NSID;

use crate::import::draft::{BlockSize, Disk, Draft, Namespace, Store, namespace_title};
use crate::import::notes::Notes;
use crate::import::text::is_path;

/// The most that `limits` takes.
const MAX_IOPS: u64 = 1_000_000_000;
const MAX_MEBIBYTES: u64 = i64::MAX as u64 >> 20;

/// What may stand only once, and the namespace that has it.
#[derive(Default)]
struct Claims {
    /// With whether others may read it too.
    paths: HashMap<String, (String, bool)>,
    identifiers: HashMap<(&'static str, u128), String>,
}

pub fn fit(draft: &mut Draft) {
    let mut claims = Claims::default();
    // A subsystem that hosts can reach has the first claim.
    let mut subsystems: Vec<_> = draft.subsystems.iter_mut().collect();
    subsystems.sort_by_key(|subsystem| subsystem.routes.is_empty());
    for subsystem in subsystems {
        let mut ids = HashSet::new();
        for namespace in &mut subsystem.namespaces {
            let (id, disk) = (namespace.id, &mut namespace.disk);
            let title = namespace_title(&subsystem.nqn, id);
            if !(1..=MAX_NSID.into()).contains(&id) {
                disk.leave_out(format!("IDs go from 1 to {MAX_NSID}, so it needs another"));
            } else if !ids.insert(id) {
                disk.leave_out("this is a second namespace with that ID, so it needs another");
            }
            store(disk);
            limits(disk, &title, &mut draft.notes);
            claims.path(disk, &title);
            if namespace.is_served() {
                claims.identifiers(namespace, &title, &mut draft.notes);
            }
        }
    }
}

fn store(disk: &mut Disk) {
    // What is on a disk counts in its blocks, so no other size may stand in for them.
    if let BlockSize::Bytes(bytes) = disk.block_size
        && !matches!(bytes, 512 | 4096)
    {
        disk.rule_out(format!(
            "its blocks are {bytes} bytes, which nvmeofd cannot serve; keep it on the old target"
        ));
    }
    if let Store::Path(path) = &disk.store
        && !is_path(path)
    {
        disk.leave_out(format!("`{path}` is not a full path that the YAML can hold"));
        disk.store = Store::Missing;
    }
}

fn limits(disk: &mut Disk, title: &str, notes: &mut Notes) {
    for (limit, most) in
        [(&mut disk.iops, MAX_IOPS), (&mut disk.mebibytes_per_second, MAX_MEBIBYTES)]
    {
        if limit.take_if(|limit| *limit > most).is_some() {
            notes.add(title, "a limit that is too high ever to be reached");
        }
    }
}

impl Claims {
    fn path(&mut self, disk: &mut Disk, title: &str) {
        let (Store::Path(path), []) = (&disk.store, &disk.obstacles[..]) else { return };
        let shares = disk.read_only && !path.starts_with("/dev/");
        match self.paths.get(path) {
            None => _ = self.paths.insert(path.clone(), (title.into(), shares)),
            Some((_, true)) if shares => {}
            Some((first, _)) => disk.rule_out(format!(
                "{path} is served as {first}, and only a read-only file can be served twice"
            )),
        }
    }

    fn identifiers(&mut self, namespace: &mut Namespace, title: &str, notes: &mut Notes) {
        let Namespace { uuid, nguid, eui64, .. } = namespace;
        if uuid.is_none() {
            notes.add(title, "no UUID was saved, so hosts will see a new disk");
        }
        for (kind, field) in [("UUID", uuid), ("NGUID", nguid), ("EUI-64", eui64)] {
            let Some(value) = *field else { continue };
            let first = self.identifiers.entry((kind, value)).or_insert_with(|| title.into());
            if first != title {
                let remark =
                    format!("its {kind}, which {first} has too; hosts will see a new disk");
                notes.add(title, remark);
                *field = None;
            }
        }
    }
}

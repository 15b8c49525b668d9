//! What the pools must hold, given the calls that were made and how each ended.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use catalog::volumes::{Code, Refusal, Selection, SnapshotView, VolumeView};
use uuid::Uuid;

use super::call::{Action, Call, LABEL};
use super::contents::{BLOCKS, Capture, Contents, Image};
use super::process::Process;
use crate::catalog::computer::Computer;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub uuid: Uuid,
    /// If it is in the subsystem that the host has.
    pub nsid: Option<u32>,
    pub pool: String,
    pub bytes: u64,
    pub granted: bool,
    label: Option<String>,
}

pub struct Expected {
    pub settings: Settings,
    pub contents: Contents,
}

pub struct Pending {
    pub call: Call,
    pub capture: Capture,
    /// What a snapshot gives it.
    image: Option<Image>,
    /// It will never return, so it may have been made or not, but not in part.
    pub is_in_doubt: bool,
}

#[derive(Default)]
pub struct Oracle {
    pub volumes: BTreeMap<String, Expected>,
    pub snapshots: BTreeMap<String, BTreeMap<String, Image>>,
    pub pending: BTreeMap<u64, Pending>,
}

/// What the target says that it has.
pub struct Sight {
    pub volumes: BTreeMap<String, VolumeView>,
    pub snapshots: BTreeMap<String, SnapshotView>,
}

impl Sight {
    pub fn of(process: &Process) -> Self {
        let mut all = Selection::default();
        all.count = usize::MAX;
        let (volumes, snapshots) =
            (process.volumes.list(&all).0, process.volumes.snapshots(&all).0);
        let counts = (volumes.len(), snapshots.len());
        let sight = Self {
            volumes: volumes.into_iter().map(|own| (own.volume.name.clone(), own)).collect(),
            snapshots: snapshots.into_iter().map(|own| (own.snapshot.name.clone(), own)).collect(),
        };
        assert_eq!((sight.volumes.len(), sight.snapshots.len()), counts, "a name is there twice");
        sight
    }

    fn image(&self, computer: &Computer, volume: &str) -> Image {
        let view = &self.volumes[volume];
        read(computer, &view.path, view.volume.bytes)
    }

    fn images(&self, computer: &Computer, snapshot: &str) -> BTreeMap<String, Image> {
        let view = &self.snapshots[snapshot];
        let members = view.snapshot.volumes.iter().zip(member_files(view));
        members.map(|(own, file)| (own.name.clone(), read(computer, &file, own.bytes))).collect()
    }
}

pub fn member_files(view: &SnapshotView) -> impl Iterator<Item = PathBuf> {
    let file = |position| format!("/{}/{}.{position}.img", view.pool, view.snapshot.uuid).into();
    (0..view.snapshot.volumes.len()).map(file)
}

fn read(computer: &Computer, path: &Path, bytes: u64) -> Image {
    let inode = computer.disks.find(path).unwrap_or_else(|| panic!("{path:?} is gone"));
    let blocks = &computer.disks.files[inode].blocks;
    assert!((blocks.len() * crate::disk::BLOCK) as u64 >= bytes, "{path:?} is too short");
    std::array::from_fn(|index| blocks.get(index).map_or(0, |own| own.cached))
}

fn settings(VolumeView { volume, pool, .. }: &VolumeView) -> Settings {
    Settings {
        uuid: volume.uuid,
        nsid: (volume.nqn.as_str() == wire::NQN).then_some(volume.nsid),
        pool: pool.clone(),
        bytes: volume.bytes,
        granted: !volume.hosts.is_empty(),
        label: volume.labels.get(LABEL).cloned(),
    }
}

impl Oracle {
    pub fn actions_on<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Action> {
        self.pending.values().filter(move |own| own.call.name == name).map(|own| &own.call.action)
    }

    /// Whether its outcome could be told from those of the others.
    pub fn can_judge(&self, new: &Call) -> bool {
        let restores = |one: &Call, other: &Call| {
            matches!(one.action, Action::Restore(_)) && other.concerns(&one.name)
        };
        self.pending.values().all(|Pending { call: old, is_in_doubt, .. }| {
            let is_alike = discriminant(&old.action) == discriminant(&new.action);
            !(new.concerns(&old.name) && *is_in_doubt
                || old.name == new.name && is_alike
                || restores(old, new)
                || restores(new, old))
        })
    }

    pub fn begin(&mut self, number: u64, call: Call) {
        let mut capture = Capture::default();
        call.sources().iter().for_each(|name| capture.add(name, &self.volumes[name].contents));
        let image = match &call.action {
            Action::Create(new) => new.from_snapshot.as_ref().zip(new.from_volume.as_ref()),
            Action::Restore(snapshot) => Some((snapshot, &call.name)),
            _ => None,
        };
        let image = image.map(|(snapshot, volume)| self.snapshots[snapshot][volume]);
        self.pending.insert(number, Pending { call, capture, image, is_in_doubt: false });
    }

    pub fn end(&mut self, process: &Process, number: u64, outcome: Result<(), Refusal>) {
        let sight = Sight::of(process);
        let (mut pending, computer) =
            (self.pending.remove(&number).unwrap(), &mut *process.engine.computer.get());
        trace!("{:?} gives {outcome:?}", pending.call);
        match (&pending.call.action, outcome.map_err(|own| own.code)) {
            (action, Ok(())) => {
                computer.count(pending.call.success());
                let name = &pending.call.name;
                if *action == Action::Grant(false) && sight.volumes.contains_key(name) {
                    let image = sight.image(computer, name);
                    self.volumes.get_mut(name).unwrap().contents.pin(name, &image);
                }
                self.apply(computer, &sight, pending);
            }
            // The one refusal that says that it has changed something.
            (Action::Grant(false), Err(Code::Unavailable)) => {
                pending.is_in_doubt = true;
                self.pending.insert(number, pending);
            }
            (_, Err(Code::Invalid | Code::AlreadyExists)) => {
                panic!("{:?} is refused", pending.call)
            }
            (_, Err(Code::Cancelled)) => computer.count("a move is cancelled"),
            (_, Err(Code::InUse)) => computer.count("a volume is in use"),
            (_, Err(_)) => computer.count("a call is refused"),
        }
    }

    /// Compares what no call is at work on. Returns false if not all pools can be seen.
    pub fn look(&mut self, process: &Process) -> bool {
        if !process.volumes.pools().iter().all(|pool| pool.problems.is_empty()) {
            return false;
        }
        let sight = Sight::of(process);
        let computer = &mut *process.engine.computer.get();
        let all = std::mem::take(&mut self.pending).into_iter();
        let (doubts, others): (BTreeMap<_, _>, _) = all.partition(|(_, own)| own.is_in_doubt);
        self.pending = others;
        for pending in doubts.into_values() {
            if self.has_happened(computer, &sight, &pending) {
                computer.count("a call that was cut short has been made");
                self.apply(computer, &sight, pending);
            } else {
                computer.count("a call that was cut short has not been made");
            }
        }
        let is_still = |name: &&String| self.actions_on(name).next().is_none();
        for name in self.volumes.keys().chain(sight.volumes.keys()).filter(is_still) {
            let (expected, found) = (self.volumes.get(name), sight.volumes.get(name).map(settings));
            assert_eq!(found.as_ref(), expected.map(|own| &own.settings), "{name} differs");
            let (contents, image) = (&self.volumes[name].contents, sight.image(computer, name));
            assert!(contents.allows(&image), "{name} holds {image:?}, not {:?}", contents.now);
        }
        for name in self.snapshots.keys().chain(sight.snapshots.keys()).filter(is_still) {
            let found = sight.snapshots.contains_key(name).then(|| sight.images(computer, name));
            assert_eq!(found.as_ref(), self.snapshots.get(name), "{name} differs");
        }
        true
    }

    fn has_happened(&self, computer: &Computer, sight: &Sight, pending: &Pending) -> bool {
        let name = &pending.call.name;
        match (&pending.call.action, sight.volumes.get(name).map(settings)) {
            (Action::TakeSnapshot(_), _) => sight.snapshots.contains_key(name),
            (Action::DeleteSnapshot, _) => !sight.snapshots.contains_key(name),
            (action, None) => *action == Action::Delete,
            (Action::Create(_), Some(_)) => true,
            (Action::Grant(granted), Some(found)) => found.granted == *granted,
            (Action::Label(value), Some(found)) => found.label.as_ref() == Some(value),
            (Action::Grow(bytes), Some(found)) => found.bytes == *bytes,
            (Action::Move(pool), Some(found)) => found.pool == *pool,
            // If the old contents fit too, they promise less, and hold either way.
            (Action::Restore(_), _) => {
                !self.volumes[name].contents.allows(&sight.image(computer, name))
            }
            (Action::Delete | Action::CancelMove, Some(_)) => false,
        }
    }

    fn apply(&mut self, computer: &mut Computer, sight: &Sight, pending: Pending) {
        let Pending { call, capture, image, .. } = pending;
        let (name, mut raced) = (call.name.clone(), false);
        match (&call.action, self.volumes.get_mut(&name)) {
            (Action::Create(new), _) => {
                let (found, settings) =
                    (sight.image(computer, &name), settings(&sight.volumes[&name]));
                match call.sources() {
                    [source] => raced = capture.check(&[(source.clone(), found)].into()),
                    _ => assert_eq!(found, image.unwrap_or([0; BLOCKS]), "{name} begins wrong"),
                }
                assert!(!settings.granted && settings.pool == new.pool, "{name} is {settings:?}");
                self.volumes
                    .insert(name, Expected { settings, contents: Contents::exactly(&found) });
            }
            (Action::TakeSnapshot(_), _) => {
                let images = sight.images(computer, &name);
                raced = capture.check(&images);
                self.snapshots.insert(name, images);
            }
            (Action::DeleteSnapshot, _) => _ = self.snapshots.remove(&name),
            (Action::Delete, _) => _ = self.volumes.remove(&name),
            (Action::CancelMove, _) | (_, None) => {}
            (Action::Grant(granted), Some(own)) => own.settings.granted = *granted,
            (Action::Label(value), Some(own)) => own.settings.label = Some(value.clone()),
            (Action::Grow(bytes), Some(own)) => own.settings.bytes = *bytes,
            (Action::Move(pool), Some(own)) => own.settings.pool = pool.clone(),
            (Action::Restore(_), Some(own)) => {
                own.contents = Contents::exactly(&image.expect("it has a snapshot"));
            }
        }
        if raced {
            computer.count("a copy holds a write that began during its call");
        }
    }
}

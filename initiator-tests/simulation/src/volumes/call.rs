//! What an orchestrator asks for. No name is used twice.

use catalog::volumes::{Grant, Labels, Limits, NewVolume, Refusal};

use super::process::{Process, host};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// A volume, or a snapshot.
    pub name: String,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create(Box<NewVolume>),
    /// Or revoke.
    Grant(bool),
    Label(String),
    Grow(u64),
    Move(String),
    CancelMove,
    Restore(String),
    Delete,
    TakeSnapshot(Vec<String>),
    DeleteSnapshot,
}

pub const LABEL: &str = "label";

impl Call {
    /// The volumes that it copies while hosts write to them.
    pub fn sources(&self) -> &[String] {
        match &self.action {
            Action::Create(new) if new.from_snapshot.is_none() => new.from_volume.as_slice(),
            Action::TakeSnapshot(volumes) => volumes,
            _ => &[],
        }
    }

    pub fn concerns(&self, volume: &String) -> bool {
        self.name == *volume || self.sources().contains(volume)
    }

    pub fn success(&self) -> &'static str {
        match &self.action {
            Action::Create(new) if new.from_snapshot.is_some() => "a snapshot is cloned",
            Action::Create(new) if new.from_volume.is_some() => "a volume is cloned",
            Action::Create(_) => "a volume is made",
            Action::Grant(true) => "a host is granted",
            Action::Grant(false) => "a host is revoked",
            Action::Label(_) => "a volume is labelled",
            Action::Grow(_) => "a volume grows",
            Action::Move(_) => "a volume moves",
            Action::CancelMove => "a move is called off",
            Action::Restore(_) => "a volume is restored",
            Action::Delete => "a volume is deleted",
            Action::TakeSnapshot(volumes) if volumes.len() > 1 => "a snapshot of several is taken",
            Action::TakeSnapshot(_) => "a snapshot is taken",
            Action::DeleteSnapshot => "a snapshot is deleted",
        }
    }

    pub async fn make(&self, Process { volumes, .. }: &Process) -> Result<(), Refusal> {
        let name = &self.name;
        match &self.action {
            Action::Create(new) => volumes.create(NewVolume::clone(new)).await.map(drop),
            Action::Grant(true) => volumes.grant(name, Grant::new(host())).await.map(drop),
            Action::Grant(false) => volumes.revoke(name, &host()).await.map(drop),
            Action::Label(value) => {
                let labels = vec![(LABEL.into(), Some(value.clone()))];
                volumes.update(name, labels, Limits::default()).await.map(drop)
            }
            Action::Grow(bytes) => volumes.grow(name, *bytes).await.map(drop),
            Action::Move(pool) => volumes.relocate(name, pool, None).await.map(drop),
            Action::CancelMove => volumes.cancel_move(name).await.map(drop),
            Action::Restore(snapshot) => volumes.restore(name, snapshot).await.map(drop),
            Action::Delete => volumes.delete(name, true).await.map(drop),
            Action::TakeSnapshot(members) => {
                volumes.take_snapshot(name, members, Labels::new()).await.map(drop)
            }
            Action::DeleteSnapshot => volumes.delete_snapshot(name).await.map(drop),
        }
    }
}

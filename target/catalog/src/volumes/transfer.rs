//! Fills new images from others, which hosts may be writing meanwhile.
//!
//! Writes are marked from a barrier on. A first pass takes all that is there, and each round after
//! it what was marked since the last. The last round is made while the hosts are held, so the new
//! images are the old ones at one instant. Its cost does not follow the size of the volume.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backend::{Changed, Changes};
use controller::StoreId;
use controller::io::Extent;
use engine::Rate;

use super::desk::Desk;
use super::model::Volume;
use super::pace::Pace;
use super::refusal::{Code, Refusal, Result};
use super::register::Progress;
use super::serving;
use super::world::{Front, Images};
use crate::patience::STALL_CURE;

/// A reflink locks its source against hosts, for a time that follows the number of extents.
const STEP_TIME: Duration = Duration::from_millis(8);
const LEAST_STEP_BYTES: u64 = 128 << 10;
const MOST_STEP_BYTES: u64 = 4 << 20;
/// For one thread in one go, so that a long round can be cancelled.
const ROUND_EXTENTS: usize = 256;
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Leg {
    pub from: PathBuf,
    pub to: PathBuf,
    pub bytes: u64,
    /// By reflinks, and not by copying.
    pub shares: bool,
}

/// A volume that is being served, and the image to fill from it.
pub struct Source<'a> {
    pub volume: &'a Volume,
    pub store: StoreId,
    pub leg: Leg,
}

/// Marks the writes to its sources until it is dropped.
pub struct Transfer<'a, W: Front> {
    desk: &'a Desk<W>,
    sources: Vec<(Source<'a>, Arc<Changes>)>,
    progress: &'a Progress,
    pace: Pace,
}

/// No command reaches its stores until it is dropped.
pub struct Hold<'a, W: Front>(&'a Desk<W>, u64);

impl Leg {
    fn carry(&self, images: &dyn Images, extents: &[Extent]) -> io::Result<()> {
        match self.shares {
            true => images.share(&self.from, &self.to, extents),
            false => images.copy(&self.from, &self.to, extents).map(drop),
        }
    }
}

pub async fn hold<'a, W: Front>(desk: &'a Desk<W>, stores: &[StoreId]) -> Result<Hold<'a, W>> {
    let (number, reached) = desk.common.world.hold(stores);
    let hold = Hold(desk, number);
    let stalled =
        || Code::Unavailable.because("a volume's disk does not end its commands", STALL_CURE);
    reached.await.then_some(hold).ok_or_else(stalled)
}

/// Takes all that is no hole. It is all there is to do for a source that nobody writes.
pub async fn first_pass<W: Front>(desk: &Desk<W>, leg: &Leg, progress: &Progress) -> Result<()> {
    let (mut offset, mut step) = (0, LEAST_STEP_BYTES);
    while offset < leg.bytes {
        check_wanted(desk, progress)?;
        let (own, images, began) = (leg.clone(), desk.images.clone(), desk.now());
        let carried = desk.common.world.blocking(move || {
            let start = images.next_data(&own.from, offset)?.unwrap_or(own.bytes).min(own.bytes);
            let extent = Extent { offset: start, bytes: step.min(own.bytes - start) };
            own.carry(&*images, &[extent]).map(|()| extent)
        });
        let extent = carried.await.map_err(|error| cannot_copy(&error))?;
        offset = extent.end();
        progress.bytes.set(offset);
        let is_slow = leg.shares && desk.now() - began > STEP_TIME;
        step = if is_slow { step / 2 } else { step * 2 }.clamp(LEAST_STEP_BYTES, MOST_STEP_BYTES);
        while let Some(rate) = progress.bytes_per_second.get() {
            let due = began + Duration::from_secs_f64(extent.bytes as f64 / rate as f64);
            if due <= desk.now() {
                break;
            }
            desk.common.world.sleep(LONGEST_SLEEP.min(due.saturating_sub(desk.now()))).await;
            check_wanted(desk, progress)?;
        }
    }
    Ok(())
}

/// Fails unless the volume is still served from that store.
pub fn check_source<W: Front>(desk: &Desk<W>, volume: &Volume, store: StoreId) -> Result<()> {
    if serving::sound_store(desk, volume)?.store.id == store {
        return Ok(());
    }
    let cause = format!("the volume `{}` was out of order for a while", volume.name);
    Err(Code::Unavailable.because(cause, "try again"))
}

fn check_wanted<W: Front>(desk: &Desk<W>, progress: &Progress) -> Result<()> {
    if progress.cancelled.get() {
        return Err(Code::Cancelled.because("the move was cancelled", "the volume is where it was"));
    }
    if desk.is_stopping() { Err(Refusal::stopping()) } else { Ok(()) }
}

impl<'a, W: Front> Transfer<'a, W> {
    /// Makes the first pass.
    pub async fn begin(
        desk: &'a Desk<W>,
        sources: Vec<Source<'a>>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let track = |source: Source<'a>| {
            let changes = Arc::new(Changes::new(source.leg.bytes));
            desk.common.world.track(source.store, Some(changes.clone()));
            (source, changes)
        };
        let sources = sources.into_iter().map(track).collect();
        let transfer = Self { desk, sources, progress, pace: Pace::default() };
        drop(transfer.hold().await?);
        for (source, _) in &transfer.sources {
            first_pass(desk, &source.leg, progress).await?;
        }
        Ok(transfer)
    }

    /// Returns once the images are equal and `last` has run, with the hosts still held.
    pub async fn finish(
        &mut self,
        last: impl Fn() -> io::Result<()> + Clone + Send + 'static,
    ) -> Result<Hold<'a, W>> {
        loop {
            let (hold, changed, size) = self.take().await?;
            let Some(patience) = self.pace.patience(size) else {
                drop(hold);
                self.carry(changed, size).await?;
                continue;
            };
            let (images, last, began) = (self.desk.images.clone(), last.clone(), self.desk.now());
            let mut ending = pin!(self.desk.common.world.blocking(move || {
                for (leg, changed) in changed {
                    leg.carry(&*images, &Vec::from_iter(changed))?;
                }
                last()
            }));
            if let Some(ended) = self.desk.common.within(patience, &mut ending).await {
                ended.map_err(|error| cannot_copy(&error))?;
                return self.check_sources().map(|()| hold);
            }
            drop(hold);
            ending.await.map_err(|error| cannot_copy(&error))?;
            self.pace.overran();
            self.note(size, began);
        }
    }

    /// Makes rounds until little is left, so that what comes before `finish` has little to sync.
    pub async fn catch_up(&mut self) -> Result<()> {
        loop {
            let (hold, changed, size) = self.take().await?;
            drop(hold);
            let is_small = self.pace.patience(size).is_some();
            self.carry(changed, size).await?;
            if is_small {
                return Ok(());
            }
        }
    }

    /// A store that was lost and opened again has had writes that nothing marked.
    pub fn check_sources(&self) -> Result<()> {
        self.sources.iter().try_for_each(|(own, _)| check_source(self.desk, own.volume, own.store))
    }

    async fn hold(&self) -> Result<Hold<'a, W>> {
        check_wanted(self.desk, self.progress)?;
        self.check_sources()?;
        hold(self.desk, &Vec::from_iter(self.sources.iter().map(|(own, _)| own.store))).await
    }

    async fn take(&self) -> Result<(Hold<'a, W>, Vec<(Leg, Changed)>, (u64, u64))> {
        let hold = self.hold().await?;
        let changed: Vec<_> =
            self.sources.iter().map(|(own, changes)| (own.leg.clone(), changes.take())).collect();
        let sizes = changed.iter().map(|(_, own)| own.size());
        let size = sizes.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
        Ok((hold, changed, size))
    }

    async fn carry(&mut self, changed: Vec<(Leg, Changed)>, size: (u64, u64)) -> Result<()> {
        let began = self.desk.now();
        for (leg, mut changed) in changed {
            loop {
                check_wanted(self.desk, self.progress)?;
                let extents: Vec<_> = changed.by_ref().take(ROUND_EXTENTS).collect();
                if extents.is_empty() {
                    break;
                }
                let (leg, images) = (leg.clone(), self.desk.images.clone());
                let carried =
                    self.desk.common.world.blocking(move || leg.carry(&*images, &extents));
                carried.await.map_err(|error| cannot_copy(&error))?;
            }
        }
        self.note(size, began);
        Ok(())
    }

    fn note(&mut self, size: (u64, u64), began: Duration) {
        let Some(rate) = self.pace.carried(size, self.desk.now() - began) else { return };
        let lower = |own: Option<u64>, new: Option<u64>| own.into_iter().chain(new).min();
        self.throttle(|own| {
            Some(Rate {
                iops: lower(own.iops, rate.iops),
                bytes_per_second: lower(own.bytes_per_second, rate.bytes_per_second),
            })
        });
    }

    /// `rate` is given each volume's own limits.
    fn throttle(&self, rate: impl Fn(Rate) -> Option<Rate>) {
        for (Source { volume, .. }, _) in &self.sources {
            let mut register = self.desk.register.borrow_mut();
            let Some(kept) = register.volumes.get_mut(&volume.uuid) else { continue };
            let new = rate(kept.volume.limits.rate());
            let changes = std::mem::replace(&mut kept.throttle, new) != new;
            drop(register);
            if changes {
                drop(self.desk.amend(&volume.nqn));
            }
        }
    }
}

impl<W: Front> Drop for Transfer<'_, W> {
    fn drop(&mut self) {
        self.sources.iter().for_each(|(own, _)| self.desk.common.world.track(own.store, None));
        self.throttle(|_| None);
    }
}

impl<W: Front> Drop for Hold<'_, W> {
    fn drop(&mut self) {
        self.0.common.world.release(self.1);
    }
}

fn cannot_copy(error: &io::Error) -> Refusal {
    Refusal::io("copy the image", error)
}

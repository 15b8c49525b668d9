//! Which syncs are under way. One that outlasts the process must count as failed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use backend::Store;
use controller::StoreId;

use crate::state::StoreKey;

/// A sync that takes longer is written down, in case the process ends before it does.
const SYNC_PATIENCE: Duration = Duration::from_secs(2);
/// Stores that share one flag. A reactor can set a flag, but not add to a list.
const GROUP: u64 = 64;

#[derive(Default)]
pub struct Syncs {
    /// By group: whether a sync has begun or failed since the last review.
    news: BTreeMap<u64, Arc<AtomicBool>>,
    first: BTreeMap<StoreId, FirstSync>,
}

/// That of a store which is being opened, and so is not in the book.
struct FirstSync {
    key: Option<StoreKey>,
    shared: bool,
    /// It has begun, and has not succeeded.
    in_doubt: Arc<AtomicBool>,
    wait: Wait,
}

/// For how long a store has been syncing, with none ending.
#[derive(Clone, Copy, Default)]
pub struct Wait(Option<(u64, Duration)>);

impl Wait {
    /// `ended` is as [`Store::syncing_after`].
    pub fn then(self, ended: Option<u64>, now: Duration) -> Self {
        Self(self.0.filter(|&(then, _)| Some(then) == ended).or(ended.map(|ended| (ended, now))))
    }

    pub fn is_long(self, now: Duration) -> bool {
        self.0.is_some_and(|(_, since)| since + SYNC_PATIENCE <= now)
    }
}

impl Syncs {
    /// It is among the next news, and again after each of its syncs.
    pub fn follow(&mut self, store: &Store) {
        store.tell_of_syncs(self.news.entry(store.id.0 / GROUP).or_default());
    }

    /// The stores of which there may be news.
    pub fn take_news(&mut self) -> Vec<RangeInclusive<StoreId>> {
        self.news.retain(|_, news| Arc::strong_count(news) > 1);
        let groups = self.news.iter().filter(|(_, news)| news.swap(false, SeqCst));
        groups.map(|(group, _)| StoreId(group * GROUP)..=StoreId((group + 1) * GROUP - 1)).collect()
    }

    /// Returns the flag that its opener holds up from the start of a sync until that succeeds.
    pub fn begin_opening(
        &mut self,
        id: StoreId,
        key: Option<StoreKey>,
        shared: bool,
    ) -> Arc<AtomicBool> {
        let (in_doubt, wait): (Arc<_>, _) = Default::default();
        self.first.insert(id, FirstSync { key, shared, in_doubt: Arc::clone(&in_doubt), wait });
        in_doubt
    }

    /// Returns the store if its sync failed.
    pub fn end_opening(&mut self, id: StoreId) -> Option<StoreKey> {
        self.first.remove(&id).filter(|own| own.in_doubt.load(SeqCst))?.key
    }

    /// The stores that are being opened, and whose syncs have had no answer for long.
    pub fn unanswered_openings(&mut self, now: Duration) -> Vec<Option<StoreKey>> {
        // An opener that never had its turn has gone without a word.
        self.first.retain(|_, own| Arc::strong_count(&own.in_doubt) > 1);
        let unanswered = self.first.values_mut().filter_map(|own| {
            own.wait = own.wait.then(own.in_doubt.load(SeqCst).then_some(0), now);
            (!own.shared && own.wait.is_long(now)).then(|| own.key.clone())
        });
        unanswered.collect()
    }
}

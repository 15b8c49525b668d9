//! What tells systemd that the target lives.

use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;

use super::reactors::Reactors;
use crate::workers::Workers;

const PERIOD: Duration = Duration::from_secs(1);

/// Says that the target is ready, and then feeds the watchdog if there is one.
pub async fn reassure(reactors: Rc<Reactors>, workers: Workers) {
    // It waits only while systemd's socket is full. A lack of threads must not get the target killed.
    let notify = |state| workers.computing(move || drop(sd_notify::notify(false, &[state])));
    notify(NotifyState::Ready).await;
    // After an upgrade, WATCHDOG_PID names the first process.
    while std::env::var_os("WATCHDOG_USEC").is_some() {
        // Only once every reactor has answered, so that a stuck one is noticed too.
        reactors.ping().await;
        notify(NotifyState::Watchdog).await;
        tokio::time::sleep(PERIOD).await;
    }
}

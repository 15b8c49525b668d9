//! What is done once a second.

use sd_notify::NotifyState;

use super::*;

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(handle: Handle) {
    let watchdog = sd_notify::watchdog_enabled(false, &mut 0);
    loop {
        handle.with(|daemon| {
            daemon.journal.each_second();
            daemon.retry_listeners(&handle);
        });
        if watchdog {
            // Only once every reactor has answered, so that a stuck one is noticed too.
            status::count(&handle).await;
            let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
        }
        tokio::time::sleep(PERIOD).await;
    }
}

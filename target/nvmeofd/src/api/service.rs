//! Carries calls from the API's thread to the control thread, where they run to their end whether
//! or not their callers wait.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use config::printable;
use slog::{Logger, info, o};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::error::{Code, Result};
use crate::serve::world::Volumes;

/// Below the timeouts of most clients and proxies.
const PATIENCE: Duration = Duration::from_secs(25);
const QUEUED_CALLS: usize = 256;

type Call = Box<dyn FnOnce(Rc<Volumes>) -> Pin<Box<dyn Future<Output = ()>>> + Send>;

/// The control thread's end.
pub struct Calls(mpsc::Receiver<Call>);

/// The end of one client.
#[derive(Clone)]
pub struct Service {
    calls: mpsc::Sender<Call>,
    log: Logger,
}

impl Calls {
    pub async fn answer(mut self, volumes: Rc<Volumes>) {
        while let Some(call) = self.0.recv().await {
            tokio::task::spawn_local(call(volumes.clone()));
        }
    }
}

impl Service {
    pub fn new(log: Logger) -> (Self, Calls) {
        let (calls, received) = mpsc::channel(QUEUED_CALLS);
        (Self { calls, log }, Calls(received))
    }

    pub fn for_caller(&self, caller: &str) -> Self {
        let caller: Arc<str> = printable(caller).into();
        Self { calls: self.calls.clone(), log: self.log.new(o!("caller" => caller)) }
    }

    pub fn log(&self) -> &Logger {
        &self.log
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl AsyncFnOnce(&Volumes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tell, told) = oneshot::channel();
        let call: Call =
            Box::new(move |volumes| Box::pin(async move { drop(tell.send(call(&volumes).await)) }));
        let answer = async {
            self.calls.send(call).await.ok()?;
            told.await.ok()
        };
        let pending = || {
            Code::Pending.because(
                "the call has not ended yet, and goes on",
                "make it again to learn how it ends",
            )
        };
        let stopping =
            || Code::Unavailable.because("the target is stopping", "try again once it has started");
        timeout(PATIENCE, answer).await.map_err(|_| pending())?.ok_or_else(stopping)?
    }

    /// As [`ask`](Self::ask), and logs the outcome.
    pub async fn change<T: Send + 'static>(
        &self,
        what: String,
        call: impl AsyncFnOnce(&Volumes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        /// Names that were refused can be as long as a request.
        const LOGGED_CHARACTERS: usize = 1024;
        let log = self
            .log
            .new(o!("call" => printable(&String::from_iter(what.chars().take(LOGGED_CHARACTERS)))));
        self.ask(async move |volumes| {
            let outcome = call(volumes).await;
            match &outcome {
                Ok(_) => info!(log, "a call has succeeded"),
                Err(error) => info!(log, "a call was refused"; "reason" => printable(&error.cause)),
            }
            outcome
        })
        .await
    }
}

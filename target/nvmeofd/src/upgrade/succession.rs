//! How a process came to serve.

use super::channel::{Channel, Inheritance, Message};
use crate::failure::{Failure, Result, system};
use crate::workers::Workers;

pub enum Succession {
    None,
    Successor(Channel),
    /// The relay, after the successor has failed in this way.
    Fallback(Inheritance, Failure),
}

impl Succession {
    pub fn successor() -> Result<Self> {
        Channel::from_parent().map(Self::Successor).map_err(system("reach the old process"))
    }

    /// For a failure to start. Nobody listens once it has started.
    pub fn reporter(&self) -> impl Fn(&Failure) + use<> {
        let channel =
            if let Self::Successor(channel) = self { Some(channel.clone()) } else { None };
        move |failure| channel.iter().for_each(|own| own.send(&Message::Failed(failure.clone())))
    }

    /// Returns once the listeners are free.
    pub async fn checked(&self, workers: &Workers) -> Result<()> {
        let Self::Successor(channel) = self else { return Ok(()) };
        match exchange(channel, Message::Checked, workers).await {
            Some(Message::Bind) => Ok(()),
            _ => Err(called_off()),
        }
    }

    /// Returns once the old process is ending.
    pub async fn bound(&self, workers: &Workers) -> Result<Inheritance> {
        match self {
            Self::None => Ok(Inheritance::default()),
            Self::Fallback(inheritance, _) => Ok(inheritance.clone()),
            Self::Successor(channel) => match exchange(channel, Message::Bound, workers).await {
                Some(Message::Inheritance(inheritance)) => Ok(inheritance),
                _ => Err(called_off()),
            },
        }
    }

    pub fn serving(&self) {
        if let Self::Successor(channel) = self {
            channel.send(&Message::Serving);
        }
    }

    pub fn failure(&self) -> Option<String> {
        let Self::Fallback(_, Failure { errors, .. }) = self else { return None };
        let errors: Vec<_> =
            errors.iter().map(|(cause, cure)| format!("{cause}; {cure}")).collect();
        Some(format!(
            "an upgrade failed, and the old program has started again: {}",
            errors.join("; ")
        ))
    }
}

async fn exchange(channel: &Channel, message: Message, workers: &Workers) -> Option<Message> {
    let channel = channel.clone();
    let exchange = move || {
        channel.send(&message);
        channel.receive(None)
    };
    workers.blocking(exchange).await
}

fn called_off() -> Failure {
    Failure::failed("the old process has called the upgrade off", "its log says why")
}

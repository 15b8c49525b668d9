//! Authentication Send and Authentication Receive.

mod crypto;
mod exchange;

use std::time::Duration;

use nvme::auth::{Failure, Header, MessageId, Reason, TYPE_COMMON, TYPE_DHCHAP};
use nvme::le::U16;
use nvme::{Command, Status};
use zerocopy::{FromBytes, IntoBytes};

use exchange::{Failed, MALFORMED, Transaction, header};

use crate::admin::window;
use crate::state::Queue;
use crate::target::{Reply, Request};
use crate::*;

/// How long a queue that failed stays, so that the host can read why.
const FAILURE_LINGER: Duration = Duration::from_secs(1);

/// Where a queue's authentication stands.
pub enum Exchange {
    Idle,
    /// A message is ready for Authentication Receive; the state after it follows.
    Sending(Vec<u8>, Box<Exchange>),
    AwaitingReply(Transaction),
    AwaitingSuccess2(U16),
    Succeeded,
    /// Nothing more is accepted.
    Failed,
}

impl Exchange {
    pub fn has_failed(&self) -> bool {
        match self {
            Self::Sending(_, next) => next.has_failed(),
            other => matches!(other, Self::Failed),
        }
    }
}

/// What to tell the operator if the host closes this queue in place of authenticating.
pub fn why_given_up(queue: &Queue) -> Option<&'static str> {
    match &queue.exchange {
        _ if queue.established || queue.owner.is_none() || queue.exchange.has_failed() => None,
        Exchange::Idle => {
            Some("the host left when asked to authenticate; give it its key with `--dhchap-secret`")
        }
        _ => Some("the host left while authenticating; check its key and its log"),
    }
}

impl Target {
    pub(crate) fn authentication_send(
        &mut self,
        id: ControllerId,
        r: Request,
    ) -> Result<Reply, Status> {
        self.check_authentication(id, &r)?;
        if self.messages.iter().any(|(tag, _)| tag.queue == r.tag.queue) {
            return Err(Status::COMMAND_SEQUENCE_ERROR);
        }
        self.messages.push_back((r.tag, r.data.into()));
        Ok(Reply::Apart)
    }

    pub(crate) fn authentication_receive(
        &mut self,
        id: ControllerId,
        r: Request,
    ) -> Result<Reply, Status> {
        self.check_authentication(id, &r)?;
        let exchange = self.exchange(r.tag.queue);
        match std::mem::replace(exchange, Exchange::Idle) {
            Exchange::Sending(message, next) if message.len() <= r.length as usize => {
                self.advance(r.tag.queue, *next);
                Ok(Reply::Data(window(&message, 0, r.length as usize)))
            }
            other => {
                *exchange = other;
                Err(Status::COMMAND_SEQUENCE_ERROR)
            }
        }
    }

    fn check_authentication(&self, id: ControllerId, request: &Request) -> Result<(), Status> {
        let (controller, command) = (&self.controllers[&id], request.command);
        let keyed = self.subsystems[&controller.subsystem].needs_authentication(&controller.host);
        if !keyed || command.cdw10.get() & !0xff != Command::AUTHENTICATION_DWORD10 {
            return Err(Status::INVALID_FIELD);
        }
        request.expect_length(command.cdw11.get() as usize)
    }

    fn exchange(&mut self, queue: QueueId) -> &mut Exchange {
        &mut self.queues.get_mut(&queue).expect("a closed queue has no messages").exchange
    }

    pub(crate) fn authentication_message(&mut self, tag: Tag, message: &[u8]) {
        let Some((id, _)) = self.queues.get(&tag.queue).and_then(|q| q.owner) else { return };
        let before = std::mem::replace(self.exchange(tag.queue), Exchange::Failed);
        if before.has_failed() {
            return self.reply(tag, Err(Status::COMMAND_SEQUENCE_ERROR));
        }
        let next = self.step(id, before, message).unwrap_or_else(|Failed(rcodeex, reason)| {
            self.actions.push_back(self.controllers[&id].event(EventKind::Refused, reason));
            let t_id = Header::ref_from_prefix(message).map_or(U16::ZERO, |(head, _)| head.t_id);
            let header = header(TYPE_COMMON, MessageId::FAILURE1, t_id);
            let failure = Failure { header, rcode: 1, rcodeex };
            self.doom(tag.queue);
            Exchange::Sending(failure.as_bytes().into(), Box::new(Exchange::Failed))
        });
        self.advance(tag.queue, next);
        self.reply(tag, Ok(Reply::DONE));
    }

    fn step(
        &mut self,
        id: ControllerId,
        before: Exchange,
        message: &[u8],
    ) -> Result<Exchange, Failed> {
        let controller = &self.controllers[&id];
        let host = self.subsystems[&controller.subsystem].host(&controller.host);
        let host = host.ok_or(Failed(Reason::FAILED, "the host no longer has a key"))?;
        let (head, _) = Header::ref_from_prefix(message).or(Err(MALFORMED))?;
        match (head.auth_type, head.auth_id, before) {
            (TYPE_COMMON, MessageId::NEGOTIATE, Exchange::Idle | Exchange::Succeeded) => {
                let (transaction, challenge) = Transaction::begin(message, host, &mut self.random)?;
                Ok(Exchange::Sending(challenge, Box::new(Exchange::AwaitingReply(transaction))))
            }
            (TYPE_DHCHAP, MessageId::REPLY, Exchange::AwaitingReply(t)) if t.t_id == head.t_id => {
                let (success, mutual) = t.verify(message, host, &controller.subsystem)?;
                let next =
                    if mutual { Exchange::AwaitingSuccess2(t.t_id) } else { Exchange::Succeeded };
                Ok(Exchange::Sending(success, Box::new(next)))
            }
            (TYPE_DHCHAP, MessageId::SUCCESS2, Exchange::AwaitingSuccess2(t_id))
                if t_id == head.t_id =>
            {
                Ok(Exchange::Succeeded)
            }
            // Some hosts send it after one-way authentication too.
            (TYPE_DHCHAP, MessageId::SUCCESS2, Exchange::Succeeded) => Ok(Exchange::Succeeded),
            (TYPE_COMMON, MessageId::FAILURE2, _) => {
                Err(Failed(Reason::FAILED, "the host rejected us; check `dhchap_ctrl_key_file`"))
            }
            _ => {
                Err(Failed(Reason::INCORRECT_MESSAGE, "an authentication message came out of turn"))
            }
        }
    }

    fn advance(&mut self, id: QueueId, next: Exchange) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.exchange = next;
        if matches!(queue.exchange, Exchange::Succeeded) {
            queue.authenticated = true;
            self.establish(id);
        }
    }

    /// Closes a queue shortly, even one that had authenticated before.
    fn doom(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.deadline = Some(self.now + FAILURE_LINGER);
            self.pending.insert(id);
        }
    }
}

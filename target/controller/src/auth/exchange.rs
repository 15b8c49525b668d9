//! The order of the authentication messages on one queue.

use nvme::auth::{Failure, Header, MessageId, Reason, TYPE_COMMON, TYPE_DHCHAP};
use nvme::le::U16;
use nvme::{Fingerprint, Nqn, Secret};
use rand_chacha::rand_core::RngCore;
use zerocopy::{FromBytes, IntoBytes};

use super::transaction::{Concatenation, Failed, MALFORMED, Transaction, header};
use crate::topology::Host;

#[derive(Default)]
pub struct Exchange {
    stage: Stage,
    /// Our message. The stage takes effect only once the host has fetched it.
    answer: Option<Vec<u8>>,
    authenticated: bool,
    /// Of the last good Reply.
    key: Option<Fingerprint>,
    has_generated: bool,
    /// Until it is taken.
    generated: Option<Secret>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    AwaitingReply(Transaction),
    AwaitingSuccess2(U16),
    Succeeded,
    /// Nothing more is accepted.
    Failed,
}

impl Exchange {
    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed)
    }

    /// Whether any transaction on the queue has succeeded.
    pub fn has_authenticated(&self) -> bool {
        self.authenticated
    }

    /// That the host has last proved, once it has authenticated.
    pub fn key(&self) -> Option<Fingerprint> {
        self.key.filter(|_| self.authenticated)
    }

    pub fn has_generated(&self) -> bool {
        self.has_generated
    }

    pub fn take_generated(&mut self) -> Option<Secret> {
        self.generated.take()
    }

    /// Takes the host's message. The error is for the operator.
    pub fn take(
        &mut self,
        message: &[u8],
        host: Option<&Host>,
        subsystem: &Nqn,
        concatenation: Concatenation,
        random: &mut impl RngCore,
    ) -> Result<(), &'static str> {
        match self.step(message, host, subsystem, concatenation, random) {
            Ok((stage, answer)) => self.enter(stage, answer),
            Err(Failed(rcodeex, reason)) => {
                let t_id = Header::ref_from_prefix(message).map_or(U16::ZERO, |(own, _)| own.t_id);
                let header = header(TYPE_COMMON, MessageId::FAILURE1, t_id);
                let failure = Failure { header, rcode: 1, rcodeex };
                self.enter(Stage::Failed, Some(failure.as_bytes().into()));
                return Err(reason);
            }
        }
        Ok(())
    }

    /// Hands over our message, if there is one of at most `bytes` bytes.
    pub fn fetch(&mut self, bytes: usize) -> Option<Vec<u8>> {
        let answer = self.answer.take_if(|answer| answer.len() <= bytes)?;
        self.authenticated |= matches!(self.stage, Stage::Succeeded);
        Some(answer)
    }

    /// Drops the Failure message of a host that goes on sending.
    pub fn fall_silent(&mut self) {
        self.enter(Stage::Failed, None);
    }

    fn enter(&mut self, stage: Stage, answer: Option<Vec<u8>>) {
        self.authenticated |= answer.is_none() && matches!(stage, Stage::Succeeded);
        (self.stage, self.answer) = (stage, answer);
    }

    fn step(
        &mut self,
        message: &[u8],
        host: Option<&Host>,
        subsystem: &Nqn,
        concatenation: Concatenation,
        random: &mut impl RngCore,
    ) -> Result<(Stage, Option<Vec<u8>>), Failed> {
        let host = host.ok_or(Failed(Reason::FAILED, "the host no longer has a key"))?;
        let (head, _) = Header::ref_from_prefix(message).or(Err(MALFORMED))?;
        let stage = self.answer.is_none().then_some(&self.stage);
        match (head.auth_type, head.auth_id, stage) {
            (TYPE_COMMON, MessageId::NEGOTIATE, Some(Stage::Idle | Stage::Succeeded)) => {
                let (transaction, challenge) =
                    Transaction::begin(message, host, concatenation, random)?;
                Ok((Stage::AwaitingReply(transaction), Some(challenge)))
            }
            (TYPE_DHCHAP, MessageId::REPLY, Some(Stage::AwaitingReply(transaction)))
                if transaction.t_id() == head.t_id =>
            {
                let proof = transaction.verify(message, host, subsystem)?;
                self.has_generated |= proof.generated.is_some();
                (self.key, self.generated) = (Some(proof.key), proof.generated);
                let next = if proof.mutual {
                    Stage::AwaitingSuccess2(head.t_id)
                } else {
                    Stage::Succeeded
                };
                Ok((next, Some(proof.success1)))
            }
            (TYPE_DHCHAP, MessageId::SUCCESS2, Some(&Stage::AwaitingSuccess2(t_id)))
                if t_id == head.t_id =>
            {
                Ok((Stage::Succeeded, None))
            }
            // Some hosts send it after one-way authentication too.
            (TYPE_DHCHAP, MessageId::SUCCESS2, Some(Stage::Succeeded)) => {
                Ok((Stage::Succeeded, None))
            }
            (TYPE_COMMON, MessageId::FAILURE2, _) => {
                Err(Failed(Reason::FAILED, "the host rejected us; check `dhchap_ctrl_key_file`"))
            }
            _ => {
                Err(Failed(Reason::INCORRECT_MESSAGE, "an authentication message came out of turn"))
            }
        }
    }
}

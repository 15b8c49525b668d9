//! A simulated host authenticates a queue: at first, and again at any time, rightly or not.

use wire::{Answer, Data, auth};

use crate::host::{Link, Purpose, Stage};

/// The command in flight.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Negotiate,
    Challenge,
    Reply,
    Verdict,
}

/// Where a queue's authentication stands, as its host knows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Unasked,
    Proving {
        rightly: bool,
    },
    Proven,
    /// The target must close the queue soon, and hold it to every change until then.
    Failed,
}

impl Link {
    pub fn authenticate(&mut self, stage: &Stage, rightly: bool) {
        self.standing = Standing::Proving { rightly };
        let (command, message) = auth::negotiate();
        self.send(stage, command, Data::Out(&message), Purpose::Authenticate(Step::Negotiate));
    }

    /// Goes on from a step that succeeded.
    pub fn go_on_authenticating(&mut self, stage: &Stage, step: Step, answer: &Answer) {
        let rightly = self.standing == Standing::Proving { rightly: true };
        match step {
            Step::Negotiate => self.fetch_message(stage, Step::Challenge),
            Step::Challenge => {
                let secret = if rightly { auth::SECRET } else { auth::WRONG_SECRET };
                let (command, message) =
                    auth::reply(&answer.data, &secret, &self.hello).expect("no challenge came");
                self.send(stage, command, Data::Out(&message), Purpose::Authenticate(Step::Reply));
            }
            Step::Reply => self.fetch_message(stage, Step::Verdict),
            Step::Verdict => {
                assert_eq!(auth::is_success(&answer.data), rightly, "a key was misjudged");
                self.standing = if rightly { Standing::Proven } else { Standing::Failed };
            }
        }
    }

    fn fetch_message(&mut self, stage: &Stage, step: Step) {
        let data = Data::In(auth::RECEIVE_BYTES);
        self.send(stage, auth::receive(), data, Purpose::Authenticate(step));
    }
}

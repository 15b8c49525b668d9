//! A Read or a Write that is larger than its device takes, sent as several operations at once.

use crate::blocks::Outcome;
use crate::failure::Failure;
use crate::operation::NOT_BEGUN;
use crate::work::{Phase, Work};

/// For one command. One that needs more goes in turn, so that the ring's queues have a bound.
pub const MAX_PIECES: u32 = 64;

/// How a command stands when one of its pieces has ended.
pub enum Pieces {
    UnderWay,
    Done,
    /// One moved too little. Which is not known, so all are done again, in turn.
    Short,
    /// With the ring's result for the one that counts.
    Failed(i32),
}

pub fn begin(work: &mut Work, count: u32) {
    (work.phase, work.cursor) = (Phase::Pieces, count as u16);
}

/// `outcome` says what a result of the ring means.
pub fn take_in(work: &mut Work, result: i32, outcome: impl Fn(&Work, i32) -> Outcome) -> Pieces {
    let worst = work.result as i32;
    match outcome(work, result) {
        Outcome::Moved(bytes) => work.progress += u64::from(bytes),
        own if gravity(own) > gravity(outcome(work, worst)) => work.result = result as u64,
        _ => {}
    }
    work.cursor -= 1;
    if work.cursor > 0 {
        return Pieces::UnderWay;
    }
    let is_whole = std::mem::take(&mut work.progress) >= work.io.extent.bytes;
    work.phase = Phase::Start;
    match std::mem::take(&mut work.result) as i32 {
        0 if is_whole => Pieces::Done,
        0 => {
            work.phase = Phase::InTurn;
            Pieces::Short
        }
        worst => Pieces::Failed(worst),
    }
}

/// A failure that is only tried again must not hide one that may have lost other writes.
fn gravity(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Moved(_) => 0,
        Outcome::Errno(libc::EAGAIN | libc::EINTR | NOT_BEGUN) => 1,
        Outcome::Away => 2,
        Outcome::Errno(errno) => match Failure::of(errno) {
            Failure::Medium | Failure::Unreachable => 4,
            _ => 3,
        },
        Outcome::Device(_) => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(results: [i32; 3]) -> Pieces {
        let mut work = Work::default();
        work.io.extent.bytes = 10;
        begin(&mut work, 3);
        let outcome = |_: &Work, result: i32| match result {
            0.. => Outcome::Moved(result as u32),
            _ => Outcome::Errno(-result),
        };
        let [first, second, last] = results.map(|result| take_in(&mut work, result, outcome));
        assert!(matches!((first, second), (Pieces::UnderWay, Pieces::UnderWay)));
        assert_eq!((work.result, work.progress), (0, 0));
        last
    }

    #[test]
    fn the_gravest_failure_counts_in_any_order() {
        assert!(matches!(end([4, 2, 4]), Pieces::Done));
        assert!(matches!(end([4, 2, 3]), Pieces::Short));
        let mut results = [-libc::EAGAIN, -libc::EIO, -libc::ENOSPC];
        for _ in 0..3 {
            results.rotate_left(1);
            assert!(matches!(end(results), Pieces::Failed(worst) if worst == -libc::EIO));
        }
    }
}

//! What a member asks of the board, and the keys that this comes to.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::board::{Board, Change};
use crate::roster::Roster;
use crate::timing::LEASE;

const VERSION: u32 = 1;
const ROSTER: &str = "roster";
/// The few small keys that every look reads: the roster's generation, and a beat for each member.
const PULSE: &str = "pulse/";
const GENERATION: &str = "pulse/generation";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Beat {
    pub count: u64,
    /// How many of the roster's `changes` are in force at that member.
    pub applied: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    roster: T,
}

/// A new roster, with what it means for the beats.
#[derive(Debug, Default)]
pub struct Draft {
    pub roster: Roster,
    /// Those that lose their beats, and the last beat of each that must not have made another.
    pub silenced: Vec<(u64, Option<Beat>)>,
    pub joined: Option<u64>,
}

#[derive(Debug)]
pub enum Call {
    /// With the generation that is known.
    Look(Option<u64>),
    Beat {
        number: u64,
        old: Beat,
        new: Beat,
    },
    Commit(Box<Draft>),
    Fence(String),
    /// With the count of those that it covers.
    LearnFences(u64),
}

#[derive(Debug)]
pub enum Answer {
    /// With the roster, if it has changed.
    Seen(BTreeMap<u64, Beat>, Option<Box<Roster>>),
    Made(bool),
}

#[derive(Debug)]
pub struct Order(pub(crate) Call);

#[derive(Debug)]
pub struct Outcome(pub(crate) Call, pub(crate) io::Result<Answer>);

impl Order {
    /// It may block.
    pub fn carry_out(self, board: &dyn Board) -> Outcome {
        let answer = match &self.0 {
            &Call::Look(known) => look(board, known),
            &Call::Beat { number, old, new } => beat(board, number, old, new),
            Call::Commit(draft) => commit(board, draft),
            Call::Fence(address) => board.fence(address).map(|()| Answer::Made(true)),
            Call::LearnFences(_) => board.learn_fences().map(|()| Answer::Made(true)),
        };
        Outcome(self.0, answer)
    }
}

fn look(board: &dyn Board, known: Option<u64>) -> io::Result<Answer> {
    let (mut beats, mut generation) = (BTreeMap::new(), 0);
    for (key, bytes) in board.read(PULSE)? {
        match key[PULSE.len()..].parse() {
            Ok(number) => _ = beats.insert(number, decode(&bytes)?),
            Err(_) if key == GENERATION => generation = decode(&bytes)?,
            Err(_) => {}
        }
    }
    if known == Some(generation) {
        return Ok(Answer::Seen(beats, None));
    }
    let roster = match board.read(ROSTER)?.get(ROSTER).map(|own| decode(own)).transpose()? {
        Some(Stored { version: VERSION, roster }) => roster,
        None if generation == 0 => Roster::default(),
        _ => return Err(damaged()),
    };
    Ok(Answer::Seen(beats, Some(roster.into())))
}

/// It depends on no key but its own, so no crowd of changes to the roster can delay it.
fn beat(board: &dyn Board, number: u64, old: Beat, new: Beat) -> io::Result<Answer> {
    let [expect, set] = [old, new].map(|own| vec![(beat_key(number), encode(&own))]);
    let made = board.renew(&Change { expect, set, remove: Vec::new() }, LEASE)?;
    if made && old.applied != new.applied {
        board.notify();
    }
    Ok(Answer::Made(made))
}

fn commit(board: &dyn Board, Draft { roster, silenced, joined }: &Draft) -> io::Result<Answer> {
    let before = Some(roster.generation - 1).filter(|&own| own > 0);
    let mut change = Change {
        expect: vec![(GENERATION.into(), before.map(|own| encode(&own)).unwrap_or_default())],
        set: vec![
            (GENERATION.into(), encode(&roster.generation)),
            (ROSTER.into(), encode(&Stored { version: VERSION, roster })),
        ],
        remove: silenced.iter().map(|&(number, _)| beat_key(number)).collect(),
    };
    let last_beats = silenced.iter().filter_map(|&(number, beat)| Some((number, beat?)));
    change.expect.extend(last_beats.map(|(number, beat)| (beat_key(number), encode(&beat))));
    change.set.extend(joined.map(|number| (beat_key(number), encode(&Beat::default()))));
    let made = board.change(&change)?;
    if made {
        board.notify();
    }
    Ok(Answer::Made(made))
}

fn beat_key(number: u64) -> String {
    format!("{PULSE}{number}")
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("keys are strings or numbers")
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    serde_json::from_slice(bytes).map_err(|_| damaged())
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its object is damaged, or from a newer nvmeofd")
}

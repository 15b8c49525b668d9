//! Who may change a pool: one target, or the members of one group.
//!
//! A key names the holder, and each change compares it. A lone holder also watches the object, which
//! tells others that it lives. A group's name stays until the operator removes it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ceph::{Change, Watch};

use super::place::{OBJECT, Place, if_found, refusal};
use crate::kinds::rbd::session::locked;
use crate::kinds::rbd::sessions::group;

const KEY: &str = "nvmeofd.holder";
/// Measuring has a monitor print its whole map.
const ROOM_PERIOD: Duration = Duration::from_secs(3);

/// By the pool's name. `None` once the process is stopping.
static SEATS: Mutex<Option<BTreeMap<String, Arc<Mutex<Seat>>>>> = Mutex::new(Some(BTreeMap::new()));

/// This process's standing in one pool.
#[derive(Default)]
struct Seat {
    /// Stands for the process, whichever client it has: the address of the first.
    token: Option<String>,
    term: Option<Term>,
    room: Option<(Instant, (u64, u64))>,
}

struct Term {
    place: Place,
    holder: Holder,
    watch: Option<Watch>,
}

#[derive(Clone, PartialEq, Eq)]
enum Holder {
    Nobody,
    Group(String),
    /// It has no address once it has let go.
    Target {
        token: String,
        address: Option<String>,
    },
}

/// Dropping it lets go of the pool, and does not block.
pub struct PoolLock(Arc<Mutex<Seat>>);

impl Holder {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?;
        match text.split_once(' ') {
            None if text.is_empty() => Some(Self::Nobody),
            Some(("group", name)) => Some(Self::Group(name.into())),
            Some(("left", token)) => Some(Self::Target { token: token.into(), address: None }),
            Some(("target", rest)) => rest.split_once(' ').map(|(token, address)| Self::Target {
                token: token.into(),
                address: Some(address.into()),
            }),
            _ => None,
        }
    }

    fn entry(&self) -> (String, Vec<u8>) {
        let text = match self {
            Self::Nobody => String::new(),
            Self::Group(name) => format!("group {name}"),
            Self::Target { token, address: None } => format!("left {token}"),
            Self::Target { token, address: Some(address) } => format!("target {token} {address}"),
        };
        (KEY.into(), text.into())
    }

    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Target { token, .. }, Self::Target { token: theirs, .. }) => token == theirs,
            _ => self == other,
        }
    }

    fn give_way_to(&self, next: &Self, place: &Place) -> io::Result<bool> {
        let mut change = Change::default();
        (change.expect, change.set) = (vec![self.entry()], vec![next.entry()]);
        place.pool.change_keys(OBJECT, &change)
    }
}

impl Seat {
    /// With `resumes`, this process has read the records, so nobody may have had the pool since.
    fn take(&mut self, place: &Place, resumes: bool) -> io::Result<()> {
        let address = place.session.address().to_owned();
        let token = self.token.get_or_insert_with(|| address.clone()).clone();
        let holder =
            group().map_or(Holder::Target { token, address: Some(address) }, Holder::Group);
        let watch = loop {
            let found = Holder::decode(&place.value(KEY)?.unwrap_or_default());
            let found =
                found.ok_or_else(|| taken(place, "a holder that this nvmeofd cannot name"))?;
            if !found.is_same_as(&holder) {
                displace(place, &found, resumes)?;
            }
            // First, so that nobody finds this holder's name without its watch.
            let watch =
                matches!(holder, Holder::Target { .. }).then(|| watch(place)).transpose()?;
            if found.give_way_to(&holder, place)? {
                break watch;
            }
        };
        self.term = Some(Term { place: place.clone(), holder, watch });
        Ok(())
    }

    /// Takes the pool anew if the client or the watch has been lost.
    fn renew(&mut self, place: &Place) -> io::Result<Holder> {
        let term = self.term.as_ref().ok_or_else(not_held)?;
        if !Arc::ptr_eq(&term.place.pool, &place.pool)
            || term.watch.as_ref().is_some_and(Watch::is_broken)
        {
            self.take(place, true)?;
        }
        self.term.as_ref().map(|term| term.holder.clone()).ok_or_else(not_held)
    }

    fn release(&mut self) -> io::Result<()> {
        let Some(Term { place, holder, watch: _watch }) = self.term.take() else { return Ok(()) };
        let Holder::Target { token, .. } = holder.clone() else { return Ok(()) };
        holder.give_way_to(&Holder::Target { token, address: None }, &place).map(drop)
    }
}

fn watch(place: &Place) -> io::Result<Watch> {
    place.pool.change_keys(OBJECT, &Change::default())?;
    place.pool.watch(OBJECT, || {})
}

/// Succeeds once `found` can change nothing any more.
fn displace(place: &Place, found: &Holder, resumes: bool) -> io::Result<()> {
    match found {
        Holder::Group(name) => Err(taken(place, &format!("the group `{name}`"))),
        _ if resumes => Err(overtaken()),
        Holder::Target { address: Some(address), .. } => {
            let is_watched = || if_found(ceph::is_watched(&place.pool, OBJECT));
            if !place.session.has_fenced(address) && is_watched()? == Some(true) {
                return Err(refusal(
                    ErrorKind::WouldBlock,
                    format!("another target is using it, as the Ceph client {address}"),
                    "stop that one, or give both the same `ceph.group`; \
                     one that has died loses the pool after 30 seconds",
                ));
            }
            place.session.fence(address)
        }
        Holder::Target { .. } | Holder::Nobody => Ok(()),
    }
}

fn taken(place: &Place, by: &str) -> io::Error {
    let cure = format!(
        "name that group in `ceph.group`; or stop all of its targets, and run \
         `rados -p {} rmomapkey {OBJECT} {KEY}`",
        place.pool.name()
    );
    refusal(ErrorKind::WouldBlock, format!("it belongs to {by}"), cure)
}

fn overtaken() -> io::Error {
    let cause = "another target has taken it since this one read it";
    refusal(ErrorKind::WouldBlock, cause, "restart the one target that is to have it")
}

fn not_held() -> io::Error {
    refusal(ErrorKind::Other, "this target does not hold it now", "`nvmeofd pool list` says why")
}

fn seat(place: &Place) -> io::Result<Arc<Mutex<Seat>>> {
    let mut seats = locked(&SEATS);
    Ok(seats.as_mut().ok_or_else(not_held)?.entry(place.pool.name().into()).or_default().clone())
}

/// Fails with `WouldBlock` while a live target or another group has the pool.
pub fn lock(pool: &Path) -> io::Result<PoolLock> {
    take(pool, false)
}

/// As [`lock`], and also fails if anyone else has had the pool since this process had it.
pub fn lock_again(pool: &Path) -> io::Result<PoolLock> {
    take(pool, true)
}

fn take(pool: &Path, resumes: bool) -> io::Result<PoolLock> {
    Place::enter(pool, |place| {
        let shared = seat(place)?;
        let mut seat = locked(&shared);
        if seat.term.is_some() {
            return Err(refusal(
                ErrorKind::WouldBlock,
                "it is still being let go",
                "wait for that",
            ));
        }
        seat.take(place, resumes).map(|()| PoolLock(shared.clone()))
    })
}

/// The pool's size and its free bytes, or zeroes if the cluster does not tell. It fails once the
/// pool is no longer held.
pub fn room(pool: &Path) -> io::Result<(u64, u64)> {
    Place::enter(pool, |place| {
        let seat = seat(place)?;
        check_held(place)?;
        let known = locked(&seat).room.filter(|(when, _)| when.elapsed() < ROOM_PERIOD);
        if let Some((_, room)) = known {
            return Ok(room);
        }
        let room = place.pool.room()?.map_or((0, 0), |own| (own.bytes, own.free_bytes));
        locked(&seat).room = Some((Instant::now(), room));
        Ok(room)
    })
}

/// For what no comparison can guard. Whoever takes the pool afterwards fences this client first.
pub(super) fn check_held(place: &Place) -> io::Result<()> {
    let (key, value) = locked(&*seat(place)?).renew(place)?.entry();
    (place.value(&key)? == Some(value)).then_some(()).ok_or_else(overtaken)
}

/// Makes it only while the pool is held. Returns false if one of its own comparisons has failed.
pub(super) fn change(place: &Place, mut change: Change) -> io::Result<bool> {
    let holder = locked(&*seat(place)?).renew(place)?;
    let compares = !change.expect.is_empty();
    change.expect.push(holder.entry());
    match place.pool.change_keys(OBJECT, &change)? {
        false if compares => check_held(place).map(|()| false),
        false => Err(overtaken()),
        true => Ok(true),
    }
}

/// For a process that stops. Returns whether the next one will find each pool free.
pub fn release_all() -> bool {
    let seats = locked(&SEATS).take().unwrap_or_default();
    seats.values().filter(|seat| locked(seat).release().is_err()).count() == 0
}

impl Drop for PoolLock {
    fn drop(&mut self) {
        let seat = self.0.clone();
        // If this fails, the watch ends all the same, so the pool can be taken.
        let release = move || drop(locked(&seat).release());
        if std::thread::Builder::new().name("ceph release".into()).spawn(release.clone()).is_err() {
            release();
        }
    }
}

//! Data of an iWARP connection passes through memory that it has to itself.
//!
//! There an RDMA READ gives the host a key that can write to its destination, for as long as that is
//! registered. Registering waits for firmware, so it cannot be done for each command. The host gets
//! the key to a window instead, and can change nothing once it has been copied out of there.

use std::collections::VecDeque;

use memory::Span;
use verbs::WorkCompletion;

use super::sends::{Sends, answer, count_of, remote};
use crate::fabric::Fabric;
use crate::path::index::RequestIndex;
use crate::path::request::Transfer;
use crate::path::stages::Path;
use crate::platform::Platform;

type Qp<P> = <<P as Platform>::Fabric as Fabric>::Qp;

/// Pieces start at a multiple of this, so that the window's end cuts off no splinters.
const ALIGNMENT: u32 = 512;

pub struct Window {
    bytes: u32,
    /// It is a ring, whose pieces are given back in order.
    next: u32,
    used: u32,
    pieces: VecDeque<Piece>,
    /// The furthest count of work that has completed.
    furthest: u32,
    /// The transfer in each direction that is under way, and its bytes so far.
    fetching: Option<(RequestIndex, u32)>,
    sending: Option<(RequestIndex, u32)>,
}

struct Piece {
    place: Span,
    /// The count of its work.
    end: u32,
    has_moved: bool,
    /// If it is fetched: for whom, and where in the transfer it starts.
    fetch: Option<(RequestIndex, u32)>,
}

impl Piece {
    /// For the work that was last gathered.
    fn new(place: Span, sends: &Sends, fetch: Option<(RequestIndex, u32)>) -> Self {
        Self { place, end: sends.posted(), has_moved: false, fetch }
    }
}

impl Window {
    pub fn new(bytes: u32, send_entries: u32) -> Self {
        let pieces = VecDeque::with_capacity(send_entries as usize);
        Self { bytes, next: 0, used: 0, pieces, furthest: 0, fetching: None, sending: None }
    }

    /// Up to `wanted` bytes. No piece has more than half, so that one can be copied as one moves.
    fn take(&mut self, wanted: u32) -> Option<Span> {
        let most = (self.bytes - self.used).min(self.bytes - self.next).min(self.bytes / 2);
        let place = Span { offset: self.next, length: wanted.min(most) };
        let taken = place.length.next_multiple_of(ALIGNMENT);
        (self.next, self.used) = ((self.next + taken) % self.bytes, self.used + taken);
        (taken > 0).then_some(place)
    }

    /// Fetches go first. They cannot starve answers, since a host sends no more until it has those.
    #[inline(never)]
    pub fn gather<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        (fabric, qp): (&mut P::Fabric, &mut Qp<P>),
        sends: &mut Sends,
        invalidates: bool,
    ) {
        self.gather_fetches(path, fabric, qp, sends);
        let before = sends.posted();
        self.gather_answers(path, (fabric, qp), sends, invalidates);
        if sends.posted() != before && sends.is_filling() {
            sends.signal(fabric);
        }
    }

    fn gather_fetches<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        fabric: &mut P::Fabric,
        qp: &Qp<P>,
        sends: &mut Sends,
    ) {
        while sends.room() > 0 && sends.reads_allowed > 0 {
            let next = || Some((path.queues[sends.queue].fetches.pop(&mut path.requests)?, 0));
            self.fetching = self.fetching.or_else(next);
            let Some((index, done)) = self.fetching else { return };
            let request = &path.requests[index];
            let Some(place) = self.take(request.data().length - done) else { return };
            fabric.read_through(sends.take(1), qp, place, remote(&request.work.command, done));
            sends.signal(fabric);
            sends.reads_allowed -= 1;
            self.pieces.push_back(Piece::new(place, sends, self.fetching));
            let done = done + place.length;
            self.fetching = (done < request.data().length).then_some((index, done));
        }
    }

    fn gather_answers<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        (fabric, qp): (&mut P::Fabric, &mut Qp<P>),
        sends: &mut Sends,
        invalidates: bool,
    ) {
        while sends.room() > 0 {
            let next = || Some((path.queues[sends.queue].responses.pop(&mut path.requests)?, 0));
            self.sending = self.sending.or_else(next);
            let Some((index, done)) = self.sending else { return };
            let request = &path.requests[index];
            if request.transfer != Transfer::Send || done == request.data().length {
                let id = sends.take(1);
                answer(fabric, (&mut path.queues[sends.queue], request), id, invalidates);
                self.sending = None;
                path.retire(index);
                continue;
            }
            let Some(place) = self.take(request.data().length - done) else { return };
            let data = path.admission.buffers().bytes(request.data().part(done, place.length));
            let to = remote(&request.work.command, done);
            fabric.write_through(sends.take(1), qp, (place.offset, &data), to);
            // siw lends unsignalled data to TCP, which may read it after later work has completed.
            sends.signal(fabric);
            self.pieces.push_back(Piece::new(place, sends, None));
            self.sending = Some((index, done + place.length));
        }
    }

    /// Returns whether a transfer waits for the room that this has made.
    ///
    /// Only a piece's own completion counts, since siw completes later work while a READ is under way.
    #[inline(never)]
    pub fn completed<P: Platform>(
        &mut self,
        path: &mut Path<P>,
        qp: &Qp<P>,
        sends: &mut Sends,
        completion: &WorkCompletion,
    ) -> bool {
        let count = count_of(completion);
        if let Some(piece) = self.pieces.iter_mut().find(|piece| piece.end == count) {
            piece.has_moved = true;
        }
        if count.wrapping_sub(self.furthest) as i32 > 0 {
            self.furthest = count;
        }
        while let Some(&Piece { place, fetch, has_moved: true, .. }) = self.pieces.front() {
            self.pieces.pop_front();
            self.used -= place.length.next_multiple_of(ALIGNMENT);
            let Some((index, done)) = fetch else { continue };
            sends.reads_allowed += 1;
            let data = path.requests[index].data();
            let mut to = path.admission.buffers_mut().bytes_mut(data.part(done, place.length));
            P::Fabric::copy_from_window(qp, place.offset, &mut to);
            drop(to);
            if done + place.length == data.length {
                path.fetched(index);
            }
        }
        let overtaken = |piece: &&Piece| self.furthest.wrapping_sub(piece.end) as i32 > 0;
        let oldest = self.pieces.front().filter(overtaken);
        sends.complete(oldest.map_or(self.furthest, |piece| piece.end.wrapping_sub(1)));
        self.fetching.is_some() || self.sending.is_some()
    }

    /// Only once its queue pair is destroyed.
    pub fn give_back<P: Platform>(self, path: &mut Path<P>) {
        for Piece { place, fetch, .. } in self.pieces {
            let is_last = |&(index, done): &(RequestIndex, u32)| {
                done + place.length == path.requests[index].data().length
            };
            fetch.filter(is_last).inspect(|&(index, _)| path.abandon(index));
        }
        self.fetching.into_iter().chain(self.sending).for_each(|(index, _)| path.abandon(index));
    }
}

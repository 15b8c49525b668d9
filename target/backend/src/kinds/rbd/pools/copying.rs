//! Copies to and from a pool's images, and keeps their holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ceph::{Extents, Image};
use controller::io::Extent;

use super::images::{self, Purpose};
use super::place::Place;
use crate::kinds::file::images::{self as files, PAGE_BYTES};
use crate::kinds::rbd::name::name_in;

/// Pieces are copied side by side, since each waits for the cluster.
const LANES: usize = 8;
const PIECE_BYTES: u64 = 1 << 20;
/// A shorter run of zeroes is not worth a request of its own.
const HOLE_BYTES: usize = 64 << 10;
/// A search for data widens from the first to the second, and ends there so that it can be cancelled.
const NEAR_BYTES: u64 = 4 << 20;
const FAR_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy)]
enum End<'a> {
    File(&'a File),
    Image(&'a Image),
}

/// The first place at or after `offset` that may not be a hole.
pub fn next_data(image: &Path, offset: u64) -> io::Result<Option<u64>> {
    let search = |image: &Image| {
        let (extents, size) = (Extents::of(image), image.size()?);
        // Releases of librbd have missed a parent's data when they went by object maps.
        let find = if extents.is_clone()? { Extents::all } else { Extents::own_objects };
        let (mut start, mut bytes) = (offset, NEAR_BYTES);
        while start < size && bytes <= FAR_BYTES {
            let end = size.min(start + bytes);
            if let Some(first) = find(extents, start..end)?.iter().map(|own| own.start).min() {
                return Ok(Some(start.max(first / PAGE_BYTES as u64 * PAGE_BYTES as u64)));
            }
            (start, bytes) = (end, bytes * 4);
        }
        Ok((start < size).then_some(start))
    };
    Place::enter(image, |place| images::with(place, Purpose::Read, search))
}

/// The room of its own objects, each counted as full. It fails if there is no object map to tell.
pub fn allocated(image: &Path) -> io::Result<u64> {
    let count = |image: &Image| {
        let extents = Extents::of(image);
        if !extents.is_mapped()? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(extents.own_objects(0..image.size()?)?.iter().map(|own| own.end - own.start).sum())
    };
    Place::enter(image, |place| images::with(place, Purpose::Read, count))
}

/// As [`files::copy`], where either may be an image.
pub fn copy(from: &Path, to: &Path, extents: &[Extent]) -> io::Result<u64> {
    let split = |extent: &Extent| {
        let end = extent.end();
        let starts = (extent.offset..end).step_by(PIECE_BYTES as usize);
        starts.map(move |start| start..end.min(start + PIECE_BYTES))
    };
    let pieces: Vec<_> = extents.iter().flat_map(split).collect();
    with_end(from, false, |from| with_end(to, true, |to| copy_pieces(from, to, &pieces)))
}

fn with_end(path: &Path, writes: bool, work: impl Fn(End) -> io::Result<u64>) -> io::Result<u64> {
    if name_in(path).is_some() {
        let purpose = if writes { Purpose::Fill } else { Purpose::Read };
        return Place::enter(path, |place| {
            images::with(place, purpose, |own| work(End::Image(own)))
        });
    }
    let (file, direct) = files::open(path, writes).map_err(of_file)?;
    let written = work(End::File(&file))?;
    // Only this open file is sure to hear that one of its writes was lost.
    if writes && !direct {
        file.sync_data().map_err(of_file)?;
    }
    Ok(written)
}

/// Without its errno, so that it is not given a cure for Ceph.
fn of_file(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

fn copy_pieces(from: End, to: End, pieces: &[Range<u64>]) -> io::Result<u64> {
    let lane = |first: usize| {
        let mut buffer = vec![0; PIECE_BYTES as usize + PAGE_BYTES];
        let skip = buffer.as_ptr().align_offset(PAGE_BYTES);
        let copy = |piece: &Range<u64>| {
            let part = &mut buffer[skip..][..(piece.end - piece.start) as usize];
            from.read(piece.start, part).and_then(|()| to.write_sparsely(piece.start, part))
        };
        pieces.iter().skip(first).step_by(LANES).map(copy).sum::<io::Result<u64>>()
    };
    std::thread::scope(|scope| {
        let start = |first| {
            let thread = std::thread::Builder::new().name("ceph copy".into());
            thread.spawn_scoped(scope, move || lane(first)).map_err(of_file)
        };
        let others: Vec<_> = (1..LANES.min(pieces.len())).map(start).collect();
        let others = others.into_iter().map(|own| own?.join().expect("a panic ends the process"));
        std::iter::once(lane(0)).chain(others).sum()
    })
}

impl End<'_> {
    fn read(self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::File(file) => file.read_exact_at(buffer, offset).map_err(of_file),
            Self::Image(image) => image.read(offset, buffer),
        }
    }

    fn write_sparsely(self, offset: u64, bytes: &[u8]) -> io::Result<u64> {
        match self {
            Self::File(file) => files::write_sparsely(file, bytes, offset).map_err(of_file),
            Self::Image(image) => write_sparsely(image, offset, bytes),
        }
    }
}

fn write_sparsely(image: &Image, mut offset: u64, mut bytes: &[u8]) -> io::Result<u64> {
    static ZEROES: [u8; HOLE_BYTES] = [0; HOLE_BYTES];
    let (is_zero, mut written) = (|part: &[u8]| *part == ZEROES[..part.len()], 0);
    while let Some(zero) = bytes.chunks(HOLE_BYTES).next().map(is_zero) {
        let alike = bytes.chunks(HOLE_BYTES).take_while(|part| is_zero(part) == zero);
        let (run, rest) = bytes.split_at(alike.map(<[u8]>::len).sum());
        if zero {
            // Zeroing a hole can make its object.
            let mut present = vec![0; run.len()];
            image.read(offset, &mut present)?;
            if present != run {
                image.write_zeroes(offset, run.len() as u64)?;
            }
        } else {
            image.write(offset, run)?;
            written += run.len() as u64;
        }
        (bytes, offset) = (rest, offset + run.len() as u64);
    }
    Ok(written)
}

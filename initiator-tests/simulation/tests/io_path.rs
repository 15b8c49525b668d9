//! The I/O path allocates nothing and copies no payload.

use controller::VolumeId;
use engine::*;
use nvme::{Sgl, SglKind};
use simulation::rig::{Rig, geometry, keyed};
use wire::commands::{FLUSH, READ, WRITE, command, fua};

/// A disk that is done at once, and remembers the buffer that it was given.
struct Instant {
    done: Vec<Done>,
    payload: Span,
}

impl Ring for Instant {
    type Socket = ();

    fn push(&mut self, request: u32, _: u32, op: Op) {
        let mut result = 0;
        if let Op::Read { to: span, .. } | Op::Write { from: span, .. } = op {
            (self.payload, result) = (span, span.length as i32);
        }
        self.done.push(Done { source: Source::Disk(request), result, extra: 0 });
    }

    fn reap(&mut self, into: &mut Vec<Done>) {
        into.extend(self.done.drain(..self.done.len().min(into.capacity())));
    }

    fn now_ns(&mut self) -> u64 {
        0
    }

    fn attach(&mut self, _: u32, _: &Backing) {}
    fn detach(&mut self, _: u32) {}
    fn watch(&mut self, _: u32, _: i32) {}
    fn unwatch(&mut self, _: u32) {}
    fn open_socket(&mut self, _: u32, (): (), _: &Memory) {}
    fn receive(&mut self, _: u32, _: Place, _: bool) {}
    fn send(&mut self, _: u32, _: &[Place]) {}
    fn shut_down(&mut self, _: u32, _: &[u8]) {}
    fn close_socket(&mut self, _: u32) {}
    fn enter(&mut self, _: Option<u64>) {}
}

fn small_write() -> nvme::Command {
    nvme::Command { sgl: Sgl::unkeyed(SglKind::IN_CAPSULE, 0, 4096), ..keyed(WRITE, 0, 1) }
}

#[test]
fn the_disk_and_the_nic_use_the_same_bytes() {
    let backing = Backing::new(VolumeId(1), Medium::File { direct: true });
    let mut rig = Rig::<_, true>::new(backing, geometry(1 << 30), 1, |_, _, _| Instant {
        done: Vec::new(),
        payload: Span::default(),
    });
    for (command, in_capsule) in [
        (keyed(READ, 0, 1), 0),
        (keyed(READ, 0, 256), 0),
        (keyed(WRITE, 0, 256), 0),
        (small_write(), 4096),
    ] {
        let landed = rig.send(rig.queues[0], &command, in_capsule);
        while rig.answers(|_| {}) == 0 {
            rig.reactor.turn();
        }
        let at_nic = if in_capsule > 0 { landed } else { rig.device.borrow().payload };
        assert_eq!(rig.reactor.ring().payload, at_nic);
        assert_eq!((at_nic.length, at_nic.offset % 4096), (command.blocks() << 12, 0));
    }
}

#[test]
fn commands_allocate_nothing_even_when_they_must_wait() {
    let path = format!("{}/io_path.img", env!("CARGO_TARGET_TMPDIR"));
    let spec = storage::Spec {
        path: path.into(),
        size: Some(1 << 20),
        block_size: None,
        cache: <_>::default(),
        read_only: false,
        shared: false,
    };
    let opened = storage::open(
        &spec,
        &storage::survey(&spec).unwrap(),
        VolumeId(1),
        2,
        std::time::Instant::now(),
    )
    .unwrap();
    let mut rig = Rig::<_, true>::new(opened.backing, opened.geometry, 1, |pool, index, handle| {
        Uring::new(pool, index, handle).unwrap()
    });
    let flush =
        nvme::Command { sgl: Sgl::keyed(SglKind::KEYED, 0, 0, 0), ..command(FLUSH, 1, &[]) };
    let mix = [
        (keyed(READ, 0, 1), 0),
        (keyed(READ, 0, 256), 0),
        (fua(keyed(WRITE, 0, 32)), 0),
        (small_write(), 4096),
        (flush, 0),
    ];
    // Twenty-four reads of 1 MiB are more than one host's share of the pool.
    let counted = allocation_counter::measure(|| {
        for (command, in_capsule) in mix.iter().cycle().take(120) {
            rig.send(rig.queues[0], command, *in_capsule);
        }
        let mut done = 0;
        while done < 120 {
            rig.reactor.turn();
            rig.reactor.ring().enter(None);
            done += rig.answers(|_| {});
        }
    });
    assert_eq!(counted.count_total, 0);
}

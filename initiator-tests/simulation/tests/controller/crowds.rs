//! Many connections at once, and hosts that take more than their turn.

use controller::*;
use nvme::Status;
use wire::auth;
use wire::commands::*;

use crate::bench::{Bench, connect_as};

fn with_pending_limit(max_pending_queues: u32) -> Bench {
    let mut bench = Bench::idle();
    bench.topology.limits =
        Limits { max_pending_queues, max_controllers: 4000, ..Limits::default() };
    bench.change(|subsystem| subsystem.cntlids = 1..=4000);
    bench
}

fn disconnected(bench: &mut Bench) -> Vec<QueueId> {
    bench.turn();
    let queue = |action| if let Action::Disconnect { queue } = action { Some(queue) } else { None };
    bench.actions.drain(..).filter_map(queue).collect()
}

#[test]
fn a_newcomer_displaces_the_oldest_silent_queue_of_the_address_that_has_most() {
    let mut bench = with_pending_limit(6);
    bench.host(2);
    let silent = [1, 2, 3, 2, 3, 2].map(|address| bench.admit(address).unwrap());
    assert_eq!(disconnected(&mut bench), []);
    let real = bench.admit(4).unwrap();
    assert_eq!(disconnected(&mut bench), [silent[1]]);
    for address in [2, 3].repeat(500) {
        bench.admit(address).unwrap();
    }
    let displaced = disconnected(&mut bench);
    assert!(displaced.len() == 1000 && !displaced.contains(&silent[0]));
    assert_eq!(bench.send(real, Hello::admin(4).connect()).status, Status::SUCCESS);
}

#[test]
fn one_address_may_open_every_queue_before_its_first_connect() {
    let mut bench = with_pending_limit(4000 * 17);
    let queues: Vec<_> = (0..4000 * 17).map(|_| bench.admit(1).unwrap()).collect();
    for (controller, queues) in (0..).zip(queues.chunks(17)) {
        let (host, hello) = (controller / 2, Hello { kato_ms: 5000, ..Hello::admin(1) });
        let cntlid = bench.send(queues[0], connect_as(host, &hello)).result as u16;
        bench.run(queues[0], configure(ENABLE));
        for (qid, &queue) in (1..).zip(&queues[1..]) {
            let answer = bench.send(queue, connect_as(host, &hello.io(cntlid, qid)));
            assert_eq!(answer.status, Status::SUCCESS);
        }
    }
    assert_eq!(disconnected(&mut bench), []);
    bench.wait(Time::from_secs(5));
    assert_eq!((disconnected(&mut bench).len(), bench.target.next_deadline()), (4000 * 17, None));
}

#[test]
fn controller_ids_are_taken_in_turn_around_those_in_use() {
    let mut bench = Bench::idle();
    bench.change(|subsystem| subsystem.cntlids = 3..=12);
    let (mut rng, mut open, mut last) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    for _ in 0..1000 {
        if !open.is_empty() && rng.u8(..5) < 2 {
            let (queue, _) = open.swap_remove(rng.usize(..open.len()));
            bench.target.queue_closed(queue, HOST_CLOSED, bench.now);
            continue;
        }
        let mut in_turn = (last + 1..=12).chain(3..=12).filter(|&cntlid| cntlid >= 3);
        let free = in_turn.find(|&cntlid| open.iter().all(|&(_, own)| own != cntlid));
        let queue = bench.admit(1).unwrap();
        let answer = bench.send(queue, Hello::admin(1).connect());
        assert_eq!((answer.status == Status::SUCCESS).then_some(answer.result), free);
        open.extend(free.map(|cntlid| (queue, cntlid)));
        last = free.unwrap_or(last);
    }
}

#[test]
fn a_keep_alive_waits_for_none_of_a_crowd_that_authenticates() {
    let mut bench = Bench::idle();
    let host = |number| Host {
        dhchap_key: Some(auth::KEY.parse().unwrap()),
        ..Host::new(wire::host_nqn(number).parse().unwrap())
    };
    bench.change(|subsystem| subsystem.hosts = Some((1..=50).map(host).collect()));
    let (admin, _) = bench.host(1);
    let crowd: Vec<_> = (2..=50).map(|number| (number, bench.admit(number).unwrap())).collect();
    for &(number, queue) in &crowd {
        bench.send(queue, Hello::admin(number).connect());
    }
    let (target, now, (negotiate, data)) = (&mut bench.target, bench.now, auth::negotiate());
    for &(_, queue) in &crowd {
        target.command(Tag { queue, slot: 0 }, &negotiate, data.len() as u32, &data, now);
    }
    for &(_, queue) in &crowd {
        target.command(Tag { queue: admin, slot: 0 }, &command(KEEP_ALIVE, 0, &[]), 0, &[], now);
        target.tick(now);
        let answered = std::iter::from_fn(|| target.next_action()).filter_map(|own| match own {
            Action::Complete { tag, .. } => Some(tag.queue),
            _ => None,
        });
        assert_eq!(answered.collect::<Vec<_>>(), [admin, queue]);
    }
}

#[test]
fn a_flood_of_smart_reads_makes_two_queries() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    for nsid in [1, u32::MAX] {
        let reads = [(); 100].map(|()| bench.submit(admin, log(2, nsid, 0, 512), 512, &[]));
        for answers in [1, 99] {
            let (ticket, _) = bench.health_query().unwrap();
            assert_eq!(bench.health_query(), None);
            bench.target.health(ticket, &Health::default());
            assert_eq!(reads.iter().filter_map(|&tag| bench.answer(tag)).count(), answers);
        }
        assert_eq!(bench.health_query(), None);
    }
}

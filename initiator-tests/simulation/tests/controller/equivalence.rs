//! Under random changes, hosts see the same whether namespaces are attached eagerly or on demand,
//! and their events match what differs in the pages that they read.

use std::collections::BTreeMap;

use controller::*;
use fastrand::Rng;
use nvme::Nsid;
use wire::commands::*;

use crate::bench::{Bench, GEOMETRY, namespace, number};
use crate::stores::groups;
use crate::{ANA_CHANGED, NAMESPACE_CHANGED};

const HOSTS: u8 = 3;
const NAMESPACES: u32 = 6;
const THRESHOLD: usize = 3;
/// Enabled, with only the NVM command set.
const ENABLE_NVM: u32 = ENABLE & !0x70;

struct Side {
    bench: Bench,
    queues: Vec<(QueueId, QueueId)>,
    /// What reactors know.
    attached: BTreeMap<(ControllerId, u32), Attachment>,
}

/// All that one host can learn.
#[derive(Debug, PartialEq)]
struct Picture {
    changed: Vec<u64>,
    events: Vec<u64>,
    /// Each active namespace's size, attributes and descriptors.
    shapes: BTreeMap<u64, Vec<u8>>,
    /// Each active namespace's ANA group and state.
    routes: BTreeMap<u64, (u64, u8)>,
}

impl Side {
    fn new(above: usize) -> Self {
        let mut bench = Bench::on_demand(above, 4);
        let queues = (1..=HOSTS).map(|host| bench.host(host)).collect();
        Self { bench, queues, attached: BTreeMap::new() }
    }

    /// The same seed makes the same change on either side.
    fn disturb(&mut self, rng: &mut Rng) {
        let (bench, host) = (&mut self.bench, rng.usize(..self.queues.len()));
        let (admin, io) = self.queues[host];
        match rng.u8(..8) {
            0 => bench.target.set_stalled(StoreId(rng.u64(1..=NAMESPACES.into())), rng.bool()),
            1 => drop(bench.run(admin, set_feature(0x06, 0, rng.u32(..2)))),
            2 => drop(bench.run(admin, configure([ENABLE, ENABLE_NVM][rng.usize(..2)]))),
            3 => reserve(bench, io, host as u64 + 1, rng),
            _ => {
                (0..rng.u8(1..4)).for_each(|_| edit(&mut bench.topology, rng));
                // A namespace that is lost from the start stays active too.
                for own in &bench.topology.subsystems[0].namespaces {
                    bench.target.set_last_geometry(own.uuid, GEOMETRY);
                }
                bench.change(|_| {});
            }
        }
    }

    fn take_attaches(&mut self) {
        for (controller, nsid, attachment) in self.bench.attaches() {
            match attachment {
                Some(attachment) => self.attached.insert((controller, nsid), attachment),
                None => self.attached.remove(&(controller, nsid)),
            };
        }
        self.bench.actions.clear();
    }

    fn picture(&mut self, host: usize) -> Picture {
        let (bench, (admin, _)) = (&mut self.bench, self.queues[host]);
        let list = |page: Vec<u8>| page.chunks(4).map(number).take_while(|&id| id != 0).collect();
        let mut retaining = log(0x04, 0, 0, 4096);
        retaining.cdw10 |= 1 << 15;
        let (changed, events) = (list(bench.page(admin, retaining)), bench.events(admin));
        let active: Vec<u64> = list(bench.page(admin, identify(2, 0)));
        let shapes = active.into_iter().map(|nsid| {
            let [id, descriptors] = [0, 3].map(|cns| bench.page(admin, identify(cns, nsid as u32)));
            (nsid, [&id[..8], &id[31..32], &id[99..100], &descriptors[..64]].concat())
        });
        let shapes = shapes.collect();
        let routes = groups(bench, admin).into_iter().flat_map(|(group, state, nsids)| {
            nsids.into_iter().map(move |nsid| (nsid, (group, state)))
        });
        Picture { changed, events, shapes, routes: routes.collect() }
    }
}

fn reserve(bench: &mut Bench, io: QueueId, key: u64, rng: &mut Rng) {
    bench.send(io, reservation(REGISTER, 0, &[0, key]));
    let (rtype, victim) = (rng.u32(1..=6) << 8, rng.u64(1..=HOSTS.into()));
    let command = match rng.u32(..4) {
        3 => reservation(RELEASE, 1, &[key]),
        action => reservation(ACQUIRE, rtype | action, &[key, victim]),
    };
    bench.start(io, command);
    if let Some((ticket, _)) = bench.barrier() {
        bench.target.barrier_reached(ticket, true);
    }
}

fn edit(topology: &mut Topology, rng: &mut Rng) {
    let Subsystem { namespaces, hosts, .. } = &mut topology.subsystems[0];
    let fresh = namespace(rng.u32(1..=NAMESPACES));
    let Some(index) = namespaces.iter().position(|own| own.id == fresh.id) else {
        return namespaces.push(fresh);
    };
    let own = &mut namespaces[index];
    let zoned = (rng.u8(..3) == 0).then(Zoned::default);
    let geometry = Geometry { blocks: rng.u64(1..3), write_cache: rng.bool(), zoned, ..GEOMETRY };
    let store = fresh.volume.map(|store| Store { geometry, ..store });
    let states = [AnaState::Optimized, AnaState::NonOptimized, AnaState::Inaccessible];
    match rng.u8(..13) {
        0 => own.read_only ^= true,
        1 => own.shared ^= true,
        2 => own.ana_group = rng.u32(1..3),
        3 => own.volume = None,
        4 => own.volume = store,
        5 => (own.uuid, own.volume) = ([rng.u8(100..); 16], store),
        6 => drop(topology.ports[0].ana.insert(rng.u32(1..3), states[rng.usize(..3)])),
        7 | 8 => *hosts = (rng.u8(..4) > 0).then(|| (1..=HOSTS).map(|n| host(n, rng)).collect()),
        _ => drop(namespaces.remove(index)),
    }
}

fn host(number: u8, rng: &mut Rng) -> Host {
    let is_masked = rng.bool();
    let mut some =
        |most| (0..rng.u8(..most)).filter_map(|_| Nsid::new(rng.u32(1..=NAMESPACES))).collect();
    let (namespaces, read_only) = (is_masked.then(|| some(8)), some(3));
    Host { namespaces, read_only, ..Host::new(wire::host_nqn(number).parse().unwrap()) }
}

fn check_events(old: &Picture, new: &Picture, context: &str) {
    let nsids = || 1..=u64::from(NAMESPACES);
    let reshaped: Vec<_> = nsids().filter(|id| old.shapes.get(id) != new.shapes.get(id)).collect();
    assert_eq!(new.changed, reshaped, "{context}");
    assert_eq!(new.events.contains(&NAMESPACE_CHANGED), !reshaped.is_empty(), "{context}");
    assert!(new.shapes.keys().eq(new.routes.keys()), "{context}");
    let mut routes = nsids().filter_map(|id| old.routes.get(&id).zip(new.routes.get(&id)));
    assert_eq!(new.events.contains(&ANA_CHANGED), routes.any(|(old, new)| old != new), "{context}");
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let [mut eager, mut lazy] = [usize::MAX, THRESHOLD].map(Side::new);
    let mut pictures: Vec<_> = (0..HOSTS.into()).map(|host| eager.picture(host)).collect();
    let pairs = || {
        (1..=HOSTS).flat_map(|id| (1..=NAMESPACES).map(move |nsid| (ControllerId(id.into()), nsid)))
    };
    let mut asked = Vec::new();
    for step in 0..100 {
        let (context, change) = (format!("seed {seed}, step {step}"), rng.u64(..));
        asked.extend(pairs().nth(rng.usize(..40)).inspect(|&(controller, nsid)| {
            lazy.bench.target.attach(controller, nsid);
        }));
        eager.take_attaches();
        asked.retain(|pair| eager.attached.contains_key(pair));
        for side in [&mut eager, &mut lazy] {
            side.disturb(&mut Rng::with_seed(change));
            side.take_attaches();
        }
        for (host, old) in pictures.iter_mut().enumerate() {
            let new = eager.picture(host);
            assert_eq!(new, lazy.picture(host), "{context}");
            check_events(old, &new, &context);
            *old = new;
        }
        let is_small = lazy.bench.topology.subsystems[0].namespaces.len() <= THRESHOLD;
        for pair in pairs() {
            if is_small || asked.contains(&pair) || lazy.attached.contains_key(&pair) {
                assert_eq!(lazy.attached.get(&pair), eager.attached.get(&pair), "{context}");
            }
        }
        // Asking anew finds nothing stale.
        let kept = std::mem::take(&mut eager.attached);
        pairs().for_each(|(controller, nsid)| eager.bench.target.attach(controller, nsid));
        eager.take_attaches();
        assert_eq!(kept, eager.attached, "{context}");
    }
}

#[test]
fn hosts_see_the_same_however_namespaces_are_attached() {
    (0..100).for_each(run);
}

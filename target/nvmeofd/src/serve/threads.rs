//! Starts the reactors' threads.

use std::io;
use std::sync::{Arc, mpsc};

use config::{Diagnostic, Listener};
use engine::{Control, Event, Linux, Mailbox, Reactor, ReactorHandle, Uring};
use memory::Pool;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use slog::{Logger, debug, warn};

use super::reactors::{PoolHandle, Reactors};
use crate::doctor::{Home, Machine};
use crate::failure::{Result, system};
use crate::sizing::Size;

type Events = Arc<Mailbox<Event<Linux>>>;
/// A reactor's pool, and whether its ring could lock it.
type Prepared = mpsc::Receiver<Result<(PoolHandle, bool)>>;

pub fn spawn(
    sizes: &[Size],
    listeners: &[Listener],
    events: &Events,
    log: &Logger,
) -> Result<Reactors> {
    let (machine, mut handles, mut starting) = (Machine::this(), Vec::new(), Vec::new());
    let mut homes = homes(&machine, sizes, listeners)?.into_iter();
    for (index, &size) in sizes.iter().enumerate() {
        let handle = ReactorHandle::new().map_err(system("make a mailbox"))?;
        let (numa_node, cpus) = match (size.cpu, (index > 0).then(|| homes.next()).flatten()) {
            (Some(cpu), _) => (machine.cpu_node(cpu), vec![cpu]),
            (None, Some(Home { node, cpus })) => (Some(node), cpus),
            (None, None) => (None, Vec::new()),
        };
        let prepared = spawn_one(index, size, (numa_node, cpus), handle.clone(), events.clone());
        starting.push(prepared.map_err(system("start a reactor"))?);
        handles.push(handle);
    }
    let mut pools = Vec::new();
    for (index, prepared) in starting.into_iter().enumerate() {
        let (pool, locked) =
            prepared.recv().map_err(io::Error::other).map_err(system("start a reactor"))??;
        if index == 1 && !locked {
            warn!(
                log,
                "the buffers cannot be locked, which costs speed; `nvmeofd doctor` gives the cure"
            );
        }
        debug!(log, "reactor started"; "index" => index, "bytes" => pool.memory.bytes(),
            "huge_pages" => pool.memory.on_reserved_huge_pages());
        pools.push(pool);
    }
    let mut seed = [0; 32];
    getrandom(&mut seed, GetRandomFlags::empty())
        .map_err(|errno| system("get random bytes")(errno.into()))?;
    Ok(Reactors::new(Control::new(seed, handles, events.clone()), pools))
}

/// For the reactors of I/O queues, unless the file gives them processors.
fn homes(machine: &Machine, sizes: &[Size], listeners: &[Listener]) -> Result<Vec<Home>> {
    let allowed = sched_getaffinity(None).map_err(|errno| system("list the CPUs")(errno.into()))?;
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.ip()).collect();
    let allows = |cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu);
    Ok(machine.homes(&addresses, sizes.len() - 1, allows))
}

fn spawn_one(
    index: usize,
    size: Size,
    (numa_node, cpus): (Option<u32>, Vec<usize>),
    handle: ReactorHandle<Linux>,
    events: Events,
) -> io::Result<Prepared> {
    let (tell, told) = mpsc::channel();
    let name = if index == 0 { "admin-queues".into() } else { format!("reactor-{index}") };
    std::thread::Builder::new().name(name).spawn(move || {
        match prepare(index, size, &cpus, &handle) {
            Ok((pool, ring)) => {
                let (memory, small_buffers) = (pool.memory().clone(), pool.small_buffers());
                let shared = PoolHandle { memory, small_buffers, numa_node };
                let _ = tell.send(Ok((shared, ring.has_fixed_buffers())));
                Reactor::new(index, ring, pool, handle, events).run();
            }
            Err(failure) => drop(tell.send(Err(failure))),
        }
    })?;
    Ok(told)
}

/// On the reactor's own thread, so that its memory is on its NUMA node.
fn prepare(
    index: usize,
    size: Size,
    cpus: &[usize],
    handle: &ReactorHandle<Linux>,
) -> Result<(Pool, Uring)> {
    if let Some(cpu) = cpus.first() {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set).map_err(|_| {
            let cause = format!("CPU {cpu} is absent, or not allowed to this process");
            Diagnostic::new(cause, "correct engine.cpus")
        })?;
    }
    let pool = Pool::new(size.pool_bytes).map_err(system("map the buffers"))?;
    let ring = Uring::new(pool.memory(), index, handle).map_err(system("set up io_uring"))?;
    Ok((pool, ring))
}

//! Starts the reactors' threads.

use std::io;
use std::sync::{Arc, mpsc};

use config::Diagnostic;
use engine::{Control, Event, Linux, Mailbox, Reactor, ReactorHandle, Uring};
use memory::Pool;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_setaffinity};
use slog::{Logger, debug, warn};

use super::reactors::{PoolHandle, Reactors};
use crate::doctor::Machine;
use crate::failure::{Result, system};
use crate::sizing::Size;

type Events = Arc<Mailbox<Event<Linux>>>;
/// A reactor's pool, and whether its ring could lock it.
type Prepared = mpsc::Receiver<Result<(PoolHandle, bool)>>;

pub fn spawn(sizes: &[Size], events: &Events, log: &Logger) -> Result<Reactors> {
    let (machine, mut handles, mut starting) = (Machine::this(), Vec::new(), Vec::new());
    for (index, &size) in sizes.iter().enumerate() {
        let handle = ReactorHandle::new().map_err(system("make a mailbox"))?;
        let numa_node = size.cpu.and_then(|cpu| machine.cpu_node(cpu));
        let prepared = spawn_one(index, size, numa_node, handle.clone(), events.clone());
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

fn spawn_one(
    index: usize,
    size: Size,
    numa_node: Option<u32>,
    handle: ReactorHandle<Linux>,
    events: Events,
) -> io::Result<Prepared> {
    let (tell, told) = mpsc::channel();
    let name = if index == 0 { "admin-queues".into() } else { format!("reactor-{index}") };
    std::thread::Builder::new().name(name).spawn(move || match prepare(index, size, &handle) {
        Ok((pool, ring)) => {
            let (memory, small_buffers) = (pool.memory().clone(), pool.small_buffers());
            let shared = PoolHandle { memory, small_buffers, numa_node };
            let _ = tell.send(Ok((shared, ring.has_fixed_buffers())));
            Reactor::new(index, ring, pool, handle, events).run();
        }
        Err(failure) => drop(tell.send(Err(failure))),
    })?;
    Ok(told)
}

/// On the reactor's own thread, so that its memory is on its NUMA node.
fn prepare(index: usize, size: Size, handle: &ReactorHandle<Linux>) -> Result<(Pool, Uring)> {
    if let Some(cpu) = size.cpu {
        let mut set = CpuSet::new();
        set.set(cpu);
        sched_setaffinity(None, &set).map_err(|_| {
            let cause = format!("CPU {cpu} is absent, or not allowed to this process");
            Diagnostic::new(cause, "correct engine.cpus")
        })?;
    }
    let pool = Pool::new(size.pool_bytes).map_err(system("map the buffers"))?;
    let ring = Uring::new(pool.memory(), index, handle).map_err(system("set up io_uring"))?;
    Ok((pool, ring))
}

//! Starts the reactor threads.

use std::io;
use std::sync::{Arc, mpsc};

use engine::{Event, Mailbox, Memory, Pool, Reactor, ReactorHandle, Uring};
use rustix::thread::{CpuSet, sched_setaffinity};
use slog::{debug, warn};

use super::*;
use crate::sizing::Size;

/// What the control plane needs of a reactor's pool, to register it with a device.
pub struct PoolHandle {
    pub memory: Memory,
    pub small_buffers: u32,
    pub numa_node: Option<u32>,
}

pub fn spawn(
    sizes: &[Size],
    events: &Arc<Mailbox<Event<Linux>>>,
    log: &Logger,
) -> Result<(Control<Linux>, Vec<PoolHandle>)> {
    let (mut handles, mut starting) = (Vec::new(), Vec::new());
    for (index, &size) in sizes.iter().enumerate() {
        let handle = ReactorHandle::new().map_err(system("make a mailbox"))?;
        let (own, events, (tell, told)) = (handle.clone(), events.clone(), mpsc::channel());
        let name = if index == 0 { "admin-queues".into() } else { format!("reactor-{index}") };
        let thread = std::thread::Builder::new().name(name).spawn(move || {
            match prepare(index, size, &own) {
                Ok((pool, ring)) => {
                    let _ = tell.send(Ok((
                        pool.memory().clone(),
                        pool.small_buffers(),
                        ring.has_fixed_buffers(),
                    )));
                    Reactor::new(index, ring, pool, own, events).run();
                }
                Err(failure) => drop(tell.send(Err(failure))),
            }
        });
        thread.map_err(system("start a reactor"))?;
        handles.push(handle);
        starting.push(told);
    }
    let (machine, mut pools) = (crate::doctor::Machine::this(), Vec::new());
    for (index, (told, size)) in starting.into_iter().zip(sizes).enumerate() {
        let (memory, small_buffers, fixed) =
            told.recv().map_err(|error| system("start a reactor")(io::Error::other(error)))??;
        if index == 1 && !fixed {
            warn!(
                log,
                "the buffers cannot be locked, which costs speed; `nvmeofd doctor` gives the cure"
            );
        }
        debug!(log, "reactor started"; "index" => index, "bytes" => memory.bytes(), "huge_pages" => memory.on_reserved_huge_pages());
        pools.push(PoolHandle {
            memory,
            small_buffers,
            numa_node: size.cpu.and_then(|cpu| machine.cpu_node(cpu)),
        });
    }
    let mut seed = [0; 32];
    rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())
        .map_err(|e| system("get random bytes")(e.into()))?;
    Ok((Control::new(seed, handles, events.clone()), pools))
}

/// On the reactor's own thread, so that its memory is on its NUMA node.
fn prepare(index: usize, size: Size, handle: &ReactorHandle<Linux>) -> Result<(Pool, Uring)> {
    if let Some(cpu) = size.cpu {
        let mut set = CpuSet::new();
        set.set(cpu);
        sched_setaffinity(None, &set).map_err(|_| {
            config::Diagnostic::new(
                format!("CPU {cpu} is absent, or not allowed to this process"),
                "correct engine.cpus",
            )
        })?;
    }
    let pool = Pool::new(size.pool_bytes).map_err(system("map the buffers"))?;
    let ring = Uring::new(pool.memory(), index, handle).map_err(system("set up io_uring"))?;
    Ok((pool, ring))
}

//! Drives a member as the program does.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use group::{Member, Order};

use super::cluster::RECORDS_OSD;
use super::machine::Machine;
use super::oracle::check_roster;
use super::process::{Process, Processes, State};
use super::stores;
use super::world::World;

pub fn start(world: &Rc<World>, all: &Processes, machine: &Rc<Machine>, before: Option<usize>) {
    let predecessors: BTreeSet<_> = before.iter().map(usize::to_string).collect();
    let member = |address| Member::new(machine.name.clone(), address, predecessors);
    drive(&connect(world, all, machine, member));
}

fn connect(
    world: &Rc<World>,
    all: &Processes,
    machine: &Rc<Machine>,
    member: impl FnOnce(String) -> Member,
) -> Rc<Process> {
    let (client, mut state) = (world.cluster.borrow_mut().connect(), State::default());
    trace!("{:.3?} {} is client {client}", world.now(), machine.name);
    state.configure(machine.configuration.get());
    let (member, state) = (member(client.to_string()).into(), state.into());
    let (world, machine) = (world.clone(), machine.clone());
    let process =
        Rc::new(Process { world, machine, all: all.clone(), client, member, state, drive });
    all.borrow_mut().push(process.clone());
    process
}

fn drive(process: &Rc<Process>) {
    let (world, now) = (&process.world, process.time());
    let is_idle = |state: &State| state.is_dead || state.is_connecting;
    if process.machine.spells.frozen.is_on(world) || is_idle(&process.state.borrow()) {
        return;
    }
    while let Some(order) = process.member.borrow_mut().next(now, || process.wishes()) {
        process.state.borrow_mut().orders += 1;
        world.executor.spawn(carry_out(process.clone(), order));
    }
    let member = process.member.borrow();
    let is_expelled = world.cluster.borrow().clients[process.client].is_expelled;
    if member.has_left() {
        world.count("a target leaves");
        return process.kill();
    }
    if member.is_ousted() || is_expelled {
        return begin_anew(process);
    }
    process.check_lease();
    stores::follow_member(process);
    let mut state = process.state.borrow_mut();
    if let Some(changes) = member.changes_to_apply().or(state.records.is_none().then_some(0))
        && !std::mem::replace(&mut state.is_reading_records, true)
    {
        world.executor.spawn(read_records(process.clone(), changes));
    }
    let deadline = member.deadline(now);
    if state.alarm.is_none_or(|alarm| deadline < alarm) {
        state.alarm = Some(deadline);
        world.executor.spawn(ring(process.clone(), deadline));
    }
}

async fn ring(process: Rc<Process>, alarm: Duration) {
    process.machine.sleep_until(&process.world, alarm).await;
    process.wake().await;
    if process.state.borrow().alarm == Some(alarm) {
        process.change(|state| state.alarm = None);
    }
}

async fn carry_out(process: Rc<Process>, order: Order) {
    let outcome = process.visit(|board| order.carry_out(board)).await;
    trace!("{:.3?} {} {outcome:?}", process.world.now(), process.client);
    let before = process.member.borrow().roster().generation;
    process.member.borrow_mut().take_in(process.time(), outcome);
    if process.member.borrow().roster().generation != before {
        check_roster(process.member.borrow().roster());
    }
    if process.member.borrow().failure().is_some() {
        process.world.count("an order fails");
    }
    drive(&process);
}

async fn read_records(process: Rc<Process>, changes: u64) {
    let world = &process.world;
    process.machine.travel(world).await;
    let is_admitted = world.cluster.borrow_mut().admits(process.client, RECORDS_OSD);
    let records = world.cluster.borrow().records.clone();
    world.pause(5..200).await;
    stores::come_back(&process).await;
    if is_admitted {
        process.state.borrow_mut().learn(records);
        process.member.borrow_mut().set_applied(changes);
    }
    process.change(|state| state.is_reading_records = false);
}

fn begin_anew(old: &Rc<Process>) {
    old.world.count("a target is ousted, and begins anew");
    old.kill();
    let successor = |address| old.member.borrow().successor(address);
    let (new, old_client) = (connect(&old.world, &old.all, &old.machine, successor), old.client);
    let mut state = new.state.borrow_mut();
    (state.is_connecting, state.is_leaving) = (true, old.state.borrow().is_leaving);
    let new = new.clone();
    old.world.executor.spawn(async move {
        while new.visit(|board| board.fence(&old_client.to_string())).await.is_err() {
            new.world.pause(100..500).await;
        }
        new.change(|state| state.is_connecting = false);
    });
}

//! Gives the engine's control its turns, and hands each of its outputs to the part that it is for.

use std::os::fd::AsRawFd;
use std::rc::Rc;

use controller::EventKind;
use engine::Output;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;

use super::journal::Journal;
use super::rdma::Rdma;
use super::reactors::Reactors;
use super::store_work::StoreWork;
use super::world::Catalog;

pub struct Outputs {
    reactors: Rc<Reactors>,
    rdma: Rc<Rdma>,
    catalog: Rc<Catalog>,
    journal: Rc<Journal>,
    work: Rc<StoreWork>,
}

impl Outputs {
    pub fn new(
        reactors: &Rc<Reactors>,
        rdma: &Rc<Rdma>,
        catalog: &Rc<Catalog>,
        journal: &Rc<Journal>,
        work: StoreWork,
    ) -> Self {
        Self {
            reactors: reactors.clone(),
            rdma: rdma.clone(),
            catalog: catalog.clone(),
            journal: journal.clone(),
            work: Rc::new(work),
        }
    }

    pub async fn run(self, events: AsyncFd<impl AsRawFd>) {
        loop {
            self.reactors.turn();
            while let Some(output) = self.reactors.next_output() {
                self.carry_out(output);
            }
            while let Some(chore) = self.reactors.next_chore() {
                self.rdma.connections().carry_out(chore);
            }
            while let Some(inspection) = self.reactors.next_inspection() {
                spawn_local(self.work.clone().inspect(inspection));
            }
            self.reactors.next_turn(&events).await;
        }
    }

    fn carry_out(&self, output: Output) {
        match output {
            Output::Accept(queue) => self.rdma.connections().accept(queue),
            Output::HangUp(queue) => self.rdma.connections().hang_up(queue),
            Output::Gone(queue) => self.rdma.connections().forget(queue),
            Output::Report(mut event) => {
                // To the engine, a stop looks like the removal of every subsystem.
                if self.catalog.is_stopping() && event.kind == EventKind::Disconnected {
                    event.reason = "the target is stopping".into();
                }
                self.journal.write(event)
            }
            Output::Counted(number, snapshot) => self.reactors.counted(number, snapshot),
            Output::Settled(number, in_time) => self.reactors.settled(number, in_time),
            Output::Task(task) => drop(spawn_local(self.work.clone().run(task))),
            Output::Retired(store) => self.work.retired(store),
        }
    }
}

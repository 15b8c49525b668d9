//! Controller properties: enable, reset and shutdown.

use nvme::fabrics::{Cap, Cc, Csts, Property, PropertyCommand};
use nvme::{Qid, Status};
use zerocopy::transmute;

use crate::admin::{Features, VERSION};
use crate::limits::MAX_IO_QUEUE_ENTRIES;
use crate::target::{Awaited, Reply, Request};
use crate::*;

/// How long a host should wait for ready, in units of 500 ms. It is in fact immediate.
const READY_TIMEOUT: u8 = 15;

impl Target {
    pub(crate) fn property_get(&self, id: ControllerId, request: Request) -> Result<Reply, Status> {
        request.expect_length(0)?;
        let command: PropertyCommand = transmute!(*request.command);
        let controller = &self.controllers[&id];
        let cap = Cap::new()
            .with_mqes_0based(MAX_IO_QUEUE_ENTRIES - 1)
            .with_cqr(true)
            .with_to(READY_TIMEOUT)
            .with_css_nvm(true)
            .with_css_io_command_sets(!controller.is_discovery());
        match (Property(command.ofst.get()), command.attrib) {
            (Property::CAP, 1) => Ok(Reply::Result(cap.into())),
            (Property::VS, 0) => Ok(Reply::dword(VERSION)),
            (Property::CC, 0) => Ok(Reply::dword(controller.cc)),
            (Property::CSTS, 0) => Ok(Reply::dword(controller.csts)),
            (Property::CRTO, 0) => Ok(Reply::dword(READY_TIMEOUT)),
            // `nvme show-regs` probes for properties, and gives up at Do Not Retry.
            _ => Err(Status::INVALID_FIELD.retryable()),
        }
    }

    pub(crate) fn property_set(&mut self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        r.expect_length(0)?;
        let command: PropertyCommand = transmute!(*r.command);
        if (Property(command.ofst.get()), command.attrib) != (Property::CC, 0) {
            return Err(Status::INVALID_FIELD);
        }
        let cc = Cc::from(command.value.get() as u32);
        let controller = self.controller(id);
        let old = std::mem::replace(&mut controller.cc, cc);
        if cc.en() && !old.en() {
            let usable =
                cc.mps() == 0 && cc.ams() == 0 && matches!(cc.css(), Cc::CSS_NVM | Cc::CSS_ALL);
            controller.csts = Csts::new().with_rdy(usable).with_cfs(!usable);
            self.refresh(id, None);
        } else if old.en() && !cc.en() {
            self.reset(id);
        } else if cc.css() != old.css() {
            self.refresh(id, None);
        }
        if cc.shn() != 0 && old.shn() == 0 {
            self.shut_down(id);
        }
        Ok(Reply::DONE)
    }

    fn reset(&mut self, id: ControllerId) {
        self.drop_io_queues(id);
        let controller = self.controller(id);
        controller.csts = Csts::new();
        controller.features = Features::default();
        for (tag, _) in std::mem::take(&mut controller.notices).requests {
            self.reply(tag, Err(Status::ABORTED_SQ_DELETION));
        }
    }

    fn shut_down(&mut self, id: ControllerId) {
        self.drop_io_queues(id);
        // A host that toggles the bits must not pile up flushes.
        let flushing = self.awaited.values().any(|a| matches!(a, Awaited::Shutdown(c) if *c == id));
        let controller = self.controller(id);
        controller.csts.set_shst(Csts::SHUTDOWN_OCCURRING);
        controller.flush_again = flushing;
        let writable = controller.active().filter(|(_, shape)| !shape.read_only);
        let volumes = writable.filter_map(|(nsid, _)| controller.volume(nsid)).collect();
        if !flushing {
            let ticket = self.ticket(Awaited::Shutdown(id));
            self.actions.push_back(Action::Flush { ticket, volumes });
        }
    }

    pub fn flushed(&mut self, ticket: Ticket, success: bool) {
        if let Some(Awaited::Shutdown(id)) = self.awaited.remove(&ticket)
            && let Some(controller) = self.controllers.get_mut(&id)
            && controller.csts.shst() == Csts::SHUTDOWN_OCCURRING
        {
            controller.csts.set_cfs(controller.csts.cfs() || !success);
            if controller.flush_again {
                return self.shut_down(id);
            }
            // A host waits for this even if it sees a fatal error.
            controller.csts.set_shst(Csts::SHUTDOWN_COMPLETE);
        }
    }

    fn drop_io_queues(&mut self, id: ControllerId) {
        for (qid, queue) in self.controllers[&id].queues.clone() {
            if qid != Qid::ADMIN {
                self.disconnect(queue);
            }
        }
    }
}

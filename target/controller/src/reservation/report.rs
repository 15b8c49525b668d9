//! Reservation Report.

use nvme::reservation::{RegisteredController, Report};
use nvme::{Nsid, Status};
use zerocopy::IntoBytes;

use crate::Target;
use crate::admin::window;
use crate::state::Controller;
use crate::target::{Reply, Request};

impl Target {
    pub(super) fn report(
        &self,
        controller: &Controller,
        nsid: Nsid,
        r: &Request,
    ) -> Result<Reply, Status> {
        r.expect_length((r.command.cdw10.get() as usize + 1) * 4)?;
        let extended = r.command.cdw11.get() & 1 != 0;
        if !extended {
            return Err(Status::HOST_ID_INCONSISTENT_FORMAT);
        }
        let served = &self.subsystems[&controller.subsystem];
        let state = &served.arbiters[&nsid].state;
        let head = Report {
            generation: state.generation.into(),
            rtype: state.reservation.map(|(_, rtype)| rtype).unwrap_or_default(),
            regctl: (state.registrants.len() as u16).into(),
            ptpls: state.ptpl.into(),
            ..Report::default()
        };
        let mut page = head.as_bytes().to_vec();
        for &(hostid, key) in &state.registrants {
            let own =
                served.controllers.iter().find(|(_, id)| self.controllers[id].host_id == hostid);
            let entry = RegisteredController {
                cntlid: own.map_or(u16::MAX, |(cntlid, _)| cntlid.get()).into(),
                rcsts: state.holds(&hostid).into(),
                rkey: key.into(),
                hostid,
                ..RegisteredController::default()
            };
            page.extend(entry.as_bytes());
        }
        Ok(Reply::Data(window(&page, 0, r.length as usize)))
    }
}

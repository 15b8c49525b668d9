//! An enabled controller with one I/O queue. Dropping it cuts both connections, with no shutdown.

use std::io;

use nvme::fabrics::{Cc, ConnectData, Fctype, Property, PropertyCommand};
use nvme::identify::{self, Cns};
use nvme::{Command, Qid, admin};
use zerocopy::transmute;

use super::link::Carriage;
use super::queue::Queue;
use crate::selftest::plan::Plan;

pub struct Controller {
    pub io: Queue,
    /// The most data that a write's capsule holds.
    pub in_capsule_bytes: u32,
    _admin: Queue,
}

impl Controller {
    pub fn connect(plan: &Plan) -> io::Result<Self> {
        let (mut admin, cntlid) = Queue::connect(plan, Qid::ADMIN, ConnectData::DYNAMIC)?;
        let cc = Cc::new().with_en(true).with_iosqes(6).with_iocqes(4);
        let enable = PropertyCommand {
            opcode: Command::FABRICS,
            fctype: Fctype::PROPERTY_SET,
            ofst: Property::CC.0.into(),
            value: u64::from(cc.into_bits()).into(),
            ..PropertyCommand::default()
        };
        admin.run_without_data("Property Set", transmute!(enable))?;
        let command = Command {
            opcode: admin::Opcode::IDENTIFY.0,
            cdw10: u32::from(Cns::CONTROLLER.0).into(),
            ..Command::default()
        };
        let buffer = Queue::buffer(0, identify::BYTES as u32);
        admin.run("Identify", command, buffer, Carriage::ToHost)?;
        let identity: identify::Controller = admin.memory.read(buffer.offset);
        if identity.subnqn != plan.subsystem().to_field() {
            return Err(io::Error::other("Identify's data did not arrive intact"));
        }
        let capsule_bytes = identity.ioccsz.get().saturating_mul(16);
        let in_capsule_bytes = capsule_bytes.saturating_sub(size_of::<Command>() as u32);
        Ok(Self { io: Queue::connect(plan, Qid(1), cntlid)?.0, in_capsule_bytes, _admin: admin })
    }
}

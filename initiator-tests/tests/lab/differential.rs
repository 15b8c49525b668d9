//! The same commands to nvmeofd and to the kernel's nvmet. docs/commands.md justifies each
//! difference that is listed here.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::drive;
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, nvmet, pattern, sh};

use crate::Suite;

const DIFFERENCES: &[&str] = &[
    "read past the end: 0x80, nvmet 0x6",
    "write past the end: 0x80, nvmet 0x6",
    "zeroes past the end: 0x80, nvmet 0x6",
    "deallocate past the end: 0x80, nvmet 0x6",
    "identify namespace 0: 0xb, nvmet 0x0",
    "unknown log page: 0x109, nvmet 0x2",
    "short host identifier: 0x2, nvmet 0xf",
    "keep alive: 0x0, nvmet 0x1a",
];

pub fn add(suite: &mut Suite) {
    suite.guest(status_and_data_match_nvmet_but_for_the_documented_differences);
}

/// Each command's name, status code, and the data that both must agree on.
fn exercise(endpoint: Endpoint) -> Vec<(String, u16, Vec<u8>)> {
    let (mut host, mut seen, data) = (Host::new(endpoint, 1), Vec::new(), pattern(1, 1 << 20));
    let (end, (trim, ranges), (far_trim, far)) =
        (32_768, deallocate(1, &[(32, 16)]), deallocate(1, &[(40_000, 16)]));
    let io = [
        ("write 1 MiB", blocks(WRITE, 1, 0, 256), Data::Out(&data)),
        ("write in capsule", fua(blocks(WRITE, 1, 7, 1)), Data::InCapsule(&data[..4096])),
        ("write last", blocks(WRITE, 1, end - 1, 1), Data::Out(&data[..4096])),
        ("write zeroes", blocks(WRITE_ZEROES, 1, 3, 2), Data::None),
        ("deallocate", trim, Data::Out(&ranges)),
        ("flush", command(FLUSH, 1, &[]), Data::None),
        ("read 1 MiB", blocks(READ, 1, 0, 256), Data::In(1 << 20)),
        ("read last", blocks(READ, 1, end - 1, 1), Data::In(4096)),
        ("read past the end", blocks(READ, 1, end, 1), Data::In(4096)),
        ("write past the end", blocks(WRITE, 1, end - 1, 2), Data::Out(&data[..8192])),
        ("zeroes past the end", blocks(WRITE_ZEROES, 1, end, 1), Data::None),
        ("deallocate past the end", far_trim, Data::Out(&far)),
        ("read with a short SGL", blocks(READ, 1, 0, 2), Data::In(4096)),
        ("read with a long SGL", blocks(READ, 1, 0, 1), Data::In(8192)),
        ("read of namespace 0", blocks(READ, 0, 0, 1), Data::In(4096)),
        ("read of an absent namespace", blocks(READ, 2, 0, 1), Data::In(4096)),
        ("flush of all namespaces", command(FLUSH, u32::MAX, &[]), Data::None),
        ("unknown I/O opcode", command(0x84, 1, &[]), Data::None),
        ("property on an I/O queue", get_property(8, false), Data::None),
    ];
    for (name, command, data) in io {
        let answer = host.io.run(command, data);
        seen.push((
            name.into(),
            answer.code(),
            if answer.code() == 0 { answer.data } else { Vec::new() },
        ));
    }
    let admin = [
        ("namespace size", identify(0, 1), 4096, 0..16),
        ("block format", identify(0, 1), 4096, 128..132),
        ("inactive namespace", identify(0, 2), 4096, 0..4096),
        ("identify namespace 0", identify(0, 0), 4096, 0..0),
        ("namespace list", identify(2, 0), 4096, 0..4096),
        ("namespace list after the last", identify(2, 1), 4096, 0..4096),
        ("descriptors of an absent namespace", identify(3, 2), 4096, 0..0),
        ("subsystem NQN", identify(1, 0), 4096, 768..1024),
        ("entry sizes", identify(1, 0), 4096, 512..514),
        ("unknown identify form", identify(0x77, 0), 4096, 0..0),
        ("identify with a short SGL", identify(1, 0), 512, 0..0),
        ("error log", log(1, 0, 0, 64), 64, 0..0),
        ("smart log", log(2, u32::MAX, 0, 512), 512, 0..1),
        ("firmware log", log(3, 0, 0, 512), 512, 0..0),
        ("changed namespaces", log(4, 0, 0, 4096), 4096, 0..4096),
        ("ANA groups", log(0x0c, 0, 0, 4096), 4096, 8..24),
        ("unknown log page", log(0x77, 0, 0, 64), 64, 0..0),
        ("host identifier", command(0x0a, 0, &[0x81, 1]), 16, 0..16),
        ("short host identifier", get_feature(0x81, 0), 8, 0..0),
        ("write cache", get_feature(6, 0), 0, 0..0),
        ("unknown feature", get_feature(0x77, 0), 0, 0..0),
        ("set the host identifier", set_feature(0x81, 0, 1), 0, 0..0),
        ("65,536 queues", set_feature(7, 0, u32::MAX), 0, 0..0),
        ("keep alive", command(KEEP_ALIVE, 0, &[]), 0, 0..0),
        ("abort of nothing", command(0x08, 0, &[5]), 0, 0..0),
        ("unknown admin opcode", command(0xc4, 0, &[]), 0, 0..0),
        ("controller status", get_property(0x1c, false), 0, 0..0),
        ("unknown property", get_property(0x40, false), 0, 0..0),
        ("unknown Fabrics command", command(0x7f, 0x7c, &[]), 0, 0..0),
    ];
    for (name, command, bytes, part) in admin {
        let answer = host.admin.run(command, if bytes > 0 { Data::In(bytes) } else { Data::None });
        let data = (answer.code() == 0)
            .then(|| [&answer.data[part], &answer.result().to_le_bytes()[..4]].concat());
        seen.push((name.into(), answer.code(), data.unwrap_or_default()));
    }
    seen
}

fn status_and_data_match_nvmet_but_for_the_documented_differences() {
    let (device, peer) = (drive("plain4096").0, Endpoint::new(Transport::Rdma));
    let kernel = nvmet::serve(peer, &device);
    let theirs = exercise(peer);
    drop(kernel);
    sh!("blkdiscard -f {device}");
    let target = Target::serving(Transport::Rdma, &subsystem(&[&format!("path: {device}")]));
    let differing =
        exercise(target.endpoint).into_iter().zip(theirs).filter(|(ours, theirs)| ours != theirs);
    let found: Vec<_> = differing
        .map(|(ours, theirs)| format!("{}: {:#x}, nvmet {:#x}", ours.0, ours.1, theirs.1))
        .collect();
    assert_eq!(found, DIFFERENCES);
}

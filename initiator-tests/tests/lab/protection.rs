//! Passthrough of a drive that is formatted with protection information.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, attribute, drive, verify};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, pattern, sh};
use nvme::Command;

use crate::Suite;

// In dword 12.
const CHECK_APPLICATION_TAG: u32 = 1 << 27;
const CHECK_GUARD: u32 = 1 << 28;
const CHECK_REFERENCE_TAG: u32 = 1 << 26;
const GUARD_ERROR: u16 = 0x282;

#[derive(Clone, Copy)]
struct Format {
    block_bytes: usize,
    extended: bool,
    kind: u8,
}

pub fn add(suite: &mut Suite) {
    let format = |block_bytes, extended, kind| Format { block_bytes, extended, kind };
    suite.cases(
        &[
            ("separate_4096_type1", format(4096, false, 1)),
            ("extended_512_type1", format(512, true, 1)),
            ("separate_512_type2", format(512, false, 2)),
            ("extended_4096_type3", format(4096, true, 3)),
        ],
        tuples_are_carried_or_made_and_always_checked,
    );
    suite.both(the_kernels_host_verifies_its_data);
    suite.guest(other_metadata_is_refused_with_the_cure);
    suite.cases(
        &[("plain", (4, 0, 0)), ("protected", (5, 1, 1))],
        a_read_after_a_format_returns_no_stale_bytes,
    );
    suite.cases(
        &[("block", false), ("passthrough", true)],
        an_idle_drive_fails_when_it_is_formatted,
    );
}

/// QEMU's formats have 0, 8, 16 and 64 bytes of metadata, with blocks of 512 and then of 4096.
fn reformat(lbaf: u8, extended: bool, kind: u8) -> String {
    let disk = drive("protected").0;
    // `nvme format` reports a failure after it has formatted a drive that is in use.
    let dword10 = lbaf | u8::from(extended) << 4 | kind << 5;
    sh!("nvme admin-passthru --opcode=0x80 --namespace-id=1 --cdw10={dword10} {disk}");
    let size = if lbaf < 4 { "512" } else { "4096" };
    until("the kernel knows", || attribute(&disk, "queue/logical_block_size") == size);
    subsystem(&[&format!("path: {disk}, passthrough: true")])
}

/// CRC-16/T10-DIF.
fn guard(block: &[u8]) -> u16 {
    let bit = |crc: u16, _| crc << 1 ^ if crc & 0x8000 != 0 { 0x8bb7 } else { 0 };
    block.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ u16::from(byte) << 8, bit))
}

impl Format {
    fn serve(self) -> (Target, Endpoint) {
        let yaml = reformat(if self.block_bytes == 512 { 1 } else { 5 }, self.extended, self.kind);
        let (mut target, tcp) = (Target::new(Transport::Rdma), Endpoint::new(Transport::Tcp));
        let listen = format!("listen: [{{{}}}, {{{}}}]\n", target.endpoint.keys(), tcp.keys());
        target.configure(&(listen + &yaml));
        target.start();
        (target, tcp)
    }

    fn extend(self, data: &[u8], slba: u32, application_tag: u16) -> Vec<u8> {
        let one = |(block, lba): (&[u8], u32)| {
            let (guard, tag) = (guard(block).to_be_bytes(), application_tag.to_be_bytes());
            [block, &guard, &tag, &lba.to_be_bytes()].concat()
        };
        data.chunks(self.block_bytes).zip(slba..).flat_map(one).collect()
    }

    /// As a host sends it that carries tuples.
    fn command(self, opcode: u8, slba: u32, bytes: usize, application_tag: u16) -> Command {
        let mut command = blocks(opcode, 1, slba.into(), (bytes / self.block_bytes) as u32);
        let reference = if self.kind == 3 { 0 } else { CHECK_REFERENCE_TAG };
        command.cdw12 |= CHECK_GUARD | CHECK_APPLICATION_TAG | reference;
        (command.cdw14, command.cdw15) =
            (slba.into(), (0xffff_0000 | u32::from(application_tag)).into());
        command
    }
}

fn tuples_are_carried_or_made_and_always_checked(format: Format) {
    let (mut target, tcp) = format.serve();
    let [mut carrier, mut plain] = [(target.endpoint, 1), (tcp, 2)].map(|(endpoint, host)| Host {
        block_size: format.block_bytes,
        ..Host::new(endpoint, host)
    });
    // FLBAS, DPS, and the metadata of the first format.
    let shown = |host: &mut Host| {
        let page = host.admin.fetch(identify(0, 1), 4096);
        [page[26], page[29], page[128]]
    };
    assert_eq!([shown(&mut carrier), shown(&mut plain)], [[0x10, format.kind, 8], [0; 3]]);

    for bytes in [format.block_bytes, 1 << 20] {
        let (data, command) =
            (pattern(bytes as u64, bytes), |opcode, tag| format.command(opcode, 9, bytes, tag));
        let whole = format.extend(&data, 9, 0x1234);
        assert_eq!(carrier.io.run(command(WRITE, 0x1234), Data::Out(&whole)).code(), 0);
        assert!(carrier.io.fetch(command(READ, 0x1234), whole.len()) == whole);
        assert_eq!(carrier.io.run(command(READ, 7), Data::In(whole.len())).code(), 0x283);
        assert_eq!(carrier.io.run(command(COMPARE, 0x1234), Data::Out(&whole)).code(), 0);
        assert!(plain.read(1, 9, bytes) == data);

        let mut damaged = whole.clone();
        damaged[whole.len() - 9] ^= 1;
        for command in
            [command(WRITE, 0x1234), blocks(WRITE, 1, 9, (bytes / format.block_bytes) as u32)]
        {
            let command = Command { cdw14: 9.into(), ..command };
            assert_eq!(carrier.io.run(command, Data::Out(&damaged)).code(), GUARD_ERROR);
        }
        assert_eq!(carrier.io.run(command(COMPARE, 0x1234), Data::Out(&damaged)).code(), 0x285);
        assert!(plain.read(1, 9, bytes) == data);
    }

    // What one host has had inserted, zeroed and copied, the other can check.
    let (bytes, data) = (format.block_bytes, pattern(3, format.block_bytes));
    assert_eq!(plain.write(1, 2, &data), 0);
    assert_eq!(plain.io.with_data(copy(1, 3, &[(2, 1)])).code(), 0);
    assert_eq!(plain.io.code(blocks(WRITE_ZEROES, 1, 9, 1)), 0);
    for (slba, data) in [(2, &data), (3, &data), (9, &vec![0; bytes])] {
        let found = carrier.io.fetch(format.command(READ, slba, bytes, 0), bytes + 8);
        assert!(found == format.extend(data, slba, 0), "block {slba}");
    }
    let short = carrier.io.run(format.command(READ, 2, bytes, 0), Data::In(bytes + 4));
    assert_eq!(short.code(), 0x00f);

    // The drive comes to hold a block whose guard is wrong.
    let mut rotten = format.extend(&data, 2, 0);
    rotten[0] ^= 1;
    let (block, tuple) = rotten.split_at(if format.extended { bytes + 8 } else { bytes });
    std::fs::write(target.path("block"), block).unwrap();
    std::fs::write(target.path("tuple"), tuple).unwrap();
    let apart = if format.extended { "" } else { "--metadata=tuple --metadata-len=8" };
    target.run(&format!(
        "nvme io-passthru {} --opcode=1 --namespace-id=1 --cdw10=2 --write --input-file=block --data-len={} {apart}",
        drive("protected").1,
        block.len()
    ));
    assert_eq!(plain.try_read(1, 2, bytes).code(), GUARD_ERROR);
    assert_eq!(plain.io.code(blocks(VERIFY, 1, 2, 1)), GUARD_ERROR);
    assert_eq!(plain.io.with_data(copy(1, 3, &[(2, 1)])).code(), GUARD_ERROR);
    assert_eq!(carrier.io.run(blocks(READ, 1, 2, 1), Data::In(bytes + 8)).code(), GUARD_ERROR);
    assert_eq!(target.namespace(1)["state"], "ok");
    target.stop();
}

fn the_kernels_host_verifies_its_data(transport: Transport) {
    let mut target = Target::serving(transport, &reformat(5, transport == Transport::Tcp, 1));
    let kernel = Connection::new(target.endpoint);
    verify(&kernel.disk(1), "--size=8M --bsrange=4k-256k --iodepth=8");
    sh!("blkdiscard -z -l 1M {0}; cmp -n 1M {0} /dev/zero", kernel.disk(1));
    assert_eq!(target.namespace(1)["counters"]["errors"], 0);
    drop(kernel);
    target.stop();
}

fn other_metadata_is_refused_with_the_cure() {
    let target = Target::new(Transport::Tcp);
    for (lbaf, kind, cause) in [(5, 0, "no protection information"), (7, 1, "has 64 bytes")] {
        target.configure(&reformat(lbaf, false, kind));
        let (status, output) = target.attempt("nvmeofd check nvmeofd.yaml");
        assert_eq!(status, 2, "{output}");
        assert_has(&output, cause);
        assert_has(&output, "serve its block device");
    }
}

fn await_failure(target: &Target) {
    until("the namespace has failed", || target.log().contains("was given another format"));
    assert_eq!(target.namespace(1)["state"], "failed");
}

/// The drive then moves an eighth of what is asked for.
fn a_read_after_a_format_returns_no_stale_bytes((before, after, kind): (u8, u8, u8)) {
    let mut target = Target::serving(Transport::Tcp, &reformat(before, false, kind));
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &pattern(3, 4096)), 0);
    reformat(after, false, kind);
    assert_eq!(host.io.run(blocks(READ, 1, 0, 1), Data::In(4096)).code(), 0x302);
    await_failure(&target);
    target.stop();
}

fn an_idle_drive_fails_when_it_is_formatted(passthrough: bool) {
    let yaml = reformat(4, false, 0).replace("true", &passthrough.to_string());
    let mut target = Target::serving(Transport::Tcp, &yaml);
    reformat(0, false, 0);
    await_failure(&target);
    target.stop();
}

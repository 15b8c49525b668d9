"""The loads on which targets are compared."""

from dataclasses import dataclass, replace

KIB = 1024
SPAN_BYTES = 1 << 30
BLOCK_BYTES = 4096
ROUND_TRIP_NS = 10_000


@dataclass(frozen=True)
class Workload:
    # `null` has no disk, `holes` is an empty sparse file, and `data` a full one.
    store: str = "null"
    bytes: int = 4 * KIB
    write_percent: int = 0
    hosts: int = 1
    queues: int = 1
    # For each queue over RDMA, and for all of them together over TCP.
    depth: int = 32
    round_trip_ns: int = 0
    reactors: int = 1
    in_mean: bool = True


READ = Workload()
WRITE = Workload(write_percent=100)
FAR_READ = replace(READ, depth=127, round_trip_ns=ROUND_TRIP_NS)
FAR_WRITE = replace(WRITE, depth=127, round_trip_ns=ROUND_TRIP_NS)
FURTHER = {
    "null-mixed-4k-qd32": Workload(write_percent=30, in_mean=False),
    "data-read-4k-qd32": Workload("data", in_mean=False),
    "data-mixed-4k-qd32": Workload("data", write_percent=30, in_mean=False),
}
# Each runs a second time with two reactors, under its name with this ending.
TWO_REACTORS = "-2-reactors"
SCALED = {f"{store}-read-4k-8x32": Workload(store, queues=8, in_mean=False) for store in ("null", "holes")}

RDMA = {
    "null-read-4k-qd32": READ,
    "null-write-4k-qd32": WRITE,
    "null-write-64k-qd32": replace(WRITE, bytes=64 * KIB),
    "null-read-4k-256-queues": replace(READ, hosts=32, queues=8, depth=4),
    "holes-read-4k-qd32": Workload("holes"),
    "holes-read-16k-qd127": Workload("holes", bytes=16 * KIB, depth=127),
    "rtt-null-read-4k-qd1": replace(FAR_READ, depth=1),
    "rtt-null-read-4k-qd127": FAR_READ,
    "rtt-null-write-4k-qd127": FAR_WRITE,
    "rtt-null-write-16k-8x127": replace(FAR_WRITE, bytes=16 * KIB, queues=8),
    "rtt-null-write-256k-8x16": replace(FAR_WRITE, bytes=256 * KIB, queues=8, depth=16),
    "rtt-null-read-4k-64x127": replace(FAR_READ, hosts=8, queues=8),
    **FURTHER,
    **SCALED,
    **{name + TWO_REACTORS: replace(workload, reactors=2) for name, workload in SCALED.items()},
}
TCP = {
    "null-read-4k-qd1": replace(READ, depth=1),
    "null-read-4k-qd32": READ,
    "null-write-4k-qd32": WRITE,
    "null-read-4k-16x8": replace(READ, queues=16, depth=8),
    "null-write-16k-qd64": replace(WRITE, bytes=16 * KIB, depth=64),
    "null-read-128k-qd8": replace(READ, bytes=128 * KIB, depth=8),
    "null-write-128k-qd8": replace(WRITE, bytes=128 * KIB, depth=8),
    "holes-read-4k-qd32": Workload("holes"),
    **FURTHER,
}
BY_TRANSPORT = {"rdma": RDMA, "tcp": TCP}

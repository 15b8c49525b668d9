"""Thousands of NVMe/TCP hosts on one thread. Each connects in the order that Linux does."""

import select
import socket
import struct
from collections.abc import Generator, Iterable
from contextlib import suppress

NQN = "nqn.2026-12.org.example:scale"
FABRICS, WRITE, READ, IDENTIFY, SET_FEATURES, KEEP_ALIVE = 0x7F, 0x01, 0x02, 0x06, 0x09, 0x18
IC_REQUEST, COMMAND, RESPONSE, DATA = 0, 4, 5, 7
IN_CAPSULE, BY_TRANSPORT = 0x01, 0x5A
BLOCK_BYTES = 4096
# The target keeps a timer for each controller, but none ends during a run.
KEEP_ALIVE_MS = 3_600_000
PATIENCE_SECONDS = 120

# Yields each socket that it waits to read.
Steps = Generator[socket.socket, None, bytes]


class Refused(Exception):
    pass


def capsule(opcode: int, nsid: int, dwords: list[int], data: bytes = b"", reads: int = 0, cid: int = 0) -> bytes:
    """`dwords` start at dword 10."""
    sgl = struct.pack("<8xI3xB", len(data) or reads, IN_CAPSULE if data else BY_TRANSPORT)
    command = struct.pack("<BBHI16x16s6I", opcode, 0x40, cid, nsid, sgl, *(dwords + [0] * 6)[:6])
    return struct.pack("<4BI", COMMAND, 0, 72, 72 if data else 0, 72 + len(data)) + command + data


def exchange(queue: socket.socket, request: bytes) -> Steps:
    """Returns the first PDU of the answer that is not data."""
    queue.sendall(request)
    unread = b""
    while True:
        length = int.from_bytes(unread[4:8], "little")
        if len(unread) < max(8, length):
            yield queue
            if not (more := queue.recv(16384)):
                raise Refused("the target closed the connection")
            unread += more
        elif unread[0] == DATA:
            unread = unread[length:]
        elif unread[0] == RESPONSE and (status := int.from_bytes(unread[22:24], "little") >> 1):
            raise Refused(f"status {status:#x}")
        else:
            return unread


class Controller:
    def __init__(self, host: int, port: int) -> None:
        self.host, self.port = host, port
        self.queues: list[socket.socket] = []

    def connect(self, io_queues: int) -> Steps:
        """Every I/O queue is open before any sends Connect."""
        yield from self.open()
        cntlid = int.from_bytes((yield from self.send_connect(0, 0xFFFF))[8:10], "little")
        enable, count = capsule(FABRICS, 0, [0, 0x14, 0x0046_0061]), capsule(SET_FEATURES, 0, [7, max(io_queues - 1, 0) * 0x10001])
        for request in enable, capsule(IDENTIFY, 0, [1], reads=4096), count:
            yield from exchange(self.queues[0], request)
        for _ in range(io_queues):
            yield from self.open()
        for qid in range(1, io_queues + 1):
            yield from self.send_connect(qid, cntlid)
        return b""

    def open(self) -> Steps:
        queue = socket.socket()
        self.queues.append(queue)
        queue.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A reset leaves no port in TIME_WAIT for the next run.
        queue.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # Each host has a loopback address of its own, since one has too few ports for them all.
        queue.bind((f"127.1.{self.host // 250}.{self.host % 250 + 1}", 0))
        queue.connect(("127.0.0.1", self.port))
        return exchange(queue, struct.pack("<4BI120x", IC_REQUEST, 0, 128, 0, 128))

    def send_connect(self, qid: int, cntlid: int) -> Steps:
        names = NQN.encode(), f"nqn.2026-12.org.example:host{self.host}".encode()
        data = struct.pack("<16sH238x256s256s256x", (self.host + 1).to_bytes(16, "big"), cntlid, *names)
        dwords = [qid << 16, 127, 0] if qid else [0, 31, KEEP_ALIVE_MS]
        return exchange(self.queues[qid], capsule(FABRICS, 1, dwords, data))

    def keep_alive(self) -> Steps:
        return exchange(self.queues[0], capsule(KEEP_ALIVE, 0, []))

    def read(self, nsid: int) -> Steps:
        return exchange(self.queues[1], capsule(READ, nsid, [], reads=BLOCK_BYTES))

    def write(self, nsid: int, block: int) -> Steps:
        return exchange(self.queues[1], capsule(WRITE, nsid, [block], b"\1" * BLOCK_BYTES))

    def load(self, nsid: int, depth: int) -> None:
        """Sends reads on every I/O queue, and awaits none."""
        reads = b"".join(capsule(READ, nsid, [], reads=BLOCK_BYTES, cid=cid) for cid in range(depth))
        for queue in self.queues[1:]:
            with suppress(ConnectionError):
                queue.sendall(reads)

    def close(self) -> None:
        for queue in self.queues:
            queue.close()


def run_all(tasks: Iterable[Steps]) -> list[str]:
    """Runs them at once, and returns why each that failed did."""
    waiting: dict[int, Steps] = {}
    failures: list[str] = []

    def advance(task: Steps) -> None:
        try:
            descriptor = next(task).fileno()
        except StopIteration:
            return
        except (Refused, ConnectionError) as why:
            failures.append(str(why))
            return
        waiting[descriptor] = task
        poller.register(descriptor, select.EPOLLIN)

    with select.epoll() as poller:
        for task in tasks:
            advance(task)
        while waiting:
            if not (ready := poller.poll(PATIENCE_SECONDS)):
                raise SystemExit(f"{len(waiting)} commands got no answer")
            for descriptor, _ in ready:
                poller.unregister(descriptor)
                advance(waiting.pop(descriptor))
    return failures

"""Measures how long a host waits during a snapshot and a move; see docs/performance.md.

It needs root, to mount two XFS file systems on loop devices, and 6 GiB free in build/.
"""

import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from crowd import BLOCK_BYTES, NQN, Controller, run_all
from pooled import Pooled
from scale import BUILD, ROUNDS, rounded

GIB = 1 << 30
DATA_BYTES = GIB
# For each volume: its size, and the size of its extents.
LAYOUTS = {"1 GiB, full": (GIB, 1 << 20), "100 GiB, in 262,144 extents": (100 * GIB, BLOCK_BYTES)}


@contextmanager
def xfs(folder: Path) -> Iterator[Path]:
    image = folder.with_suffix(".xfs")
    folder.mkdir()
    subprocess.run(["mkfs.xfs", "-q", "-d", f"file,name={image},size=16g"], check=True)
    device = subprocess.check_output(["losetup", "--find", "--show", "--direct-io=on", image], text=True).strip()
    try:
        subprocess.run(["mount", device, folder], check=True)
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=False)
        subprocess.run(["losetup", "--detach", device], check=True)


def scatter(path: str, size: int, extent: int) -> None:
    data = os.urandom(extent)
    with open(path, "r+b", buffering=0) as image:
        for offset in range(0, size, size * extent // DATA_BYTES):
            os.pwrite(image.fileno(), data, offset)
        os.fsync(image.fileno())
        os.posix_fadvise(image.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def longest_wait(port: int, nsid: int, blocks: int, during: Callable[[], object]) -> tuple[float, float]:
    """Of a host that writes one block at a time, at random. Also returns how long `during` took."""
    context = multiprocessing.get_context("fork")
    longest, has_begun, has_ended = context.Value("d", 0.0), context.Event(), context.Event()

    def write() -> None:
        host = Controller(0, port)
        failures = run_all([host.connect(1)])
        while not failures and not has_ended.is_set():
            begun = time.monotonic()
            failures = run_all([host.write(nsid, random.randrange(blocks))])
            longest.value = max(longest.value, time.monotonic() - begun) * has_begun.is_set()
            has_begun.set()
        has_begun.set()
        raise SystemExit(failures[0] if failures else 0)

    host = context.Process(target=write, daemon=True)
    host.start()
    has_begun.wait()
    begun = time.monotonic()
    during()
    seconds = time.monotonic() - begun
    has_ended.set()
    host.join()
    if host.exitcode:
        raise SystemExit("a write failed")
    return longest.value, seconds


def measure(target: Pooled, size: int, extent: int) -> dict[str, tuple[float, float]]:
    def move() -> None:
        volume = target.call("POST", "volumes/one/move", pool="b")
        while volume["moving"]:
            time.sleep(0.05)
            volume = target.call("GET", "volumes/one")
        if volume["pool"] != "b":
            raise SystemExit(f"the move failed: {volume['move_error']}")

    volume = target.call("POST", "volumes", name="one", pool="a", bytes=size, subsystem=NQN)
    scatter(volume["path"], size, extent)
    target.call("POST", "volumes/one/grant", host="nqn.2026-12.org.example:host0")
    calls: dict[str, Callable[[], object]] = {
        "no call": lambda: time.sleep(3),
        "snapshot": lambda: target.call("POST", "snapshots", name="one", volumes=["one"]),
    }
    # Moving the other takes minutes, at a read and a write for each extent.
    if size == DATA_BYTES:
        calls["move"] = move
    figures = {name: longest_wait(target.port, volume["nsid"], size // BLOCK_BYTES, call) for name, call in calls.items()}
    target.call("DELETE", "snapshots/one")
    target.call("DELETE", "volumes/one?force=true")
    return figures


def main() -> None:
    print("| volume | during | longest wait (ms) | in the worst round | the call (s) |\n|---|---|--:|--:|--:|")
    for layout, (size, extent) in LAYOUTS.items():
        rounds = defaultdict(list)
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory(dir=BUILD) as name, xfs(Path(name, "a")) as a, xfs(Path(name, "b")) as b:
                target = Pooled(Path(name), {"a": a, "b": b})
                with target.serving():
                    for call, figures in measure(target, size, extent).items():
                        rounds[call].append(figures)
        for call, (waits, seconds) in ((call, zip(*own)) for call, own in rounds.items()):
            cells = 1000 * median(waits), 1000 * max(waits), median(seconds)
            print(f"| {layout} | {call} | {' | '.join(map(rounded, cells))} |", flush=True)


if __name__ == "__main__":
    main()

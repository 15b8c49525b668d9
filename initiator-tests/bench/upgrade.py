"""Measures how long a Linux host with default settings waits during an upgrade, and during a restart. Runs inside the guest."""

import json
import mmap
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import peers

UPGRADES = 5
STORE = [f"path: {peers.FOLDER}/disk.img, size: 64M"]


def longest_wait(disk: str, during: Callable[[], object]) -> float:
    has_ended, block = threading.Event(), mmap.mmap(-1, 4096)

    def write() -> float:
        descriptor, longest = os.open(disk, os.O_WRONLY | os.O_DIRECT), 0.0
        while not has_ended.wait(0.01):
            begun = time.monotonic()
            os.pwrite(descriptor, block, 0)
            longest = max(longest, time.monotonic() - begun)
        os.close(descriptor)
        return longest

    with ThreadPoolExecutor() as threads:
        longest = threads.submit(write)
        during()
        time.sleep(1)
        has_ended.set()
        return longest.result()


def command(words: str) -> int:
    """Returns the ID of the process that serves."""
    return int(json.loads(peers.on_target(f"cd {peers.FOLDER}; ./nvmeofd {words} --json --socket state"))["process_id"])


def measure(transport: str) -> None:
    def restart() -> None:
        peers.stop_nvmeofd(command("status"))
        peers.start_nvmeofd(transport, STORE)

    peers.start_nvmeofd(transport, STORE)
    controller = peers.connect("nvmeofd", transport)
    disk = peers.disk(controller, 1)
    waits = [longest_wait(disk, lambda: command("upgrade")) for _ in range(UPGRADES)]
    print(f"| {transport} | {median(waits):.2f} | {max(waits):.2f} | {longest_wait(disk, restart):.1f} |", flush=True)
    peers.disconnect(controller)
    peers.stop_nvmeofd(command("status"))


def main() -> None:
    peers.install()
    print("| longest wait (s) | upgrade | in the worst round | restart |\n|---|--:|--:|--:|")
    for transport in "rdma", "tcp":
        measure(transport)


if __name__ == "__main__":
    main()

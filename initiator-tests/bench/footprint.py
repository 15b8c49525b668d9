"""Measures what nvmeofd costs when it starts and when it is idle. Runs inside the guest."""

import subprocess
import time
from pathlib import Path
from statistics import median

import peers

CONTROLLERS = 30
IDLE_SECONDS = 20
STORE = [f"path: {peers.FOLDER}/disk.img, size: 1G"]


def status_kib(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0])


def cpu_seconds(pid: int) -> float:
    return sum(int(own.read_text().split()[0]) for own in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def start_seconds() -> float:
    begun = time.monotonic()
    with subprocess.Popen(["./nvmeofd", "serve", "--config", "bench.yaml"], cwd=peers.FOLDER, stderr=subprocess.PIPE) as target:
        assert target.stderr is not None
        next(line for line in target.stderr if b"ready" in line)
        seconds = time.monotonic() - begun
        target.terminate()
        target.stderr.read()
    return seconds


def main() -> None:
    peers.install()
    pid = peers.start_nvmeofd("rdma", STORE)
    controllers = [peers.connect("nvmeofd", "rdma") for _ in range(2)]
    time.sleep(12)
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    print(f"idle with two controllers: {(cpu_seconds(pid) - before) / IDLE_SECONDS:.2%} of a core")
    # The device's own queue memory is mapped from the kernel, and so is not anonymous.
    memory = status_kib(pid, "RssAnon")
    controllers += [peers.connect("nvmeofd", "rdma") for _ in range(CONTROLLERS)]
    queues = CONTROLLERS * int((controllers[0] / "queue_count").read_text())
    print(f"an idle queue, with its share of a controller: {(status_kib(pid, 'RssAnon') - memory) / queues:.1f} KiB")
    for controller in controllers:
        peers.disconnect(controller)
    peers.stop_nvmeofd(pid)

    print(f"start, with no huge pages reserved: {median(start_seconds() for _ in range(5)):.2f} s")
    Path("/proc/sys/vm/nr_hugepages").write_text("64")
    print(f"on huge pages, once some are reserved: {status_kib(peers.start_nvmeofd('rdma', STORE), 'HugetlbPages') >> 10} MiB")


if __name__ == "__main__":
    main()

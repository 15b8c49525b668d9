"""Starts a target, puts a workload on it, and ends it."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from targets import ADDRESS, CORES, NQN, Nvmeofd, Spdk, Trial
from workloads import SPAN_BYTES, Workload

PATIENCE_SECONDS = 60


class NoFigure(Exception):
    """A target or its host failed."""


@dataclass(frozen=True)
class Figures:
    iops: float
    p99_us: float
    # For each command, for want of a receive.
    retries: float = 0


@contextmanager
def started(command: list[str], folder: Path, variables: dict[str, str], ready: Callable[[], bool]) -> Iterator[None]:
    with open(folder / "log", "w") as log:
        target = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            if target.poll() is not None or time.monotonic() > deadline:
                raise NoFigure(f"{command[0]} gave no figure:\n{(folder / 'log').read_text()[-1500:]}")
            time.sleep(0.1)
        yield
    finally:
        target.kill()
        target.wait()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((ADDRESS, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((ADDRESS, port)) == 0


def make_store(path: Path) -> None:
    if path.name == "null" or path.exists():
        return
    with open(path, "wb") as file:
        while path.name == "data" and file.tell() < SPAN_BYTES:
            file.write(os.urandom(1 << 22))
        file.truncate(SPAN_BYTES)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class Bench:
    folder: Path
    seconds: int
    standin: Path
    profile: str
    # SPDK's host if there is one, or else the project's.
    tcp_host: Path
    # For the project's.
    host_sleeps: bool = False

    def run(self, target: Nvmeofd | Spdk, transport: str, workload: Workload) -> Figures:
        make_store(self.folder / workload.store)
        trial = Trial(transport, workload, self.folder, free_port())
        return self.over_rdma(target, trial) if transport == "rdma" else self.over_tcp(target, trial)

    def over_rdma(self, target: Nvmeofd | Spdk, trial: Trial) -> Figures:
        workload, report = trial.workload, self.folder / "report.json"
        report.unlink(missing_ok=True)
        load = {"bytes": workload.bytes, "write_percent": workload.write_percent, "span_bytes": SPAN_BYTES}
        plan = {
            "profile": self.profile,
            "round_trip_ns": workload.round_trip_ns,
            "start_after_ms": target.start_after_ms,
            "subsystem": NQN,
            "hosts": workload.hosts,
            "queues": workload.queues,
            "depth": workload.depth,
            "task": {"measure": load | {"milliseconds": self.seconds * 1000}},
            "report": str(report),
        }
        with started(target.command(trial), self.folder, {"LD_PRELOAD": str(self.standin), "STANDIN": json.dumps(plan)}, report.exists):
            measured = json.loads(report.read_text())["measured"]
        return Figures(measured["iops"], measured["p99_us"], measured["retries"])

    def over_tcp(self, target: Nvmeofd | Spdk, trial: Trial) -> Figures:
        with started(target.command(trial), self.folder, {}, lambda: is_listening(trial.port)):
            time.sleep(target.start_after_ms / 1000)
            return self.under_spdk_host(trial) if self.tcp_host.name == "spdk_nvme_perf" else self.under_own_host(trial)

    def under_own_host(self, trial: Trial) -> Figures:
        workload = trial.workload
        numbers = [workload.queues, workload.depth, workload.bytes, workload.write_percent, SPAN_BYTES, self.seconds]
        return Figures(**json.loads(self.host(f"{ADDRESS}:{trial.port}", NQN, *map(str, numbers), *["sleep"] * self.host_sleeps)))

    def under_spdk_host(self, trial: Trial) -> Figures:
        workload = trial.workload
        output = self.host(
            "--no-huge",
            "--enable-sw-latency-tracking",
            "--hugemem-size=512",
            f"--core-mask=[{CORES[0]}]",
            f"--transport=trtype:tcp adrfam:IPv4 traddr:{ADDRESS} trsvcid:{trial.port} subnqn:{NQN} hostnqn:{NQN}-host",
            f"--time={self.seconds}",
            "--io-pattern=randrw",
            f"--rwmixread={100 - workload.write_percent}",
            f"--io-size={workload.bytes}",
            f"--io-depth={workload.depth}",
            f"--num-qpairs={workload.queues}",
        )
        iops, p99 = (re.search(pattern, output, re.MULTILINE) for pattern in (r"^Total +: +([0-9.]+)", r"^ *99\.0+% : +([0-9.]+)us"))
        if not iops or not p99:
            raise NoFigure(f"{self.tcp_host} gave no figure:\n{output[-1500:]}")
        return Figures(float(iops[1]), float(p99[1]))

    def host(self, *arguments: str) -> str:
        command = ["timeout", str(PATIENCE_SECONDS + self.seconds), "taskset", "-c", str(CORES[0]), str(self.tcp_host), *arguments]
        ran = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if ran.returncode != 0:
            raise NoFigure(f"{self.tcp_host} exited with {ran.returncode}:\n{ran.stderr[-1500:]}")
        return ran.stdout

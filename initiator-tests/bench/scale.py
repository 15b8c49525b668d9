"""Measures what 200 and 2,000 hosts cost, and fails if a cost passes its bound; see docs/sizing.md.

PROFILE=debug measures that build, and ROUNDS sets how many runs each figure is the median of.
"""

import json
import math
import multiprocessing
import os
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from crowd import BLOCK_BYTES, NQN, PATIENCE_SECONDS, Controller, run_all

BUILD = Path(__file__).resolve().parents[2] / "build" / (os.environ.get("PROFILE") or "release")
ROUNDS = int(os.environ.get("ROUNDS") or 3)
HOSTS = (200, 2000)
PATHS, IO_QUEUES, NAMESPACES = 2, 16, 8192
MOST_GROWTH = 12
# For what a process has open besides its queues.
SPARE_FILES = 1024
# The reads that wait on each busy queue, for this namespace's limit.
DEPTH, SLOW_NSID = 32, 1
IDLE_SECONDS = 5
KEEP_ALIVE_PERIOD_SECONDS = 0.01

# Each row's unit, and the figure up to which it passes however small the first was. That is the
# target's own bound where it has one, and otherwise what noise can account for.
ROWS = {
    "connect": ("s", 0.1),
    "connect, CPU": ("s", 0.1),
    "connect, refusals": ("", 0),
    "connect, longest Keep Alive": ("ms", 100),
    "reload": ("s", 0.1),
    "reload, longest Keep Alive": ("ms", 100),
    "scrape": ("s", 0.1),
    "scrape, size": ("MiB", 0),
    "scrape, longest Keep Alive": ("ms", 100),
    "disconnect": ("s", 0.1),
    "disconnect, CPU": ("s", 0.1),
    "disconnect, longest Keep Alive": ("ms", 100),
    "idle": ("% of a core", 0.5),
    "memory": ("MiB", 0),
    "memory for each queue": ("KiB", 0),
    "in process: connect": ("s", 0.1),
    "in process: disconnect": ("s", 0.1),
    "in process: memory for each queue": ("KiB", 0),
}
# Figures in these units must stay within their rows' bounds, however little they grow.
BOUNDED_UNITS = ("ms", "% of a core")
Figures = dict[str, float]


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Target:
    """The program with its default settings. Every host may use every namespace."""

    def __init__(self, folder: Path, namespaces: int) -> None:
        self.folder = folder
        self.metrics_port, *self.ports = free_ports(1 + PATHS)
        self.configure(namespaces)
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen([BUILD / "nvmeofd", "serve", "--config", "scale.yaml"], cwd=folder, stderr=log)

    def configure(self, count: int) -> None:
        namespaces = [{"id": nsid, "backend": "null", "size": "1G", "block_size": BLOCK_BYTES} for nsid in range(1, count + 1)]
        namespaces[SLOW_NSID - 1]["limits"] = {"iops": 1}
        config = {
            "state_dir": "state",
            "listen": [{"address": "127.0.0.1", "port": port, "transport": "tcp"} for port in self.ports],
            "metrics": {"listen": f"127.0.0.1:{self.metrics_port}"},
            "subsystems": [{"nqn": NQN, "hosts": "any", "namespaces": namespaces}],
        }
        (self.folder / "scale.yaml").write_text(json.dumps(config, indent=1))

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait_until(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the target has ended, or is stuck:\n{self.log()[-2000:]}")
            time.sleep(0.005)

    def cpu_seconds(self) -> float:
        # The ID of another process's clock, as clock_getcpuclockid makes it.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def settle(self) -> None:
        def is_quiet() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.2)
            return self.cpu_seconds() - before < 0.04

        self.wait_until(is_quiet)

    def resident_kib(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])

    def open_files(self) -> int:
        folder = Path(f"/proc/{self.process.pid}/fd")
        return folder.stat().st_size or len(os.listdir(folder))

    def reload(self) -> None:
        words = ["reload", "--force", "--socket", "state/admin.sock"]
        subprocess.run([BUILD / "nvmeofd", *words], cwd=self.folder, stdout=subprocess.DEVNULL, check=True)

    def scrape(self) -> int:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=PATIENCE_SECONDS) as page:
            return len(page.read())


@contextmanager
def serving(namespaces: int) -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        target = Target(Path(folder), namespaces)
        try:
            target.wait_until(lambda: "ready" in target.log())
            yield target
        finally:
            target.process.kill()
            target.process.wait()


class Resident:
    """A host that was there before. It has a process of its own, so that the crowd does not delay it."""

    def __init__(self, ports: list[int]) -> None:
        self.controllers = [Controller(HOSTS[-1], port) for port in ports]
        run_all(controller.connect(1) for controller in self.controllers)
        context = multiprocessing.get_context("fork")
        self.longest, self.wanted, self.asking = context.Value("d", 0.0), context.Event(), context.Lock()
        self.process = context.Process(target=self.ask, daemon=True)
        self.process.start()
        for controller in self.controllers:
            controller.close()

    def ask(self) -> None:
        while self.wanted.wait():
            with self.asking:
                begun = time.monotonic()
                failed = run_all(controller.keep_alive() for controller in self.controllers)
                self.longest.value = math.inf if failed else max(self.longest.value, time.monotonic() - begun)
            time.sleep(KEEP_ALIVE_PERIOD_SECONDS)

    @contextmanager
    def timing(self, figures: Figures, during: str) -> Iterator[None]:
        self.longest.value = 0.0
        self.wanted.set()
        yield
        self.wanted.clear()
        if not self.asking.acquire(timeout=PATIENCE_SECONDS) or self.longest.value == math.inf:
            raise SystemExit("a host that was there already lost its controller")
        self.asking.release()
        figures[f"{during}, longest Keep Alive"] = self.longest.value * 1000


@contextmanager
def timing(target: Target, figures: Figures, row: str) -> Iterator[None]:
    begun, cpu_before = time.monotonic(), target.cpu_seconds()
    yield
    figures[row], figures[f"{row}, CPU"] = time.monotonic() - begun, target.cpu_seconds() - cpu_before


def connect(target: Target, resident: Resident, crowd: list[Controller], io_queues: int, figures: Figures) -> None:
    target.settle()
    memory_before = target.resident_kib()
    with resident.timing(figures, "connect"), timing(target, figures, "connect"):
        refusals = run_all(controller.connect(io_queues) for controller in crowd)
    if refusals:
        raise SystemExit(f"{len(refusals)} of {len(crowd)} controllers were refused: {refusals[0]}\n{target.log()[-1000:]}")
    if run_all(controller.read(SLOW_NSID + 1 + controller.host) for controller in crowd):
        raise SystemExit("a read failed")
    target.settle()
    figures["connect, refusals"], figures["memory"] = len(refusals), target.resident_kib() / 1024
    figures["memory for each queue"] = (target.resident_kib() - memory_before) / len(crowd) / (1 + io_queues)


def disconnect(target: Target, resident: Resident, crowd: list[Controller], figures: Figures) -> None:
    for controller in crowd:
        controller.load(SLOW_NSID, DEPTH)
    target.settle()
    left = target.open_files() - sum(len(controller.queues) for controller in crowd)
    with resident.timing(figures, "disconnect"), timing(target, figures, "disconnect"):
        for controller in crowd:
            controller.close()
        target.wait_until(lambda: target.open_files() <= left)


def measure(hosts: int, io_queues: int) -> Figures:
    figures: Figures = {}
    namespaces = NAMESPACES * hosts // HOSTS[-1]
    with serving(namespaces) as target:
        crowd = [Controller(host, port) for host in range(hosts) for port in target.ports]
        resident = Resident(target.ports)
        connect(target, resident, crowd, io_queues, figures)
        with timing(target, figures, "idle"):
            time.sleep(IDLE_SECONDS)
        figures["idle"] = 100 * figures["idle, CPU"] / IDLE_SECONDS
        with resident.timing(figures, "scrape"), timing(target, figures, "scrape"):
            figures["scrape, size"] = target.scrape() / (1 << 20)
        target.configure(namespaces - 1)
        with resident.timing(figures, "reload"), timing(target, figures, "reload"):
            target.reload()
        disconnect(target, resident, crowd, figures)
        resident.process.kill()
    in_process = json.loads(subprocess.check_output([BUILD / "examples/scale", str(hosts * PATHS), str(IO_QUEUES)]))
    return figures | {f"in process: {row}": figure for row, figure in in_process.items()}


def io_queues_allowed() -> int:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    controllers = HOSTS[-1] * PATHS
    # By default the target lets queues that await Connect have half of its files.
    count = min(IO_QUEUES, (limit - SPARE_FILES) // controllers - 1, limit // 2 // controllers)
    if count < 1:
        raise SystemExit(f"a hard limit of {limit:,} open files is too low; raise `ulimit -Hn`")
    print(f"I/O queues for each controller: {count} over TCP, with a limit of {limit:,} open files; {IO_QUEUES} in process\n", flush=True)
    return count


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def main() -> None:
    io_queues, missed = io_queues_allowed(), []
    rounds = [[measure(hosts, io_queues) for hosts in HOSTS] for _ in range(ROUNDS)]
    print(f"| | {HOSTS[0]:,} hosts | {HOSTS[1]:,} hosts | growth |\n|---|--:|--:|--:|")
    for row, (unit, always_passes) in ROWS.items():
        small, large = (median(figures[row] for figures in size) for size in zip(*rounds))
        growth = f"{large / small:.1f}" if small else ""
        print(f"| {row}{f' ({unit})' if unit else ''} | {rounded(small)} | {rounded(large)} | {growth} |")
        if unit in BOUNDED_UNITS and max(small, large) > always_passes:
            missed.append(f"{row} is over {always_passes} {unit}")
        elif large > max(MOST_GROWTH * small, always_passes):
            missed.append(f"{row} grew more than {MOST_GROWTH}-fold")
    if missed:
        raise SystemExit("\n" + "\n".join(missed))


if __name__ == "__main__":
    main()

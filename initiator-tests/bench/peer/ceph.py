"""Runs fio's rbd engine, nvmeofd and any SPDK in turns on one RBD image, and prints their ratios.

It then prints the memory that nvmeofd takes with one image and with many. The cluster is the lab's,
so it shares this machine's processors with all of them. docs/ceph.md has the method.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from loads import Bench, Figures, NoFigure, free_port, started
from targets import ADDRESS, CORES, NQN, Nvmeofd, Spdk, Trial
from workloads import BLOCK_BYTES, KIB, SPAN_BYTES, Workload

ROOT = Path(__file__).resolve().parents[3]
BUILT = ROOT / "build/release"
POOL, IMAGE = "rbd", "bench"
WORKLOADS = {
    "read-4k-qd32": Workload(),
    "write-4k-qd32": Workload(write_percent=100),
    "read-128k-qd8": Workload(bytes=128 * KIB, depth=8),
    "write-128k-qd8": Workload(bytes=128 * KIB, depth=8, write_percent=100),
    "read-1m-qd8": Workload(bytes=1024 * KIB, depth=8),
    "write-1m-qd8": Workload(bytes=1024 * KIB, depth=8, write_percent=100),
}


def run(*command: str | Path) -> str:
    ran = subprocess.run(command, capture_output=True, text=True)
    if ran.returncode != 0:
        raise NoFigure(f"{command[0]} exited with {ran.returncode}:\n{ran.stderr[-1500:]}")
    return ran.stdout


@contextmanager
def cluster(folder: Path, durable: bool) -> Iterator[None]:
    """Every program that is started meanwhile finds it through CEPH_CONF."""
    script, conf = ROOT / "initiator-tests/lab/ceph", folder / "ceph.conf"
    try:
        run(script, "start", folder, *["--durable"] * durable)
        # As for nvmeofd: a write that has ended is in the cluster.
        conf.write_text(conf.read_text() + "\n[client]\nrbd cache = false\n")
        os.environ["CEPH_CONF"] = str(conf)
        yield
    finally:
        run(script, "stop", folder)


def nvmeofd_command(program: Path, trial: Trial, namespaces: list[dict[str, Any]]) -> list[str]:
    config = {
        "state_dir": f"state-{trial.port}",
        "ceph": {"config": os.environ["CEPH_CONF"]},
        "listen": [{"address": ADDRESS, "transport": trial.transport, "port": trial.port}],
        "subsystems": [{"nqn": NQN, "hosts": "any", "namespaces": namespaces}],
        "engine": {"cpus": trial.cores()},
    }
    (trial.folder / "nvmeofd.yaml").write_text(json.dumps(config))
    return [str(program), "serve", "--config", "nvmeofd.yaml"]


@dataclass(frozen=True)
class NvmeofdOnImage(Nvmeofd):
    def command(self, trial: Trial) -> list[str]:
        return nvmeofd_command(self.program, trial, [{"id": 1, "rbd": f"{POOL}/{IMAGE}"}])


@dataclass(frozen=True)
class SpdkOnImage(Spdk):
    start_after_ms = 1000

    def command(self, trial: Trial) -> list[str]:
        command, file = super().command(trial), trial.folder / "spdk.json"
        config = json.loads(file.read_text())
        disk = {"name": "disk", "pool_name": POOL, "rbd_name": IMAGE, "block_size": BLOCK_BYTES}
        bdev = next(own for own in config["subsystems"] if own["subsystem"] == "bdev")
        bdev["config"] = [{"method": "bdev_rbd_create", "params": disk}]
        file.write_text(json.dumps(config))
        return command


def fio(*options: str) -> Any:
    common = ["--name=own", "--ioengine=rbd", "--clientname=admin", f"--pool={POOL}", f"--rbdname={IMAGE}", "--output-format=json"]
    output = run("fio", *common, *options)
    return json.loads(output[output.index("{") :])["jobs"][0]


def under_fio(seconds: int, workload: Workload) -> Figures:
    way = "write" if workload.write_percent else "read"
    load = [f"--rw=rand{way}", f"--bs={workload.bytes}", f"--iodepth={workload.depth}", "--norandommap"]
    figures = fio(*load, "--time_based", f"--runtime={seconds}")[way]
    return Figures(figures["iops"], figures["clat_ns"]["percentile"]["99.000000"] / 1000)


def through(bench: Bench, target: Nvmeofd | Spdk, transport: str, workload: Workload) -> Figures:
    figures = bench.run(target, transport, workload)
    # The target was killed, and Ceph would wait half a minute for it.
    for watcher in json.loads(run("rbd", "status", "--format=json", f"{POOL}/{IMAGE}"))["watchers"]:
        run("ceph", "osd", "blocklist", "add", watcher["address"])
    for lock in json.loads(run("rbd", "lock", "list", "--format=json", f"{POOL}/{IMAGE}")):
        run("rbd", "lock", "remove", f"{POOL}/{IMAGE}", lock["id"], lock["locker"])
    return figures


def compare(runners: dict[str, Callable[[Workload], Figures]], names: list[str], count: int) -> None:
    """fio is the first."""
    others = list(runners)[1:]
    print(f"| | fio, k/s | {' | '.join(f'{name}, k/s | of fio' for name in others)} |\n|---|{'--:|' * (2 * len(runners) - 1)}")
    for name in names:
        rates: dict[str, list[float]] = {runner: [] for runner in runners}
        for number in range(count):
            for runner in list(runners)[:: -1 if number % 2 else 1]:
                rates[runner].append(runners[runner](WORKLOADS[name]).iops)
        cells = [name, f"{median(rates['fio']) / 1e3:.2f}"]
        for runner in others:
            spread = sorted(own / base for own, base in zip(rates[runner], rates["fio"]))
            cells += [f"{median(rates[runner]) / 1e3:.2f}", f"{median(spread):.2f} ({spread[0]:.2f}-{spread[-1]:.2f})"]
        print(f"| {' | '.join(cells)} |", flush=True)


def footprint(program: Path, folder: Path, count: int) -> str:
    trial = Trial("tcp", Workload(), folder, free_port())
    namespaces = [{"id": number, "rbd": f"{POOL}/{count}-{number}", "size": "10GiB"} for number in range(1, count + 1)]
    status: dict[str, Any] = {}

    def serves_all() -> bool:
        socket = folder / f"state-{trial.port}/admin.sock"
        asked = subprocess.run([str(program), "status", "--json", "--socket", str(socket)], capture_output=True)
        status.update(json.loads(asked.stdout or "{}"))
        return bool(status) and all(own["state"] == "ok" for own in status["subsystems"][0]["namespaces"])

    began = time.monotonic()
    with started(nvmeofd_command(program, trial, namespaces), folder, {}, serves_all):
        seconds = time.monotonic() - began
        figures = dict(re.findall(r"^(\w+):\s+(\d+)", Path(f"/proc/{status['process_id']}/status").read_text(), re.MULTILINE))
    return f"| {count:,} | {int(figures['VmRSS']) / KIB:.0f} | {seconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spdk", type=Path, help="the folder of an SPDK that was built --with-rbd")
    parser.add_argument("--program", type=Path, default=BUILT / "nvmeofd")
    parser.add_argument("--built", type=Path, default=BUILT, help="the folder with the stand-in NIC and the TCP host")
    parser.add_argument("--only", nargs="*", choices=list(WORKLOADS), default=list(WORKLOADS), help="workloads; none for just the memory")
    parser.add_argument("--transports", nargs="+", choices=["rdma", "tcp"], default=["rdma", "tcp"])
    parser.add_argument("--images", nargs="*", type=int, default=[1, 1000], help="the counts at which memory is measured")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--durable", action="store_true", help="BlueStore and cephx, in place of the memory store")
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="for the cluster")
    options = parser.parse_args()
    if len(CORES) < 2 or min(options.rounds, options.seconds, *options.images) < 1:
        parser.error("it takes two cores, and at least one round of one second, and one image")

    program, built = options.program.resolve(), options.built.resolve()
    targets: dict[str, Nvmeofd | Spdk] = {"nvmeofd": NvmeofdOnImage(program)}
    if options.spdk:
        spdk = options.spdk.resolve()
        if not list(spdk.glob("build/lib/libspdk_bdev_rbd.*")):
            parser.error(f"{spdk} was not built --with-rbd")
        # A build on the system's DPDK is a shared one.
        os.environ["LD_LIBRARY_PATH"] = str(spdk / "build/lib")
        targets["SPDK"] = SpdkOnImage(spdk / "build/bin/nvmf_tgt")
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as name, cluster(Path(name) / "ceph", options.durable):
        bench = Bench(Path(name), options.seconds, built / "libstandin.so", "mlx5-roce", built / "examples/tcp_load", host_sleeps=True)
        runners: dict[str, Callable[[Workload], Figures]] = {"fio": partial(under_fio, options.seconds)}
        for transport in options.transports:
            runners |= {f"{own} over {transport.upper()}": partial(through, bench, targets[own], transport) for own in targets}
        if options.only:
            run("rbd", "create", f"--size={SPAN_BYTES}B", f"{POOL}/{IMAGE}")
            fio("--rw=write", "--bs=4m", "--iodepth=4")
            compare(runners, options.only, options.rounds)
        if options.images:
            print("\n| images | resident, MiB | made and served after, s |\n|--:|--:|--:|")
        for count in options.images:
            print(footprint(program, bench.folder, count), flush=True)


if __name__ == "__main__":
    try:
        main()
    except NoFigure as failure:
        sys.exit(str(failure))
